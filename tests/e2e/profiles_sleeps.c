// ./dev test profiles: known sleeps in the off-CPU profile.
#include <sched.h>

#include "support/building.h"
#include "support/sampling.h"

#define OFF "{name: off, event: off-cpu, by: [cgroup, function]}"

// The default's 200 sweeps in 20 s would put a share 5 points off by chance in one run of 50.
#define OFTEN "{name: off, event: off-cpu, frequency: 999, by: [cgroup, function]}"

enum { IDLERS = 5000 };

static Exporter *with_scheduler(const char *sampler, Arguments wrapper) {
    return EXPORTER(.wrapper = wrapper,
                    .config = TEXT("{presets: [], samplers: [%s], collectors: {cgroup: {include: "
                                   "['/**'], warm_up: 0s}, scheduler: {enabled: true}}}",
                                   sampler));
}

static void start_idlers(void) {
    run_profiled("/idle", profiled(), ARGS(TEXT("idlers=%d", IDLERS)));
}

// The profile's share of each function is within 5 points of what the workload has measured, and
// its sum is within 5% of the scheduler collector's.
static void assert_naps(Exporter *exporter, Arguments actions) {
    static const char *const names[] = {"50us", "5ms", "5s"};
    WAIT_UNTIL(metric(scrape(exporter), "perf_sampler_samples_total") > 0); // sweeps have begun
    Process *work = run_profiled("/a", profiled(), actions);
    double measured[3];
    read_measured(work, measured);
    const char *text = folded(exporter, "off", "/a");
    double sum = measured[0] + measured[1] + measured[2];
    double sampled_sum = weight_of(text, "*;profiled_naps_*") / 1e9;
    for (int i = 0; i < 3; i++) {
        double sampled = weight_of(text, TEXT("*;profiled_naps_%s;*", names[i])) / 1e9;
        print_message("%s: %.2f s for %.2f s\n", names[i], sampled, measured[i]);
        assert_between(sampled / sampled_sum - measured[i] / sum, -0.05, 0.05);
    }
    double blocked = metric(exporter->last, "perf_cgroup_blocked_seconds_total{cgroup='/a'}");
    print_message("in all: %.2f s for %.2f s\n", weight_of(text, "*") / 1e9, blocked);
    assert_near(weight_of(text, "*") / 1e9, blocked, 5);
    assert_near(metric(exporter->last, "perf_sampled_off_seconds_total{cgroup='/a'}"), blocked, 5);
    assert_between(weight_of(text, ANY_TRUNCATED) / weight_of(text, "*"), 0, 0.02);
}

TEST(sleeps_of_50_us_5_ms_and_5_s_have_their_shares) {
    assert_naps(with_scheduler(OFTEN, NULL), ARGS("naps=20"));
}

// The default affords one sweep a second here. Chance alone would then put a share 5 points off in
// one run of ten on a busy machine, where the thread of the shortest naps sleeps half of the time.
TEST(also_beside_5000_idle_threads) {
    start_idlers();
    const char *sampler = "{name: off, event: off-cpu, frequency: 1500, by: [cgroup, function]}";
    assert_naps(with_scheduler(sampler, NULL), ARGS("naps=40"));
}

static void run_on(void *cpus) {
    sched_setaffinity(0, sizeof(cpu_set_t), cpus);
}

// The sweep comes to the thread long after it has taken the CPU, and the thread is often running
// when the sweep is due.
TEST(also_on_the_cpu_of_the_sweeps) {
    static cpu_set_t before;
    cpu_set_t one = {0};
    CPU_SET(0, &one);
    run_profiled("/idle", profiled(), ARGS("idlers=500"));
    Exporter *exporter = with_scheduler(OFTEN, ARGS("taskset", "-c", "0"));
    REQUIRE(sched_getaffinity(0, sizeof before, &before) == 0);
    test_defer(run_on, &before);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0); // for the workload to inherit
    assert_naps(exporter, ARGS("work_us=50", "naps=20"));
}

// While the sweep waits for its CPU, they are queued there, just as if they had been woken.
TEST(preempted_threads_that_change_cpus_are_not_asleep) {
    enum { SPINNERS = 6, SECONDS = 5 };
    Exporter *exporter = EXPORTER(.config = profile_config(OFTEN, ""));
    Process *spinners[SPINNERS];
    cgroup_create("/a");
    for (int i = 0; i < SPINNERS; i++)
        spinners[i] = probed_start("/a", ARGS(profiled(), "wait", "first=100000"));
    WAIT_UNTIL(threads_asleep(exporter, "/a", "*", 500) > SPINNERS - 0.1);
    for (int i = 0; i < SPINNERS; i++)
        REQUIRE(kill(spinners[i]->pid, SIGUSR1) == 0);
    for (uint64_t end_ns = monotonic_ns() + SECONDS * NS_PER_SECOND; monotonic_ns() < end_ns;) {
        cpu_set_t one = {0};
        CPU_SET((size_t)(lrand48() % 2), &one);
        REQUIRE(sched_setaffinity(spinners[lrand48() % SPINNERS]->pid, sizeof one, &one) == 0);
        usleep(200);
    }
    const char *text = folded(exporter, "off", "/a");
    double asleep = weight_of(text, "*;profiled_act;profiled_first*") / 1e9;
    print_message("asleep while spinning: %.2f s\n", asleep);
    assert_between(asleep, 0, 0.01 * SPINNERS * SECONDS);
}

