// What only the BPF engine can do, and how it gives way where it can't run.
#include <bpf/bpf.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>

#include "base/file.h"
#include "support/cgroup_exporter.h"

#define BPF_CONFIG(settings)                                                                       \
    "presets: [software]\ncollectors: {cgroup: {engine: bpf, " settings "}}"

static bool runs_on(Exporter *exporter, const char *engine) {
    return metric(scrape(exporter),
                  "perf_event_exporter_collector_info{collector='cgroup',engine='%s'}",
                  engine) == 1;
}

static void wait_until_stopped(const Exporter *exporter) {
    kill(exporter->process->pid, SIGSTOP);
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/stat", exporter->process->pid)), ") T "));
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
    static const char *const families[] = {"cpu_clock_seconds", "page_faults", "context_switches"};
    for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
        const char *series = TEXT("perf_cgroup_%s_total{cgroup='/a'}", families[i]);
        assert_near(metric(bpf->last, "%s", series), metric(events->last, "%s", series), 1);
    }
    assert_near(seconds_of(bpf->last, "/b"), seconds_of(events->last, "/b"), 1);
    assert_near(faults_of(bpf->last, "/a"), 30000, 1);
}

// Stopped, the exporter can't have seen these cgroups alive.
TEST(counting_starts_with_the_first_instruction) {
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    wait_until_stopped(exporter);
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

TEST(a_task_that_moves_itself_is_charged_to_each_cgroup) {
    cgroups_create("/c", 2);
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    wait_until_stopped(exporter);
    WORK("/c0", ANY_CPU, "faults", "10000", "join", cgroup_directory("/c1"), "faults", "30000");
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

static size_t hash_entries(const Exporter *exporter) {
    size_t count = 0;
    Ids maps = bpf_ids(exporter, "map_id:");
    FOR_EACH (id, maps) {
        CLEANUP(close_fd) int fd = bpf_map_get_fd_by_id(*id);
        struct bpf_map_info info = {0};
        REQUIRE(bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){sizeof info}) == 0);
        for (uint64_t key = 0;
             info.key_size == sizeof key && !bpf_map_get_next_key(fd, &key, &key);)
            count++;
    }
    return count;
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
    run_short_lives("/jobs", count);
    assert_near(faults_of(scrape(exporter), "/jobs") - before, 10 * count, 1);
    assert_memory_is_flat(exporter, resident);
    assert_int_equal(hash_entries(exporter), 1);
}

TEST(entries_are_reclaimed_and_descriptors_dont_grow) {
    cgroup_create("/steady");
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG(""));
    size_t descriptors = exporter_descriptors(exporter);
    size_t entries = hash_entries(exporter);
    cgroups_create("/c", 500);
    assert_int_equal(cgroup_count(scrape(exporter)), 501);
    assert_int_equal(exporter_descriptors(exporter), descriptors);
    assert_int_equal(hash_entries(exporter), 501 * entries);
    cgroups_remove("/c", 500);
    scrape(exporter);
    assert_int_equal(hash_entries(exporter), entries);
}

TEST(a_full_map_is_counted_and_recovers) {
    cgroup_create("/wanted");
    Exporter *exporter = EXPORTER(.config = BPF_CONFIG("max_cgroups: 2, include: [/wanted*]"));
    wait_until_stopped(exporter);
    cgroups_create("/noise", 1025 + 30);
    cgroup_create("/wanted2");
    kill(exporter->process->pid, SIGCONT);
    assert_between(metric(scrape(exporter), "perf_event_exporter_dropped_total{limit='bpf_map'}"),
                   31, 32);
    assert_contains(exporter_log(exporter), "faster than the BPF map takes them");
    WORK("/wanted2", ANY_CPU, "faults", "10000");
    assert_near(faults_of(scrape(exporter), "/wanted2"), 10000, 1);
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

// Debian's newest 6.12 may refuse the helper that reads counters. Whichever it does, it must count.
TEST(any_kernel_counts_under_auto) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(0);
    bool is_refused = runs_on(exporter, "events");
    print_message("%.200s\n", strstr(exporter_log(exporter), "the kernel refuses")
                                  ?: "the kernel takes the program");
    if (is_refused)
        assert_falls_back(NULL, "the kernel refuses the BPF program (");
    double before = faults_of(scrape(exporter), "/a");
    WORK("/a", ANY_CPU, "faults", "10000");
    assert_near(faults_of(scrape(exporter), "/a") - before, 10000, 1);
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

int main(void) {
    require_root();
    return RUN_CASES(CASE(auto_takes_bpf_and_agrees_with_the_events_engine),
                     CASE(counting_starts_with_the_first_instruction),
                     CASE(a_task_that_moves_itself_is_charged_to_each_cgroup),
                     CASE(a_task_moved_while_it_runs_is_charged_to_each_cgroup),
                     CASE(ten_thousand_short_lived_children_add_up),
                     CASE(entries_are_reclaimed_and_descriptors_dont_grow),
                     CASE(a_full_map_is_counted_and_recovers),
                     CASE(nothing_stays_in_the_kernel_after_sigkill),
                     CASE(what_bpf_cant_read_goes_through_cgroup_events),
                     CASE(deep_descendants_count_and_deep_selections_are_refused),
                     CASE(without_the_right_to_bpf_auto_falls_back),
                     CASE(any_kernel_counts_under_auto), CASE(counts_hold_on_a_crowded_machine));
}
