// Time off the CPU by its reason, against sleeps whose length the sleeper has measured.
#include <signal.h>

#include "support/scheduling.h"

static double blocked(const Exposition *exposition, const char *cgroup, const char *reason) {
    return metric(exposition, "perf_cgroup_blocked_seconds_total{cgroup='%s',reason='%s'}", cgroup,
                  reason);
}

// In the cgroup /WAY.
static Process *block(const char *way, const char *milliseconds, const char *file) {
    const char *cgroup = TEXT("/%s", way);
    cgroup_create(cgroup);
    return process_start(
        ARGS(built_file("tests/blocker"), cgroup_directory(cgroup), way, milliseconds, file));
}

static double own_seconds(Process *blocker) {
    if (process_wait(blocker) != 0)
        FAIL_TEST("%s", process_err(blocker));
    return strtod(strstr(process_out(blocker), "seconds ") + strlen("seconds "), NULL);
}

static void assert_blocked_as(Exporter *exporter, Process *blocker, const char *way,
                              const char *reason) {
    double seconds = own_seconds(blocker);
    const char *cgroup = TEXT("/%s", way);
    double counted = blocked(scrape(exporter), cgroup, reason);
    print_message("%s: %.4f s as %s, of %.4f\n", way, counted, reason, seconds);
    assert_between(seconds, 0.3, INFINITY);
    assert_near(counted, seconds, 5);
}

TEST(known_sleeps_have_their_reasons) {
    static const char *const cases[][2] = {
        {"flock", "lock"}, {"futex", "futex"}, {"socket", "network"}, {"pipe", "pipe"},
        {"epoll", "poll"}, {"timer", "sleep"}, {"child", "child"},    {"eventfd", "other"}};
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Process *blockers[ARRAY_SIZE(cases)];
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        blockers[i] = block(cases[i][0], "600", scratch_file("lock", ""));
    // Scrapes in the middle of a sleep must not count it twice.
    WAIT_UNTIL(blocked(scrape(exporter), "/eventfd", "other") > 0.2);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_blocked_as(exporter, blockers[i], cases[i][0], cases[i][1]);
    assert_absent(blocked(exporter->last, "/pipe", "network"));
    // The collector goes on without the program that explains these, if a kernel refuses it.
    assert_lacks(exporter_log(exporter), "findings won't say");
}

TEST(a_kernel_mutex_is_a_lock) {
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    assert_blocked_as(exporter, block("mutex", "400", NULL), "mutex", "lock");
}

TEST(writing_through_waits_for_the_disk) {
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    assert_blocked_as(exporter, block("disk", "400", built_file("tests")), "disk", "disk");
}

TEST(past_memory_high_it_waits_for_memory) {
    write_text(TEXT("%s/../cgroup.subtree_control", sandbox_directory()), "+memory");
    write_text(TEXT("%s/memory.high", sandbox_directory()), "1M");
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    assert_blocked_as(exporter, block("memory", "1000", NULL), "memory", "memory");
}

// Between two scrapes it has slept at least from the first's end to the second's start.
static void assert_sleep_goes_on(Exporter *exporter, const char *cgroup, const char *reason) {
    WAIT_UNTIL(blocked(scrape(exporter), cgroup, reason) > 0);
    uint64_t earliest_ns = monotonic_ns();
    double before = blocked(scrape(exporter), cgroup, reason);
    uint64_t latest_ns = monotonic_ns();
    WAIT_UNTIL(blocked(scrape(exporter), cgroup, reason) > before + 0.1);
    double least = ns_to_seconds(monotonic_ns() - latest_ns);
    double after = blocked(scrape(exporter), cgroup, reason);
    assert_between(after - before, least, ns_to_seconds(monotonic_ns() - earliest_ns));
}

TEST(a_task_that_hangs_shows_before_it_wakes) {
    Process *early = block("futex", "0", NULL);
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/wchan", early->pid)), "futex"));
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    block("pipe", "0", NULL);
    assert_sleep_goes_on(exporter, "/pipe", "pipe");
    assert_sleep_goes_on(exporter, "/futex", "futex");
}