TEST(a_hang_shows_within_10_s_beside_5000_idle_threads) {
    start_idlers();
    run_profiled("/early", profiled(), ARGS("hang=4"));
    Exporter *exporter = EXPORTER(.config = profile_config(OFF, ""));
    run_profiled("/late", profiled(), ARGS("hang=4"));
    sleep(10);
    assert_near(threads_asleep(exporter, "/early", "*;profiled_hang;*", 5000), 4, 10);
    assert_near(threads_asleep(exporter, "/late", "*;profiled_hang;*", 5000), 4, 10);
    sleep(10);
    // Most of these have yet to be copied. The window's edges may each cut off a sweep.
    assert_near(threads_asleep(exporter, "/idle", "*;profiled_idler;*", 16000), IDLERS, 15);

    const char *tags = shell(TEXT("HOME=$PWD no_proxy=127.0.0.1 go tool pprof -tags "
                                  "-focus=profiled_hang '%s/debug/pprof/off?last=5s' 2>&1",
                                  exporter->url));
    assert_contains(tags, "reason: Total");
    assert_contains(tags, "100%): futex");
}

static double history_bytes(Exporter *exporter) {
    return metric(scrape(exporter), "perf_profile_memory_bytes{part='history'}");
}

TEST(idle_threads_take_no_more_of_the_history_as_time_passes) {
    start_idlers();
    Exporter *exporter =
        PROFILING("{name: off, event: off-cpu, frequency: 2000, by: [cgroup, function]}");
    WAIT_UNTIL(fabs(threads_asleep(exporter, "/idle", "*", 1000) - (IDLERS + 1)) < 1e-3);
    double before = history_bytes(exporter);
    sleep(3);
    assert_exactly(history_bytes(exporter), before);
    assert_near(threads_asleep(exporter, "/idle", "*", 3000), IDLERS + 1, 1e-3);
}

// Returns the samples a second.
static double assert_weights_make_up_for_the_cap(Arguments wrapper, int frequency) {
    enum { THREADS = 2000, SECONDS = 10 };
    Exporter *exporter =
        EXPORTER(.wrapper = wrapper,
                 .config = profile_config(
                     TEXT("{name: off, event: off-cpu, frequency: %d}", frequency), ""));
    run_profiled("/a", profiled(), ARGS(TEXT("sleepers=%d", THREADS)));
    const char *slept = "perf_sampled_off_seconds_total{cgroup='/a'}";
    WAIT_UNTIL(metric(scrape(exporter), "%s", slept) > 2 * THREADS); // the first sleeps are shorter
    const Exposition *before = exporter->last;
    uint64_t start_ns = monotonic_ns();
    sleep(SECONDS);
    const Exposition *after = scrape(exporter);
    double seconds = ns_to_seconds(monotonic_ns() - start_ns);
    assert_near(metric(after, "%s", slept) - metric(before, "%s", slept), THREADS * seconds, 13);
    const char *samples = "perf_sampler_samples_total";
    return (metric(after, "%s", samples) - metric(before, "%s", samples)) / seconds;
}

TEST(copies_are_capped_and_their_weights_make_up_for_it) {
    assert_near(assert_weights_make_up_for_the_cap(NULL, 200), 200, 20);
}

TEST(so_they_do_where_no_sweep_can_be_had) {
    assert_near(assert_weights_make_up_for_the_cap(in_a_pid_namespace(), 200), 200, 20);
}

static const char *doctor_says(Arguments wrapper) {
    return process_out(process_run(exporter_command(
        (Launch){.wrapper = wrapper, .config = profile_config(OFF, ""), .flags = ARGS("doctor")})));
}

TEST(doctor_says_where_hangs_go_unseen) {
    assert_lacks(doctor_says(NULL), "hangs go unseen");
    const char *text = doctor_says(in_a_pid_namespace());
    assert_contains(text, "hangs go unseen");
    assert_contains(text, "counting: off_cpu_seconds");
}

