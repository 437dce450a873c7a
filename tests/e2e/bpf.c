// What only the BPF engine can do, and how it gives way where it can't run.
#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>

#include "base/file.h"
#include "support/calls.h"
#include "support/cgroup_exporter.h"

#define BPF_CONFIG(settings)                                                                       \
    "presets: [software]\ncollectors: {cgroup: {engine: bpf, " settings "}}"

static bool runs_on(Exporter *exporter, const char *engine) {
    return metric(scrape(exporter),
                  "perf_event_exporter_collector_info{collector='cgroup',engine='%s'}",
                  engine) == 1;
}

// The kernel names a task's wait channel only once it has left the CPU.
static void wait_until_frozen(const Process *process) {
    kill(process->pid, SIGSTOP);
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/wchan", process->pid)), "signal"));
}

static double switches_of(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_context_switches_total{cgroup='%s'}", cgroup);
}

TEST(auto_takes_bpf_and_agrees_with_the_events_engine) {
    cgroup_create("/a/inner");
    cgroup_create("/b");
    Exporter *bpf = EXPORTER(0);
    Exporter *events = EXPORTER(.config = "collectors: {cgroup: {engine: events}}");
    assert_true(runs_on(bpf, "bpf"));
    assert_true(runs_on(events, "events"));
    Process *other = work_start("/b", 0, ARGS("faults", "10000", "burn", "500"));
    WORK("/a/inner", 0, "faults", "30000", "sleeps", "1000", "50", "burn", "1000");
    WORK("/a", 0, "pingpong", "1000", cgroup_directory("/a/inner"));
    work_finish(other);
    scrape(bpf);
    scrape(events);
    static const char *const cgroups[] = {"/a", "/b"};
    for (size_t i = 0; i < ARRAY_SIZE(cgroups); i++) {
        double switches = switches_of(events->last, cgroups[i]);
        double seconds = seconds_of(events->last, cgroups[i]);
        assert_near(faults_of(bpf->last, cgroups[i]), faults_of(events->last, cgroups[i]), 1);
        // The engines count a stay's switch at opposite ends.
        assert_between(switches_of(bpf->last, cgroups[i]), 0.99 * switches - 2,
                       1.01 * switches + 2);
        // Cgroup events stand still while the kernel switches them, which BPF's don't.
        assert_between(seconds_of(bpf->last, cgroups[i]), 0.99 * seconds,
                       1.01 * seconds + switches * 10e-6);
    }
    assert_near(faults_of(bpf->last, "/a"), 30000, 1);
}

// Stopped, the exporter can't have seen these cgroups alive.
TEST(counting_starts_with_the_first_instruction) {
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    wait_until_frozen(exporter->process);
    double before = unix_time_seconds();
    for (int life = 0; life < 2; life++) {
        cgroup_create("/twice");
        WORK("/twice", ANY_CPU, "faults", "5000");
        cgroup_remove("/twice");
    }
    cgroup_create("/system.slice/brief.service");
    WORK("/system.slice/brief.service", ANY_CPU, "burn", "20");
    cgroup_remove("/system.slice/brief.service");
    double after = unix_time_seconds();
    cgroup_create("/twice");
    WORK("/twice", ANY_CPU, "faults", "5000");
    kill(exporter->process->pid, SIGCONT);
    assert_near(faults_of(scrape(exporter), "/twice"), 15000, 1);
    assert_between(seconds_of(exporter->last, "/system.slice/brief.service"), 0.02, after - before);
    assert_between(metric(exporter->last, "perf_cgroup_start_time_seconds{cgroup='/twice'}"),
                   before - 0.001, after - 0.02);
    assert_int_equal(cgroup_count(exporter->last), 2);
}

// As a real-time task it keeps the CPU, so it has no arrival that the kernel could leave
// unreported.
TEST(a_task_that_moves_itself_is_charged_to_each_cgroup) {
    cgroups_create("/c", 2);
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    wait_until_frozen(exporter->process);
    WORK("/c0", ANY_CPU, "realtime", "faults", "10000", "join", cgroup_directory("/c1"), "faults",
         "30000");
    kill(exporter->process->pid, SIGCONT);
    assert_near(faults_of(scrape(exporter), "/c0"), 10000, 1);
    assert_near(faults_of(exporter->last, "/c1"), 30000, 1);
}

