// The capabilities that the exporter keeps, and the system calls that it can still make.
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/file.h"
#include "collectors/helper/client.h"
#include "collectors/linux/host/self.h"
#include "exporter/sandbox/syscall_filter.h"
#include "support/cgroup_exporter.h"
#include "support/probing.h"

#define BASICS (CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_BPF))

static uint64_t status_field(const char *task, const char *name) {
    const char *found = strstr(read_text(TEXT("%s/status", task)), TEXT("\n%s:", name));
    REQUIRE(found);
    return strtoull(found + strlen(name) + 2, NULL, 16);
}

// In each of its threads. The root file system has no container names, open or closed.
static Exporter *assert_keeps(Launch launch, Capabilities expected) {
    launch.flags = join_arguments(ARGS("--path.rootfs", scratch_directory()), launch.flags);
    Exporter *exporter = exporter_start(launch);
    NameList threads = {0};
    directory_list(&test_arena, TEXT("/proc/%d/task", exporter->process->pid), &threads);
    REQUIRE(threads.count > 0);
    FOR_EACH (thread, threads) {
        const char *task = TEXT("/proc/%s", *thread);
        assert_int_equal(status_field(task, "CapEff"), expected);
        assert_int_equal(status_field(task, "CapPrm"), expected);
        assert_int_equal(status_field(task, "CapInh") | status_field(task, "CapAmb"), 0);
        assert_int_equal(status_field(task, "NoNewPrivs"), 1);
        if (!SANITIZED)
            assert_int_equal(status_field(task, "Seccomp_filters"),
                             status_field("/proc/self", "Seccomp_filters") + 1);
    }
    double before = faults_of(scrape(exporter), "/a");
    WORK("/a", ANY_CPU, "faults", "10000");
    assert_near(faults_of(scrape(exporter), "/a") - before, 10000, 1);
    return exporter;
}

// Debian's kernels admit only CAP_SYS_ADMIN above level 2.
static Capabilities for_paranoia(void) {
    return strtol(read_text("/proc/sys/kernel/perf_event_paranoid"), NULL, 10) > 2
               ? CAPABILITY(CAP_SYS_ADMIN)
               : 0;
}

TEST(root_keeps_only_what_the_config_needs) {
    cgroup_create("/a");
    const Exporter *exporter = assert_keeps((Launch){0}, BASICS | for_paranoia());
    assert_int_equal(status_field(TEXT("/proc/%d", exporter->process->pid), "CapBnd"),
                     BASICS | for_paranoia());
    assert_keeps((Launch){.config = "collectors: {cgroup: {engine: events}, cpu: {read: rdpmc}}"},
                 CAPABILITY(CAP_PERFMON) | for_paranoia());
}

TEST(sys_admin_stays_only_in_place_of_the_lesser_ones) {
    cgroup_create("/a");
    assert_keeps((Launch){.wrapper = ARGS(WITH_CAPABILITIES("+sys_admin"))},
                 CAPABILITY(CAP_SYS_ADMIN));
}

TEST(closed_files_keep_the_capability_that_opens_them) {
    cgroup_create("/a");
    Launch launch = {.wrapper =
                         ARGS(WITH_CAPABILITIES("+perfmon,+bpf,+dac_read_search,+sys_ptrace"))};
    assert_keeps(launch, BASICS);
    launch.config = "events: ['sched:sched_process_exit']";
    Exporter *exporter = assert_keeps(launch, BASICS | CAPABILITY(CAP_DAC_READ_SEARCH));
    assert_string_equal(event_state(exporter->last, "cpu", "sched_sched_process_exit"), "counting");
    launch.config = NULL;
    Launch with_tables = launch;
    const char *tables = TEXT("%s/tables", scratch_directory());
    scratch_file("tables/a.json", "[{\"EventName\": \"a\"}]");
    REQUIRE(chmod(tables, 0700) == 0);
    with_tables.flags = ARGS("--path.event-tables", tables);
    assert_keeps(with_tables, BASICS | CAPABILITY(CAP_DAC_READ_SEARCH));
    scratch_file("var/lib/docker/containers/x", "");
    REQUIRE(chmod(TEXT("%s/var/lib/docker", scratch_directory()), 0700) == 0);
    assert_keeps(launch, BASICS | CAPABILITY(CAP_DAC_READ_SEARCH));
}

// In what it has written. The sanitizers' own memory is too large to search.
static bool has_in_memory(pid_t pid, const char *text) {
    CLEANUP(close_fd) int memory = open(TEXT("/proc/%d/mem", pid), O_RDONLY);
    CLEANUP(close_file) FILE *maps = fopen(TEXT("/proc/%d/maps", pid), "r");
    REQUIRE(memory >= 0 && maps);
    bool is_found = false;
    for (char line[PATH_MAX]; fgets(line, sizeof line, maps);) {
        char *rest = NULL;
        uint64_t start = strtoull(line, &rest, 16);
        size_t size = strtoull(rest + 1, &rest, 16) - start;
        char *bytes = text_after(rest, " rw-p") ? malloc(size) : NULL;
        ssize_t length = bytes ? pread(memory, bytes, size, (off_t)start) : 0;
        is_found |= length > 0 && memmem(bytes, (size_t)length, text, strlen(text));
        free(bytes);
    }
    return is_found;
}

#define SECRET "only the web config has this"

