// Stacks of known work, and the series by function. All of it also runs on arm64, in the guest.
#include <sys/utsname.h>

#include "support/profiling.h"

static const char *const three[] = {"profiled_first", "profiled_second", "profiled_third"};

// Samples come as if at random, so their number deviates by its square root.
static void assert_within_4_deviations(double value, double low, double high, double period) {
    assert_between(value, low - 4 * sqrt(low * period), high + 4 * sqrt(high * period));
}

TEST(cpu_time_goes_to_the_function_that_spent_it) {
    Exporter *exporter = PROFILING(FAST_CPU);
    double stolen = stolen_seconds();
    Process *work = run_profiled("/a", profiled(), ARGS("spin=20"));
    stolen = stolen_seconds() - stolen;
    const char *text = folded(exporter, "profile", "/a");
    const Exposition *after = exporter->last;
    double seconds[3];
    read_measured(work, seconds);
    for (int i = 0; i < 3; i++) {
        double served =
            metric(after, "perf_sampled_cpu_seconds_total{cgroup='/a',function='%s'}", three[i]);
        assert_within_4_deviations(served, seconds[i], seconds[i] + stolen, FAST_PERIOD_SECONDS);
        assert_near(weight_of(text, TEXT("*;%s", three[i])) / 1e9, served, 1e-6);
    }
    assert_share(text, "*;main;*", "*", 0.98);
    assert_share(text, "*;main;profiled_act;profiled_all;profiled_first", "*;profiled_first", 1);
    assert_between(weight_of(text, ANY_TRUNCATED) / weight_of(text, "*"), 0, 0.02);
    assert_near(metric(after, "perf_sampled_cpu_seconds_total{cgroup='/a'}"),
                weight_of(text, "*") / 1e9, 1e-6);
    assert_exactly(restarts_of(exporter), 0);
}

// A clock with a fixed period would find it always in the same function.
TEST(a_load_with_the_samplers_own_period_has_its_true_shares) {
    const char *config = profile_config(
        FAST_CPU ", {name: by_period, event: task-clock, period: 1001001, stacks: true}", ROOMY);
    // With many CPUs a period stays for longer, and so would this test.
    Exporter *exporter = EXPORTER(.config = TEXT("{exclude_cpus: 4-1023, %s", config + 1));
    double stolen = stolen_seconds();
    cgroup_create("/a");
    Process *work =
        probed_start("/a", ARGS("taskset", "0xf", profiled(), "wait", "periodic=1001001", "wait"));
    probed_step(work);
    stolen = stolen_seconds() - stolen;
    const char *texts[] = {folded(exporter, "cpu", "/a"), folded(exporter, "by_period", "/a")};
    double seconds[3];
    read_measured(work, seconds);
    double total = seconds[0] + seconds[1];
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        double early = weight_of(texts[i], "*;profiled_early*") / 1e9;
        double late = weight_of(texts[i], "*;profiled_late*") / 1e9;
        assert_between(early / (early + late) - seconds[0] / total, -0.2, 0.2);
        assert_within_4_deviations(early + late, total, total + stolen, FAST_PERIOD_SECONDS);
    }
}

// Every fault is taken, a few thousand at a time, except on the slow emulator.
TEST(page_faults_split_three_to_one_and_sum_to_the_counter) {
    int period = in_guest() ? 100 : 1;
    Exporter *exporter =
        EXPORTER(.config = profile_config(
                     TEXT("{name: faults, event: page-faults, period: %d, by: [cgroup, function]}",
                          period),
                     ROOMY ", stack_size: 1KiB"));
    cgroup_create("/a");
    scrape(exporter);
    Arguments command = ARGS(profiled(), "touch_first=1", "touch_second=1", "wait");
    for (int i = 0; i < 8; i++)
        command =
            join_arguments(command, ARGS(i < 6 ? "touch_first=5000" : "touch_second=5000", "wait"));
    Process *work = probed_start("/a", command);
    for (int i = 0; i < 8; i++) {
        probed_step(work);
        scrape(exporter);
    }
    const char *text = folded(exporter, "faults", "/a");
    assert_within_4_deviations(weight_of(text, "*;profiled_first"), 30000, 30000, period - 1);
    assert_within_4_deviations(weight_of(text, "*;profiled_second"), 10000, 10000, period - 1);
    double counted = metric(exporter->last, "perf_cgroup_page_faults_total{cgroup='/a'}");
    assert_within_4_deviations(weight_of(text, "*"), counted, counted, period - 1);
    assert_exactly(
        metric(exporter->last, "perf_sampled_faults_total{cgroup='/a',function='profiled_first'}"),
        weight_of(text, "*;profiled_first"));
    assert_share(text, "*;main;profiled_act;profiled_*", "*", 0.98);
}

#if HAVE_BPF
#define HUNG "[!\\[]*;profiled_hang;*futex_wait*"