// The kernel's own cgroup events are the judge. A real-time task is never switched out.
TEST(a_task_moved_while_it_runs_is_charged_to_each_cgroup) {
    cgroups_create("/c", 2);
    Arguments on_first_cpu = ARGS("taskset", "-c", "0");
    Exporter *bpf = EXPORTER(.config = BPF_CONFIG(""), .wrapper = on_first_cpu);
    Exporter *events =
        EXPORTER(.config = "collectors: {cgroup: {engine: events}}", .wrapper = on_first_cpu);
    Process *work = work_start("/c0", online_cpus() - 1, ARGS("burn", "800"));
    if (online_cpus() > 1)
        sched_setscheduler(work->pid, SCHED_FIFO, &(struct sched_param){1});
    clockid_t clock = 0;
    REQUIRE(clock_getcpuclockid(work->pid, &clock) == 0);
    WAIT_UNTIL(clock_ns(clock) > 300 * NS_PER_MS);
    write_text(TEXT("%s/cgroup.procs", cgroup_directory("/c1")), TEXT("%d", work->pid));
    work_finish(work);
    scrape(bpf);
    scrape(events);
    assert_near(seconds_of(bpf->last, "/c0"), seconds_of(events->last, "/c0"), 5);
    assert_near(seconds_of(bpf->last, "/c1"), seconds_of(events->last, "/c1"), 5);
}

// Each of the exporter's BPF maps and programs, as the kernel numbers them.
typedef VECTOR(uint32_t) Ids;

static Ids bpf_ids(const Exporter *exporter, const char *kind) {
    Ids ids = {0};
    for (int fd = 0; fd < 64 + 32 * online_cpus(); fd++) {
        const char *path = TEXT("/proc/%d/fdinfo/%d", exporter->process->pid, fd);
        char info[2048];
        const char *found =
            file_read_value(info, sizeof info, "%s", path) == 0 ? strstr(info, kind) : NULL;
        if (found)
            ARENA_APPEND(&test_arena, ids, (uint32_t)strtoul(found + strlen(kind), NULL, 10));
    }
    return ids;
}

// A cgroup that was left behind would take more than 64 bytes. Linux 6.4 and later tell.
static void assert_kernel_memory_is_flat(const Exporter *exporter, double bytes, int cgroups) {
    assert_between(exporter_bpf_bytes(exporter), 1, bytes + 16 * cgroups);
}

static void run_short_lives(const char *parent, int count) {
    WORK(NULL, ANY_CPU, "visit", cgroup_directory(parent), TEXT("%d", count), "10");
}

TEST(ten_thousand_short_lived_children_add_up) {
    cgroup_create("/jobs");
    int count = in_guest() ? 500 : 10000;
    // The second glob makes each child a candidate, which must be announced and turned down.
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG("include: [/jobs, /jobs/none]"));
    run_short_lives("/jobs", count);
    double before = faults_of(scrape(exporter), "/jobs");
    double resident = metric(scrape(exporter), "process_resident_memory_bytes");
    double in_kernel = exporter_bpf_bytes(exporter);
    run_short_lives("/jobs", count);
    assert_near(faults_of(scrape(exporter), "/jobs") - before, 10 * count, 1);
    assert_memory_is_flat(exporter, resident);
    assert_kernel_memory_is_flat(exporter, in_kernel, count);
}

TEST(cgroups_take_no_descriptors_and_leave_nothing_behind) {
    cgroup_create("/steady");
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    size_t descriptors = exporter_descriptors(exporter);
    double in_kernel = exporter_bpf_bytes(exporter);
    cgroups_create("/c", 500);
    assert_int_equal(cgroup_count(scrape(exporter)), 501);
    assert_int_equal(exporter_descriptors(exporter), descriptors);
    cgroups_remove("/c", 500);
    scrape(exporter);
    assert_kernel_memory_is_flat(exporter, in_kernel, 500);
}

static double dropped(const Exposition *exposition) {
    return metric(exposition, "perf_event_exporter_dropped_total{limit='bpf_map'}");
}