TEST(a_thread_whose_stack_is_not_read_keeps_its_weight) {
    run_profiled("/a", profiled(), ARGS("shared_hang="));
    Exporter *exporter = PROFILING(OFF);
    WAIT_UNTIL(threads_asleep(exporter, "/a", ANY_TRUNCATED "futex_wait*", 2000) > 0.97);
    assert_near(threads_asleep(exporter, "/a", "*", 2000), 2, 10);
}

TEST(a_hang_gets_its_stack_once_an_unwinder_runs_again) {
    Exporter *exporter = PROFILING(OFF);
    scrape(exporter);
    pid_t unwinder = helper_of(exporter, "unwinder");
    REQUIRE(unwinder && kill(unwinder, SIGSTOP) == 0);
    run_profiled("/a", profiled(), ARGS("hang=4"));
    sleep(1);
    kill(unwinder, SIGKILL);
    WAIT_UNTIL(threads_asleep(exporter, "/a", ANY_TRUNCATED, 60000) > 0);
    WAIT_UNTIL(fabs(threads_asleep(exporter, "/a", "*;profiled_hang;*", 1000) - 4) < 1e-3);
}

TEST(a_hang_leaves_the_profile_when_a_reload_deselects_its_cgroup) {
    const char *start = "{samplers: [" OFF "], collectors: {cgroup: {include: [";
    run_profiled("/a", profiled(), ARGS("hang=4"));
    Exporter *exporter = EXPORTER(.config = TEXT("%s/a]}}}", start), .flags = RELOADABLE);
    WAIT_UNTIL(threads_asleep(exporter, "/a", "*", 1000) > 4.9);
    assert_int_equal(reload(exporter, TEXT("%s/b]}}}", start)).status, 200);
    // That is the answer once it has neither a workload nor a sample.
    WAIT_UNTIL(scrape(exporter) && ask_for(exporter, "off?last=1s&cgroup=/a").status == 404);
}

TEST(threads_that_last_ran_on_an_excluded_cpu_are_left_out) {
    for (int cpu = 0; cpu < 2; cpu++) {
        cgroup_create(TEXT("/%d", cpu));
        probed_start(TEXT("/%d", cpu),
                     ARGS("taskset", "-c", TEXT("%d", cpu), profiled(), "hang=4", "wait"));
    }
    Exporter *exporter =
        EXPORTER(.config = TEXT("{exclude_cpus: '1', %s", profile_config(OFF, "") + 1));
    WAIT_UNTIL(threads_asleep(exporter, "/0", "*", 1000) > 4.9);
    assert_exactly(threads_asleep(exporter, "/1", "*", 1000), 0);
}

TEST(a_process_target_has_only_its_own_threads_also_if_they_slept_before_it_matched) {
    Process *target = run_profiled("/a", profiled(), ARGS("hang=4"));
    probed_start("/a", ARGS(profiled(), "hang=9", "wait"));
    const char *pid_file = scratch_file("pid", "");
    Exporter *exporter = EXPORTER(
            .config = TEXT(
                "{samplers: [{name: off, event: off-cpu, process: p, by: [comm, function]}], "
                "collectors: {cgroup: {include: [/a], warm_up: 0s}, process: {targets: [{name: p, "
                "pid_file: %s}]}}}",
                pid_file));
    WAIT_UNTIL(metric(scrape(exporter), "perf_sampler_samples_total") > 50);
    sleep(2);
    scratch_file("pid", TEXT("%d\n", target->pid));
    WAIT_UNTIL(metric(scrape(exporter),
                      "perf_sampled_off_seconds_total{comm='profiled',function='profiled_hang'}") >
               8);
    WAIT_UNTIL(fabs(threads_asleep(exporter, "/a", "*;profiled_hang;*", 1000) - 4) < 1e-3);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(sleeps_of_50_us_5_ms_and_5_s_have_their_shares), CASE(also_beside_5000_idle_threads),
        CASE(also_on_the_cpu_of_the_sweeps),
        CASE(preempted_threads_that_change_cpus_are_not_asleep),
        CASE(a_hang_shows_within_10_s_beside_5000_idle_threads),
        CASE(idle_threads_take_no_more_of_the_history_as_time_passes),
        CASE(copies_are_capped_and_their_weights_make_up_for_it),
        CASE(so_they_do_where_no_sweep_can_be_had), CASE(doctor_says_where_hangs_go_unseen),
        CASE(a_thread_whose_stack_is_not_read_keeps_its_weight),
        CASE(a_hang_gets_its_stack_once_an_unwinder_runs_again),
        CASE(a_hang_leaves_the_profile_when_a_reload_deselects_its_cgroup),
        CASE(threads_that_last_ran_on_an_excluded_cpu_are_left_out),
        CASE(a_process_target_has_only_its_own_threads_also_if_they_slept_before_it_matched));
}