static bool has_hung(const Exporter *exporter, const char *cgroup, const char *glob, int threads) {
    return fabs(threads_asleep(exporter, cgroup, glob, 200) - threads) < 1e-6;
}

static double hung_seconds(Exporter *exporter) {
    return metric(scrape(exporter),
                  "perf_sampled_off_seconds_total{cgroup='/early',function='profiled_hang'}");
}

TEST(blocked_time_goes_to_the_function_that_hangs_in_every_window) {
    const char *config = profile_config(
        "{name: off, event: off-cpu, frequency: 999, by: [cgroup, function]}", ROOMY);
    run_profiled("/early", profiled(), ARGS("hang=4"));
    uint64_t started_ns = monotonic_ns();
    Exporter *exporter = EXPORTER(.config = config, .flags = RELOADABLE);
    run_profiled("/late", built_file("tests/profiled_with_frame_pointers"), ARGS("deep_hang=3"));
    WAIT_UNTIL(has_hung(exporter, "/early", HUNG, 4));
    // Its caller lies beyond the copy, and is no [truncated].
    WAIT_UNTIL(has_hung(exporter, "/late", "*[!]];profiled_deep_hang;profiled_hang;*", 3));
    assert_near(threads_asleep(exporter, "/early", "*", 200), 5, 1e-3); // with its main thread

    // A reload loses none of them.
    double before = hung_seconds(exporter);
    assert_between(before, 0.01, 4 * ns_to_seconds(monotonic_ns() - started_ns));
    assert_int_equal(reload(exporter, TEXT("%s # again", config)).status, 200);
    assert_near(threads_asleep(exporter, "/early", HUNG, 200), 4, 1e-3);
    WAIT_UNTIL(hung_seconds(exporter) > before);
}

// The sleeps are longer than the period, so each is taken. One lasts at least as long as was asked
// for, and at most as long as was measured, which includes the wait for a CPU.
TEST(without_sweeps_blocked_time_goes_to_the_function_that_waited) {
    // The machine's other sleeps are taken too, and must not overflow the rings.
    Exporter *exporter =
        EXPORTER(.config = profile_config(
                     "{name: off, event: off-cpu, frequency: 20000, by: [cgroup, function]}",
                     ROOMY ", stack_size: 4KiB"));
    Process *work = run_profiled("/a", profiled(), ARGS("sleep=10"));
    const char *text = folded(exporter, "off", "/a");
    const Exposition *after = exporter->last;
    double seconds[3];
    read_measured(work, seconds);
    for (int i = 0; i < 3; i++)
        assert_within_4_deviations(
            metric(after, "perf_sampled_off_seconds_total{cgroup='/a',function='%s'}", three[i]),
            10 * 0.005 * (3 - i), seconds[i], 1e-4);
    assert_share(text, "*;main;profiled_act;profiled_all;profiled_*poll*;schedule_hrtimeout_range*",
                 "*;profiled_all;*", 0.98);
    assert_lacks(text, "bpf_");
    assert_exactly(weight_of(text, ANY_TRUNCATED), 0);
}

static bool kernel_can_sweep(void) {
    struct utsname system = {0};
    uname(&system);
    return strverscmp(system.release, "5.18") >= 0;
}
#endif

TEST(stacks_pass_through_the_vdso_signals_vfork_and_the_loader) {
    Exporter *exporter = PROFILING(FAST_CPU);
    run_profiled("/clock", profiled(), ARGS("clock=300"));
    run_profiled("/signal", profiled(), ARGS("ms=100", "signal="));
    run_profiled("/vfork", profiled(), ARGS("vfork=100"));
    setenv("LD_BIND_NOT", "1", 1);
    run_profiled("/lazy", profiled(), ARGS("lazy=200"));
    unsetenv("LD_BIND_NOT");
    assert_share(folded(exporter, "cpu", "/clock"), "*;main;*", "*", 0.99);
    assert_share(folded(exporter, "cpu", "/signal"),
                 "*;main;profiled_act;profiled_raise;*;profiled_callback;profiled_first*",
                 "*profiled_first*", 1);
    assert_share(folded(exporter, "cpu", "/vfork"), "*;main;profiled_act;profiled_vfork;vfork;*",
                 "*;vfork;*", 0.98);
    const char *lazy = folded(exporter, "cpu", "/lazy");
    assert_share(lazy, "*;main;*", "*", 0.98);
    assert_share(lazy, "*;profiled_lazy;[_l]*", "*", 0.5); // _dl_* or ld-linux*
    // On arm64 the PLT pushes two words that the loader pops, with a few instructions at each end.
    assert_share(lazy, "*;main;profiled_act;profiled_lazy*", "*profiled_lazy*", 1);
    assert_lacks(lazy, "[truncated];ld-linux");
    assert_lacks(lazy, "[unknown]");
}