TEST(a_burst_of_new_cgroups_loses_none) {
    cgroup_create("/jobs");
    int count = in_guest() ? 500 : 4000;
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG("include: [/jobs/*]"));
    wait_until_frozen(exporter->process);
    run_short_lives("/jobs", count);
    kill(exporter->process->pid, SIGCONT);
    assert_int_equal(cgroup_count(scrape(exporter)), count);
    assert_near(metric(exporter->last, "perf_cgroup_page_faults_total"), 10 * count, 1);
    assert_exactly(dropped(exporter->last), 0);
}

// The kernel's stock of map entries runs out for a moment when they are taken that fast.
TEST(a_start_with_thousands_of_cgroups_counts_all_at_once) {
    int count = in_guest() ? 500 : 4000;
    cgroups_create("/c", count);
    for (int start = 0; start < 3; start++) {
        Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
        assert_int_equal(cgroup_count(scrape(exporter)), count);
        assert_lacks(exporter_log(exporter), "can't");
        assert_int_equal(process_stop(exporter->process, SIGTERM), 0);
    }
}

// The ring holds 512 KiB of paths.
TEST(cgroups_that_cant_be_announced_are_reported_and_found_later) {
    const char *parent = TEXT("/%0250d/%0250d/%0250d", 0, 0, 0);
    cgroup_create(parent);
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG("include: [/*/*/*/wanted]"));
    wait_until_frozen(exporter->process);
    cgroups_create(TEXT("%s/noise", parent), 700);
    const char *wanted = TEXT("%s/wanted", parent);
    cgroup_create(wanted);
    kill(exporter->process->pid, SIGCONT);
    assert_between(dropped(scrape(exporter)), 1, 700);
    assert_contains(exporter_log(exporter), "faster than BPF can pass them on");
    WORK(wanted, ANY_CPU, "faults", "10000");
    assert_near(faults_of(scrape(exporter), wanted), 10000, 1);
}

static double calls_of(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_calls_total{cgroup='%s'}", cgroup);
}

// `events` come before the calls, and so move them to another place in the programs.
static const char *calls_config(const char *events, const char *collectors) {
    return TEXT("{presets: [], events: [%s [{%s}]], collectors: {%s}}", events,
                calls_named("calls"), collectors);
}

// Two loads share a CPU and make calls all the while. The judge is an exporter that is never
// reloaded.
TEST(counters_that_stay_miss_nothing_in_a_reload) {
    static const char *const changes[][2] = {
        {"[minor-faults],", ""},
        {"[minor-faults],", "scheduler: {enabled: true}"},
        {"[cs, cpu-clock],", "scheduler: {enabled: true}, cgroup: {max_cgroups: 9000}"},
        {"[cs, cpu-clock],", "cgroup: {exclude: [/c2]}"},
        {"", ""}};
    cgroups_create("/c", 3);
    Exporter *judge = EXPORTER(.config = calls_config("", ""));
    Exporter *exporter = EXPORTER(.config = calls_config("", ""), .flags = RELOADABLE);
    Arguments load = ARGS("name", caller_name(), "getppid", "1000000000000");
    Process *works[] = {work_start("/c0", 0, load), work_start("/c1", 0, load)};
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
        double calls = calls_of(scrape(exporter), "/c1");
        WAIT_UNTIL(calls_of(scrape(exporter), "/c1") > calls);
        assert_string_equal(reload(exporter, calls_config(changes[i][0], changes[i][1])).body,
                            "reloaded\n");
    }
    wait_until_frozen(works[0]);
    wait_until_frozen(works[1]);
    assert_true(runs_on(exporter, "bpf"));
    scrape(judge);
    assert_exactly(calls_of(exporter->last, "/c0"), calls_of(judge->last, "/c0"));
    assert_exactly(calls_of(exporter->last, "/c1"), calls_of(judge->last, "/c1"));
}

