// Samplers that need schedstats, hardware events or hotplug.
#include <signal.h>

#include "support/sampling.h"

#define SCHEDSTATS "/proc/sys/kernel/sched_schedstats"
#define SECOND_CPU "/sys/devices/system/cpu/cpu1/online"
#define SLEEP "{name: sleep, event: 'sched:sched_stat_sleep', histogram: true}"

static void restore_machine(UNUSED void *data) {
    write_text(SCHEDSTATS, "0");
    write_text(SECOND_CPU, "0");
}

static double sleeps_up_to(const Exposition *exposition, const char *cgroup, const char *bound) {
    return metric(exposition, "perf_sampled_sleep_seconds_bucket{cgroup='%s',le='%s'}", cgroup,
                  bound);
}

// The kernel times a sleep from after its timer is set, so none is asked for at a bucket's bound.
static void assert_sleeps(const Exposition *after) {
    assert_exactly(sleeps_up_to(after, "/a", "0.0025") - sleeps_up_to(after, "/a", "0.001"), 100);
    assert_exactly(sleeps_up_to(after, "/a", "0.005") - sleeps_up_to(after, "/a", "0.0025"), 100);
    assert_near(metric(after, "perf_sampled_sleep_seconds_sum{cgroup='/a'}"), 0.5, 10);
}

static Exporter *start_with_schedstats(void) {
    test_defer(restore_machine, NULL);
    write_text(SCHEDSTATS, "1");
    cgroup_create("/a");
    cgroup_create("/b");
    return SAMPLING(SLEEP);
}

// The timer fires in the busy neighbour, whose cgroup is the one in the sample. Since Linux 6.12 an
// ordinary task that has had more than its share stays queued for a part of its sleep.
TEST(sleeps_go_to_the_sleeper) {
    Exporter *exporter = start_with_schedstats();
    work_start("/b", 0, ARGS("instructions", "100000000000"));
    Process *sleeper = work_start("/a", 0,
                                  ARGS("realtime", "sleeps", "100", "1500", "sleeps", "100", "3500",
                                       "name", "done", "sleeps", "1", "100000000"));
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/comm", sleeper->pid)), "done"));
    assert_sleeps(scrape(exporter));
    assert_false(metric(exporter->last, "perf_sampled_sleep_seconds_sum{cgroup='/b'}") > 0.001);
}

TEST(also_when_it_has_exited) {
    Exporter *exporter = start_with_schedstats();
    kill(exporter->process->pid, SIGSTOP);
    WORK("/a", 0, "sleeps", "100", "1500", "sleeps", "100", "3500");
    kill(exporter->process->pid, SIGCONT);
    assert_sleeps(scrape(exporter));
}

TEST(sleeps_before_a_move_go_to_the_cgroup_of_that_time) {
    Exporter *exporter = start_with_schedstats();
    kill(exporter->process->pid, SIGSTOP);
    WORK("/b", 0, "sleeps", "50", "3500", "join", cgroup_directory("/a"), "sleeps", "100", "1500",
         "sleeps", "100", "3500");
    kill(exporter->process->pid, SIGCONT);
    assert_sleeps(scrape(exporter));
    assert_exactly(sleeps_up_to(exporter->last, "/b", "0.005") -
                       sleeps_up_to(exporter->last, "/b", "0.0025"),
                   50);
}

TEST(without_schedstats_it_says_how_to_turn_them_on) {
    test_defer(restore_machine, NULL);
    Exporter *exporter =
        EXPORTER(.config = read_text(source_file("config/examples/sleep-and-wait.yml")));
    assert_string_equal(event_state(scrape(exporter), "sampler", "sched_sched_stat_wait_seconds"),
                        "unsupported");
    assert_contains(exporter_log(exporter), "sysctl -w kernel.sched_schedstats=1");
    write_text(SCHEDSTATS, "1");
    assert_exactly(
        metric(scrape(exporter), "perf_event_status{collector='sampler',state='counting'}"), 3);
}

TEST(sampling_resumes_after_hotplug) {
    test_defer(restore_machine, NULL);
    cgroup_create("/a");
    Exporter *exporter = SAMPLING("{name: calls, event: 'syscalls:sys_enter_getppid'}");
    for (int round = 1; round <= 2; round++) {
        write_text(SECOND_CPU, "1");
        scrape(exporter);
        WORK("/a", 1, "getppid", "1000");
        write_text(SECOND_CPU, "0");
        assert_exactly(metric(scrape(exporter), "perf_sampled_calls_total"), 1000 * round);
    }
}

TEST(a_throttled_sampler_is_withheld) {
    cgroup_create("/a");
    write_text("/proc/sys/kernel/perf_event_max_sample_rate", "1000");
    Exporter *exporter = SAMPLING("{name: fast, event: cpu-clock, period: 100000}");
    WORK("/a", 0, "instructions", "100000000");
    write_text("/proc/sys/kernel/perf_event_max_sample_rate", "100000");
    assert_between(metric(scrape(exporter), "perf_sampler_throttles_total"), 10, 1000);
    assert_string_equal(event_state(exporter->last, "sampler", "cpu_clock_seconds"), "unreliable");
    assert_absent(metric(exporter->last, "perf_sampled_fast_seconds_total"));
    assert_contains(exporter_log(exporter), "sample less often");
}

int main(void) {
    return RUN_CASES(CASE(sleeps_go_to_the_sleeper), CASE(also_when_it_has_exited),
                     CASE(sleeps_before_a_move_go_to_the_cgroup_of_that_time),
                     CASE(without_schedstats_it_says_how_to_turn_them_on),
                     CASE(sampling_resumes_after_hotplug), CASE(a_throttled_sampler_is_withheld));
}
