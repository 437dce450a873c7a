// What the command `why` says of real paging and real I/O. It uses the controllers where the
// machine has them: on cgroup v1 under other names than the workloads', and in the guest on v2.
#include <sys/resource.h>
#include <sys/stat.h>

#include "support/cgroup_exporter.h"
#include "support/disk.h"

#define MIB(count) TEXT("%d", (count) << 20)

enum { DISK_MIB = 200, TRIES = 8 };

static bool has_v1(const char *controller) {
    return access(TEXT("/sys/fs/cgroup/%s/tasks", controller), F_OK) == 0;
}

static void make_cgroup(const char *cgroup) {
    if (access(cgroup_directory(cgroup), F_OK) < 0)
        cgroup_create(cgroup);
}

// Makes the workload's cgroup with that controller, and returns the directory.
static const char *controlled(const char *controller, const char *cgroup) {
    make_cgroup(cgroup);
    if (has_v1(controller)) {
        const char *top =
            TEXT("/sys/fs/cgroup/%s/%s-v1", controller, strrchr(sandbox_path(), '/') + 1);
        if (mkdir(top, 0755) == 0)
            test_defer(cgroup_remove_directory, (void *)top);
        process_output(ARGS("mkdir", "-p", TEXT("%s%s", top, cgroup)));
        return TEXT("%s%s", top, cgroup);
    }
    const char *name = text_equal(controller, "blkio") ? "io" : controller;
    if (in_guest())
        write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory +io");
    if (!text_has_word(read_text(cgroup_directory("/cgroup.controllers")), name))
        skip_because(TEXT("the test's cgroup lacks the %s controller", name));
    for (const char *end = cgroup; end; end = strchr(end + 1, '/'))
        write_text(
            cgroup_directory(TEXT("%.*s/cgroup.subtree_control", (int)(end - cgroup), cgroup)),
            TEXT("+%s", name));
    return cgroup_directory(cgroup);
}

static const char *limit_memory(const char *cgroup, int mib) {
    const char *directory = controlled("memory", cgroup);
    write_text(TEXT("%s/memory.%s", directory, has_v1("memory") ? "limit_in_bytes" : "max"),
               MIB(mib));
    return directory;
}

static const Disk *large_disk(void) {
    if (in_guest() && access("/dev/loop-control", F_OK) < 0)
        process_output(ARGS("insmod", "/lib/loop-6.1.ko"));
    const Disk *disk = disk_of_size((off_t)DISK_MIB << 20);
    write_text(TEXT("/sys/block/%s/queue/read_ahead_kb", strrchr(disk->path, '/') + 1), "128");
    return disk;
}

// `also_in` is a directory from `controlled`, or NULL.
static Process *start(const char *cgroup, const char *also_in, const char *way, const char *path,
                      int mib) {
    make_cgroup(cgroup);
    const char *directory = cgroup_directory(cgroup);
    // It comes before the machine's other tasks, which would otherwise be what it waits for.
    const char *script = "echo -20 >/proc/self/autogroup; echo $$ >$0/cgroup.procs && "
                         "echo $$ >$1/cgroup.procs && shift && renice -n -20 -p $$ && exec \"$@\"";
    return process_start(ARGS("setsid", "sh", "-c", script, directory, also_in ?: directory,
                              built_file("tests/disk_user"), way, path, TEXT("%d", mib)));
}

// With no more than the chart grants. A busy second takes long to emulate, so in the guest it
// measures briefly.
static const char *ask_about(const char *cgroup, Arguments wrapper) {
    const char *duration = in_guest() ? "--duration=500ms" : "--duration=4s";
    return process_output(exporter_command(
        (Launch){.config = "collectors: {cpu: {enabled: false}, cgroup: {include: ['/**']}}",
                 .flags = ARGS("why", "--no-collector.profile", duration, cgroup),
                 .wrapper = join_arguments(wrapper, ARGS(WITH_CAPABILITIES("+perfmon,+bpf")))}));
}

// On a busy machine the workload may wait for a CPU instead, so it asks again.
static const char *await_words(const char *cgroup, Arguments wrapper, const char *words) {
    const char *text = "";
    for (int i = 0; i < TRIES && !strstr(text, words); i++)
        text = ask_about(cgroup, wrapper);
    assert_contains(text, words);
    const char *line = strchr(strstr(text, words), '\n');
    print_message("%.*s\n", (int)MIN(line - text, 600), text);
    return text;
}

static double number_after(const char *text, const char *words) {
    assert_contains(text, words);
    return strtod(strstr(text, words) + strlen(words), NULL);
}

TEST(paging_against_its_own_limit_is_the_one_finding) {
    start("/app", limit_memory("/app", 48), "page", large_disk()->path, DISK_MIB);
    const char *text = await_words(
        "/app", NULL, "/app\n  memory: It pages against its own memory limit of 48 MiB");
    assert_lacks(text, "  disk: ");
    assert_contains(text, "Next: Raise its memory limit");
}

// As under the chart without hostPID.
TEST(the_limit_is_found_without_a_sight_of_the_processes) {
    const char *directory = limit_memory("/app", 48);
    if (has_v1("memory")) {
        const char *top = TEXT("/sys/fs/cgroup/memory%s", sandbox_path());
        test_defer(cgroup_remove_directory, (void *)top);
        directory = TEXT("%s/app", top);
        process_output(ARGS("mkdir", "-p", directory));
        write_text(TEXT("%s/memory.limit_in_bytes", directory), MIB(48));
    }
    start("/app", directory, "page", large_disk()->path, DISK_MIB);
    await_words("/app", ARGS("unshare", "-p", "-f", "--mount-proc"),
                "its own memory limit of 48 MiB");
}