// With PREEMPT_RT, the sleepers break into the programs that see the moves. Nothing else can.
TEST(moves_that_are_interrupted_count_nothing_twice) {
    cgroups_create("/c", 3);
    Exporter *exporter = EXPORTER(.config = calls_config("", "scheduler: {enabled: true}"));
    for (int pause = 101; pause < 200; pause += 31) {
        const Process *sleeper =
            work_start("/c2", 0, ARGS("sleeps", "1000000000", TEXT("%d", pause)));
        REQUIRE(sched_setscheduler(sleeper->pid, SCHED_FIFO, &(struct sched_param){2}) == 0);
    }
    Arguments moves = ARGS("join", cgroup_directory("/c0"), "getppid", "10", "join",
                           cgroup_directory("/c1"), "getppid", "10");
    int rounds = 1;
    for (; rounds < 512; rounds *= 2)
        moves = join_arguments(moves, moves);
    work_finish(
        work_start(NULL, 0, join_arguments(ARGS("name", caller_name(), "realtime"), moves)));
    assert_true(runs_on(exporter, "bpf"));
    assert_exactly(calls_of(exporter->last, "/c0"), 10 * rounds);
    assert_exactly(calls_of(exporter->last, "/c1"), 10 * rounds);
    assert_exactly(calls_of(exporter->last, "/c2"), 0);
}

static void leave_time_namespace(UNUSED void *data) {
    CLEANUP(close_fd) int fd = open("/proc/self/ns/time", O_RDONLY);
    if (setns(fd, CLONE_NEWTIME) < 0)
        test_fail_later();
}

// Only children enter the new namespace.
TEST(birth_times_hold_in_a_time_namespace) {
    REQUIRE(unshare(CLONE_NEWTIME) == 0);
    test_defer(leave_time_namespace, NULL);
    write_text("/proc/self/timens_offsets", "monotonic 86400 0");
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    double before = unix_time_seconds();
    cgroup_create("/a");
    double after = unix_time_seconds();
    assert_between(metric(scrape(exporter), "perf_cgroup_start_time_seconds{cgroup='/a'}"),
                   before - 0.001, after + 0.001);
}

static bool is_in_kernel(int (*fd_by_id)(uint32_t), Ids ids) {
    FOR_EACH (id, ids) {
        CLEANUP(close_fd) int fd = fd_by_id(*id);
        if (fd != -ENOENT)
            return true;
    }
    return false;
}

TEST(nothing_stays_in_the_kernel_after_sigkill) {
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    Ids maps = bpf_ids(exporter, "map_id:");
    Ids programs = bpf_ids(exporter, "prog_id:");
    assert_true(is_in_kernel(bpf_map_get_fd_by_id, maps));
    assert_true(is_in_kernel(bpf_prog_get_fd_by_id, programs));
    process_stop(exporter->process, SIGKILL);
    WAIT_UNTIL(!is_in_kernel(bpf_map_get_fd_by_id, maps) &&
               !is_in_kernel(bpf_prog_get_fd_by_id, programs));
}

TEST(what_bpf_cant_read_goes_through_cgroup_events) {
    const char *events = "";
    for (int i = 0; i < 70; i++)
        events = TEXT("%s{event: page-faults, name: f%d},", events, i);
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = TEXT("{presets: [], events: [%s]}", events));
    WORK("/a", ANY_CPU, "faults", "10000");
    assert_true(runs_on(exporter, "bpf"));
    for (int i = 0; i < 70; i++)
        assert_near(metric(exporter->last, "perf_cgroup_f%d_total", i), 10000, 1);
    assert_contains(exporter_log(exporter), "the group of f64 goes through the events engine");
}

TEST(deep_descendants_count_and_deep_selections_are_refused) {
    const char *deep = "/a";
    for (int level = 0; level < 40; level++)
        deep = TEXT("%s/d", deep);
    cgroup_create(deep);
    Exporter *exporter =
        EXPORTER(.config = TEXT("collectors: {cgroup: {engine: bpf, include: [/a, %s]}}", deep));
    WORK(deep, ANY_CPU, "faults", "10000");
    assert_near(faults_of(scrape(exporter), "/a"), 10000, 1);
    assert_absent(faults_of(exporter->last, deep));
    assert_contains(exporter_log(exporter), "lies too deep for BPF");
}