static void assert_is_confined(pid_t reader, pid_t exporter) {
    const char *task = TEXT("/proc/%d", reader);
    const char *status = read_text(TEXT("%s/status", task));
    assert_contains(status, "Name:\tprobe-reader\n");
    assert_contains(status, TEXT("PPid:\t%d\n", child_named(exporter, "helper-keeper")));
    assert_int_equal(status_field(task, "CapPrm") | status_field(task, "CapEff"), 0);
    assert_int_equal(status_field(task, "NoNewPrivs"), 1);
    if (SANITIZED)
        return;
    assert_int_equal(status_field(task, "Seccomp_filters"),
                     status_field("/proc/self", "Seccomp_filters") + 1);
    NameList fds = {0};
    directory_list(&test_arena, TEXT("%s/fd", task), &fds);
    assert_int_equal(fds.count, 2); // its socket and the file
    REQUIRE(has_in_memory(exporter, SECRET) && !has_in_memory(reader, SECRET));
}

TEST(every_command_leaves_a_probed_file_to_a_confined_reader) {
    const char *path = install_probed("probed", "app");
    const char *probe = TEXT("uprobe:%s:probed_call", path);
    const struct {
        Arguments flags;
        const char *success;
    } commands[] = {{ARGS("--web.listen-address=127.0.0.1:0"), "listening"},
                    // At the gate it may miss its deadline, so its counts are checked at the end.
                    {ARGS("once", "--duration=1ms"), "event=\"x\""},
                    {ARGS("doctor"), "CHECK"},
                    {ARGS("check-config"), "name: x"},
                    {ARGS("explain", probe), "pmu=uprobe"}};
    Gate *gate = gate_open(path);
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        Process *run = process_start(exporter_command(
            (Launch){.config = probe_config(TEXT("{event: '%s', name: x}", probe), ""),
                     .web = "http_server_config: {headers: {Content-Security-Policy: " SECRET "}}",
                     .flags = commands[i].flags}));
        for (pid_t checked = 0;;) {
            pid_t reader = 0;
            WAIT_UNTIL((reader = gate_take(gate)) ||
                       strstr(process_out(run), commands[i].success) ||
                       strstr(process_err(run), commands[i].success));
            REQUIRE(reader || checked);
            if (!reader)
                break;
            if (reader != checked) {
                kill(run->pid, SIGSTOP); // or it might give up and end meanwhile
                assert_is_confined(reader, run->pid);
                kill(run->pid, SIGCONT);
            }
            checked = reader;
            gate_let_through(gate);
        }
        assert_lacks(process_err(run), path);
        if (!process_has_ended(run))
            process_stop(run, SIGTERM);
    }
    gate_close(gate);
    const char *config = probe_config(TEXT("{event: '%s', name: x}", probe), "");
    assert_contains(
        process_output(exporter_command((Launch){.config = config, .flags = commands[1].flags})),
        "perf_cpu_x_total");
}

TEST(a_readers_answer_must_fit_the_file) {
    enum { SIZE = 4096 };
    const ReaderAnswer sound = {
        .sites = {.items = {{.offset = 100, .semaphore = 200}}, .count = 1}};
    REQUIRE(helper_answer_is_valid(&sound, SIZE));
    ReaderAnswer bad[] = {sound, sound, sound, sound, sound, sound, sound, sound, sound};
    bad[0].sites.count = 0;
    bad[1].sites.count = MAX_SITES + 1;
    bad[2].sites.items[0].offset = SIZE;
    bad[3].sites.items[0].semaphore = SIZE;
    bad[4].sites.items[0].semaphore = 201;
    bad[5].result = 1;
    bad[6].result = -EACCES;
    memset(bad[7].sites.nearest, 'x', sizeof sound.sites.nearest);
    memset(bad[8].error.message, 'x', sizeof sound.error.message);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        if (helper_answer_is_valid(&bad[i], SIZE))
            FAIL_TEST("answer %zu is accepted", i);
}

#define IS_REFUSED(call) ((long)(call) == -1 && errno == EPERM)

// Returns a bit for each call that the filter got wrong. Without it, root may make them all.
static int try_under_filter(const char *file) {
    const bool is_right[] = {
        syscall_filter_load() == 0 && open(file, O_RDONLY) >= 0,
        IS_REFUSED(open(file, O_WRONLY)) && IS_REFUSED(open(file, O_RDONLY | O_TRUNC)) &&
            IS_REFUSED(unlink(file)),
        IS_REFUSED(execl("/bin/false", "false", NULL)),
        IS_REFUSED(fork()),
        IS_REFUSED(socket(AF_INET, SOCK_STREAM, 0)) && IS_REFUSED(socket(AF_UNIX, SOCK_STREAM, 0)),
        IS_REFUSED(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        IS_REFUSED(kill(getpid(), 0)) && IS_REFUSED(fcntl(0, F_SETOWN, getpid())) &&
            IS_REFUSED(ptrace(PTRACE_TRACEME, 0, 0, 0)),
        IS_REFUSED(unshare(CLONE_NEWNS)) && IS_REFUSED(setuid(0)),
    };
    int wrong = 0;
    for (size_t i = 0; i < ARRAY_SIZE(is_right); i++)
        wrong |= !is_right[i] << i;
    return wrong;
}

TEST(the_filter_answers_with_an_error) {
    if (SANITIZED)
        skip_because("a build with sanitizers has no filter");
    const char *file = scratch_file("kept", "content");
    pid_t child = fork();
    if (child == 0)
        _exit(try_under_filter(file));
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_string_equal(read_text(file), "content");
}

int main(void) {
    require_tracefs();
    // An emulated CPU would keep the reader at the gate past the probe's deadline.
    int failed =
        in_guest() ? 0 : RUN_CASES(CASE(every_command_leaves_a_probed_file_to_a_confined_reader));
    return failed + RUN_CASES(CASE(root_keeps_only_what_the_config_needs),
                              CASE(sys_admin_stays_only_in_place_of_the_lesser_ones),
                              CASE(closed_files_keep_the_capability_that_opens_them),
                              CASE(a_readers_answer_must_fit_the_file),
                              CASE(the_filter_answers_with_an_error));
}