TEST(a_shared_limit_is_said_with_the_sibling_that_holds_it) {
    limit_memory("/pod", 100);
    const char *disk = large_disk()->path;
    start("/pod/cache", controlled("memory", "/pod/cache"), "hold", disk, 70);
    start("/pod/app", controlled("memory", "/pod/app"), "page", disk, DISK_MIB);
    const char *text = await_words("/pod/", NULL, "is held by /pod/cache.");
    assert_contains(text, "It pages against a memory limit of 100 MiB that it shares");
    assert_between(number_after(text, "Of that memory, "), 70, 75);
    assert_contains(text, "it takes memory from /pod/app");
}

TEST(a_page_cache_that_fills_the_limit_is_no_paging) {
    const char *directory = limit_memory("/app", 4);
    start("/app", directory, "scan", large_disk()->path, DISK_MIB);
    const char *hits = TEXT("%s/memory.%s", directory, has_v1("memory") ? "failcnt" : "events");
    WAIT_UNTIL(number_after(read_text(hits), has_v1("memory") ? "" : "max ") > 0);
    assert_lacks(ask_about("/app", NULL), "  memory: ");
}

// Neither has a cgroup for I/O of its own. A loop device would give each a worker, and so no queue
// to share.
TEST(a_neighbour_on_the_disk_is_named_and_told) {
    const char *disk = large_disk()->path;
    const char *other_disk = large_disk()->path;
    start("/db", NULL, "read", disk, DISK_MIB);
    for (int i = 0; i < 4; i++)
        start("/backup", NULL, "flood", disk, 16);
    start("/elsewhere", NULL, "flood", other_disk, 16);
    const char *text = await_words("/", NULL, "It is behind /backup, with ");
    assert_between(number_after(text, "It is behind /backup, with "), 50, 100);
    assert_contains(text, "It is the cause of others' waits: it takes the disk from /db.");
    assert_int_equal(count_occurrences(text, "It is behind"), 1);
}

TEST(reads_that_sit_at_a_limit_are_told_so) {
    const Disk *disk = large_disk();
    const char *directory = controlled("blkio", "/db");
    const char *number = TEXT("7:%s", strchr(disk->name, ',') + 1);
    if (has_v1("blkio"))
        write_text(TEXT("%s/blkio.throttle.read_iops_device", directory), TEXT("%s 50", number));
    else
        write_text(TEXT("%s/io.max", directory), TEXT("%s riops=50", number));
    start("/db", directory, "read", disk->path, DISK_MIB);
    await_words("/db", NULL, "Its reads sit at its I/O limit of 50 a second.");
}

static void check_asynchronous(const char *way) {
    const char *disk = large_disk()->path;
    for (int i = 0; i < 4; i++)
        start("/db", NULL, way, disk, DISK_MIB);
    const char *words = "It waits for the disk, through Linux AIO or io_uring, for ";
    const char *text = await_words("/db", NULL, words);
    // Requests that overlap count once.
    assert_between(number_after(text, words), 0.5, 1.1);
    assert_contains(text, "It does 100% of that disk's I/O itself.");
}

TEST(reads_through_aio_are_time_on_the_disk) {
    check_asynchronous("aio");
}

TEST(reads_through_io_uring_are_time_on_the_disk) {
    if (access("/proc/sys/kernel/io_uring_disabled", F_OK) == 0 &&
        read_text("/proc/sys/kernel/io_uring_disabled")[0] == '2')
        skip_because("io_uring is turned off");
    check_asynchronous("uring");
}

TEST(an_oom_kill_is_said_and_another_kill_is_not) {
    const char *directory = limit_memory("/app", 16);
    cgroup_create("/other");
    Exporter *exporter = EXPORTER(.flags = ARGS("--collector.scheduler"));
    const char *file = scratch_file("unused", "");
    Process *other = start("/other", NULL, "log", file, 1);
    WAIT_UNTIL(read_text(cgroup_directory("/other/cgroup.procs"))[0]);
    process_stop(other, SIGKILL);
    if (!has_v1("memory") && access(TEXT("%s/memory.swap.max", directory), F_OK) == 0)
        write_text(TEXT("%s/memory.swap.max", directory), "0");
    else if (has_v1("memory"))
        write_text(TEXT("%s/memory.swappiness", directory), "0");
    assert_int_equal(process_wait(start("/app", directory, "hold", file, 64)), 128 + SIGKILL);
    cgroup_remove("/app");

    const char *said = "The kernel killed a process of it for lack of memory at ";
    WAIT_UNTIL(strstr(http_get(TEXT("%s/why", exporter->url), NULL).body, said));
    assert_contains(http_get(TEXT("%s/why?format=json", exporter->url), NULL).body, said);
    assert_contains(http_get(TEXT("%s/why?q=app", exporter->url), NULL).body, said);
    assert_lacks(http_get(TEXT("%s/why?q=other", exporter->url), NULL).body, said);
}

int main(void) {
    require_root();
    if (in_guest()) // or the loads would hold up each start of the exporter
        setpriority(PRIO_PROCESS, 0, -20);
    return RUN_CASES(CASE(paging_against_its_own_limit_is_the_one_finding),
                     CASE(the_limit_is_found_without_a_sight_of_the_processes),
                     CASE(a_shared_limit_is_said_with_the_sibling_that_holds_it),
                     CASE(a_page_cache_that_fills_the_limit_is_no_paging),
                     CASE(a_neighbour_on_the_disk_is_named_and_told),
                     CASE(reads_that_sit_at_a_limit_are_told_so),
                     CASE(reads_through_aio_are_time_on_the_disk),
                     CASE(reads_through_io_uring_are_time_on_the_disk),
                     CASE(an_oom_kill_is_said_and_another_kill_is_not));
}