static void assert_falls_back(Arguments wrapper, const char *reason) {
    Exporter *exporter = EXPORTER(.wrapper = wrapper);
    double before = faults_of(scrape(exporter), "/a");
    WORK("/a", ANY_CPU, "faults", "10000");
    assert_true(runs_on(exporter, "events"));
    assert_near(faults_of(exporter->last, "/a") - before, 10000, 1);
    assert_int_equal(count_occurrences(exporter_log(exporter), reason), 1);
    Launch doctor = {.wrapper = wrapper, .flags = ARGS("doctor")};
    assert_contains(process_output(exporter_command(doctor)), reason);

    doctor.config = BPF_CONFIG("");
    assert_int_equal(process_run(exporter_command(doctor))->status, 1);
    exporter = EXPORTER(.config = doctor.config, .wrapper = wrapper);
    assert_absent(faults_of(scrape(exporter), "/a"));
    assert_string_not_equal(event_state(exporter->last, "cgroup", "page_faults"), "counting");
    assert_between(metric(exporter->last, "perf_cpu_cpu_clock_seconds_total"), 1e-9, INFINITY);
}

TEST(without_the_right_to_bpf_auto_falls_back) {
    cgroup_create("/a");
    assert_falls_back(ARGS(WITH_CAPABILITIES("+perfmon")), "grant CAP_BPF");
    assert_falls_back(ARGS(built_file("tests/deny"), "bpf", TEXT("%d", EPERM)), "seccomp profile");
    assert_true(runs_on(EXPORTER(.wrapper = ARGS(WITH_CAPABILITIES("+perfmon,+bpf"))), "bpf"));
}

TEST(counts_hold_on_a_crowded_machine) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    for (int cpu = 0; cpu < MIN(online_cpus(), 4); cpu++)
        work_start(NULL, cpu, ARGS("burn", "1000000"));
    int rounds = in_guest() ? 1 : 5;
    for (int i = 0; i < rounds; i++)
        WORK("/a", 0, "sleeps", "5", "2000", "faults", "50000");
    assert_near(faults_of(scrape(exporter), "/a"), rounds * 50000, 1);
}

static double switches_on_cpu_0(Exporter *exporter) {
    return metric(scrape(exporter), "perf_cpu_context_switches_total{cpu='0'}");
}

// Only the judge has perf's own event open. It reads both just outside and just inside our
// interval.
TEST(the_run_queues_count_of_switches_is_that_of_perfs_event) {
    Exporter *judge = EXPORTER(.config = "collectors: {cgroup: {engine: events}}");
    Exporter *exporter = EXPORTER(.config = "collectors: {cgroup: {engine: bpf}}");
    double outer = switches_on_cpu_0(judge);
    double ours = switches_on_cpu_0(exporter);
    double inner = switches_on_cpu_0(judge);
    WORK(NULL, 0, "sleeps", "1000", "20");
    inner = switches_on_cpu_0(judge) - inner;
    ours = switches_on_cpu_0(exporter) - ours;
    outer = switches_on_cpu_0(judge) - outer;
    assert_between(inner, 1000, INFINITY);
    assert_between(ours, inner, outer);
}

int main(void) {
    require_root();
    require_tracefs();
    return RUN_CASES(
        CASE(the_run_queues_count_of_switches_is_that_of_perfs_event),
        CASE(auto_takes_bpf_and_agrees_with_the_events_engine),
        CASE(counting_starts_with_the_first_instruction),
        CASE(a_task_that_moves_itself_is_charged_to_each_cgroup),
        CASE(a_task_moved_while_it_runs_is_charged_to_each_cgroup),
        CASE(ten_thousand_short_lived_children_add_up),
        CASE(cgroups_take_no_descriptors_and_leave_nothing_behind),
        CASE(a_burst_of_new_cgroups_loses_none),
        CASE(a_start_with_thousands_of_cgroups_counts_all_at_once),
        CASE(cgroups_that_cant_be_announced_are_reported_and_found_later),
        CASE(counters_that_stay_miss_nothing_in_a_reload),
        CASE(moves_that_are_interrupted_count_nothing_twice),
        CASE(birth_times_hold_in_a_time_namespace), CASE(nothing_stays_in_the_kernel_after_sigkill),
        CASE(what_bpf_cant_read_goes_through_cgroup_events),
        CASE(deep_descendants_count_and_deep_selections_are_refused),
        CASE(without_the_right_to_bpf_auto_falls_back), CASE(counts_hold_on_a_crowded_machine));
}