TEST(a_frame_beyond_the_copy_is_truncated_and_counted) {
    Exporter *exporter = PROFILING(FAST_CPU);
    run_profiled("/a", profiled(), ARGS("big_frame=100"));
    const char *text = folded(exporter, "cpu", "/a");
    // On arm64 the frame record is at the frame's low end, so the copy has one caller more.
    assert_share(text, "\\[truncated];*profiled_big_frame;profiled_first*", "*profiled_first*", 1);
    assert_between(metric(exporter->last, "perf_sampler_stacks_total{result='truncated'}"),
                   weight_of(text, ANY_TRUNCATED) / 1e9 / FAST_PERIOD_SECONDS - 1, INFINITY);

    run_profiled("/b", built_file("tests/profiled_with_frame_pointers"), ARGS("big_frame=100"));
    text = folded(exporter, "cpu", "/b");
    assert_share(text, "[!\\[]*;main;profiled_act;profiled_big_frame;profiled_first",
                 "*profiled_first", 0.98);
}

static void remove_file(void *path) {
    unlink(path);
}

TEST(a_perf_map_names_compiled_code_also_when_memory_is_used_again) {
    Exporter *exporter = PROFILING(FAST_CPU);
    cgroup_create("/a");
    Process *work = probed_start(
        "/a", ARGS(profiled(), "wait", "ms=50", "jit=old;code", "wait", "jit=py::new", "wait"));
    test_defer(remove_file, (void *)TEXT("/tmp/perf-%d.map", work->pid));
    probed_step(work);
    const char *old = "*;main;profiled_act;profiled_jit;old:code;profiled_callback;*";
    const char *text = folded(exporter, "cpu", "/a");
    assert_share(text, old, "*profiled_callback;*", 1);
    double before = weight_of(text, old);
    probed_step(work);
    text = folded(exporter, "cpu", "/a");
    assert_exactly(weight_of(text, old), before);
    assert_exactly(weight_of(text, "*;main;profiled_act;profiled_jit;py::new;profiled_callback;*"),
                   weight_of(text, "*profiled_callback;*") - before);
    assert_share(text, "*py::new*", "*", 0.25);
}

#define FAULTS_BY_FUNCTION "name: faults, event: page-faults, by: [cgroup, function]"

TEST(a_target_outside_the_selected_cgroups_has_its_functions_too) {
    // With a slot for every function that faults, none of their weight goes to __other__.
    const char *config = "events: [page-faults]\n"
                         "samplers: [{" FAULTS_BY_FUNCTION ", process: p}]\n"
                         "collectors:\n"
                         "  cgroup: {include: [/b], engine: events, warm_up: 0s}\n"
                         "  profile: {" ROOMY ", stack_size: 1KiB, max_functions: 500}\n"
                         "  process: {targets: [{name: p, comm: profiled}]}\n";
    Exporter *exporter = EXPORTER(.config = config);
    scrape(exporter);
    run_profiled("/a", profiled(), ARGS("touch_first=200"));
    const char *series = "perf_sampled_faults_total{function='profiled_first'}";
    WAIT_UNTIL(metric(scrape(exporter), "%s", series) >= 200); // a scrape waits only so long
    assert_between(metric(exporter->last, "%s", series), 200, 210);
}

TEST(the_functions_of_a_removed_cgroup_make_room_for_those_of_a_live_one) {
    Exporter *exporter =
        EXPORTER(.config = profile_config("{" FAULTS_BY_FUNCTION ", max_series: 2}",
                                          ROOMY ", stack_size: 1KiB, max_functions: 1"));
    Process *work = run_profiled("/a", profiled(), ARGS("touch_first=200"));
    WAIT_UNTIL(series_count(scrape(exporter), "perf_sampled_faults_total{cgroup='/a'}") == 2);
    probed_finish(work);
    cgroup_remove("/a");
    scrape(exporter);
    run_profiled("/b", profiled(), ARGS("touch_first=200"));
    WAIT_UNTIL(series_count(scrape(exporter), "perf_sampled_faults_total{cgroup='/b'}") == 2);
    assert_int_equal(series_count(exporter->last, "perf_sampled_faults_total{cgroup='/a'}"), 0);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(a_target_outside_the_selected_cgroups_has_its_functions_too),
        CASE(the_functions_of_a_removed_cgroup_make_room_for_those_of_a_live_one),
        CASE(cpu_time_goes_to_the_function_that_spent_it),
        CASE(a_load_with_the_samplers_own_period_has_its_true_shares),
        CASE(page_faults_split_three_to_one_and_sum_to_the_counter),
#if HAVE_BPF
        kernel_can_sweep()
            ? (struct CMUnitTest)CASE(blocked_time_goes_to_the_function_that_hangs_in_every_window)
            : (struct CMUnitTest)CASE(without_sweeps_blocked_time_goes_to_the_function_that_waited),
#endif
        CASE(stacks_pass_through_the_vdso_signals_vfork_and_the_loader),
        CASE(a_frame_beyond_the_copy_is_truncated_and_counted),
        CASE(a_perf_map_names_compiled_code_also_when_memory_is_used_again));
}