TEST(a_sleeper_that_is_moved_brings_no_time_along) {
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Process *sleeper = block("pipe", "0", NULL);
    own_seconds(block("timer", "300", NULL));
    uint64_t born_ns = monotonic_ns();
    cgroup_create("/new");
    write_text(cgroup_directory("/new/cgroup.procs"), TEXT("%d", sleeper->pid));
    WAIT_UNTIL(blocked(scrape(exporter), "/new", "pipe") > 0);
    assert_between(blocked(exporter->last, "/new", "pipe"), 0,
                   ns_to_seconds(monotonic_ns() - born_ns));
}

TEST(sleepers_on_a_cpu_that_is_left_out_are_left_out) {
    if (online_cpus() < 2)
        skip_because("it takes two CPUs");
    for (int cpu = 0; cpu < 2; cpu++) {
        const char *cgroup = TEXT("/on%d", cpu);
        cgroup_create(cgroup);
        Process *sleeper =
            process_start(ARGS("taskset", "-c", TEXT("%d", cpu), built_file("tests/blocker"),
                               cgroup_directory(cgroup), "futex", "0"));
        WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/wchan", sleeper->pid)), "futex"));
    }
    Exporter *exporter = EXPORTER(.config = "exclude_cpus: '1'\n" SCHEDULER_CONFIG);
    WAIT_UNTIL(blocked(scrape(exporter), "/on0", "futex") > 0);
    assert_absent(blocked(exporter->last, "/on1", "futex"));
}

TEST(a_reload_turns_it_off_and_on) {
    block("pipe", "0", NULL);
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG, .flags = RELOADABLE);
    WAIT_UNTIL(blocked(scrape(exporter), "/pipe", "pipe") > 0);
    const char *off = "collectors: {scheduler: {enabled: true, blocked: false}}";
    assert_int_equal(reload(exporter, off).status, 200);
    assert_lacks(scrape(exporter)->text, "perf_cgroup_blocked");
    assert_int_equal(reload(exporter, SCHEDULER_CONFIG).status, 200);
    assert_sleep_goes_on(exporter, "/pipe", "pipe");
}

TEST(the_four_kinds_of_time_add_up) {
    cgroup_create("/mixed");
    const char *limited = give_quota("/mixed", 60);
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    double lifetimes =
        own_seconds(process_start(ARGS("taskset", "-c", "0", built_file("tests/blocker"),
                                       cgroup_directory("/mixed"), "mixed", "1200", limited)));
    static const char *const kinds[] = {"cpu_clock_seconds_total", "runqueue_wait_seconds_sum",
                                        "runqueue_throttled_seconds_total",
                                        "blocked_seconds_total"};
    double sum = 0;
    scrape(exporter);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        double seconds = metric(exporter->last, "perf_cgroup_%s{cgroup='/mixed'}", kinds[i]);
        print_message("%s: %.4f of %.4f\n", kinds[i], seconds, lifetimes);
        assert_between(seconds, 1e-6, lifetimes);
        sum += seconds;
    }
    assert_near(sum, lifetimes, 3);
}

int main(void) {
    require_root();
    // Only the guest's controllers are ours to turn on, and it has neither a disk nor terminals.
    int failed = in_guest() ? RUN_CASES(CASE(past_memory_high_it_waits_for_memory))
                            : RUN_CASES(CASE(a_kernel_mutex_is_a_lock),
                                        CASE(writing_through_waits_for_the_disk),
                                        CASE(sleepers_on_a_cpu_that_is_left_out_are_left_out));
    return failed + RUN_CASES(CASE(known_sleeps_have_their_reasons),
                              CASE(a_task_that_hangs_shows_before_it_wakes),
                              CASE(a_sleeper_that_is_moved_brings_no_time_along),
                              CASE(a_reload_turns_it_off_and_on),
                              CASE(the_four_kinds_of_time_add_up));
}
