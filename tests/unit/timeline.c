// The pages' history and its rates, over more time and more cgroups than a test can wait for.
#include "exporter/pages/usage.h"
#include "support/test.h"

enum { START_SECONDS = 1000, MANY = 20000 };

static const FamilySpec cpu_spec = {"perf_cgroup_cpu_clock_seconds", METRIC_COUNTER, .help = ""};
static Store store;
static Family *cpu;
static Workloads workloads;
static Timeline timeline;
static double now_seconds;  // on both clocks
static double step_seconds; // by which the calendar's has been set since

static uint64_t now_ns(void) {
    return (uint64_t)(now_seconds * 1e9);
}

static void keep(UNUSED Subject *subject) {
}

static void close_all(UNUSED void *data) {
    timeline_close(&timeline);
    store_undeclare(&store, cpu);
    store_free(&store);
}

static void open_all(void) {
    now_seconds = START_SECONDS;
    step_seconds = 0;
    store_init(&store);
    REQUIRE((cpu = store_declare(&store, &cpu_spec)));
    store_export(cpu, &cpu_spec, 1);
    workloads = (Workloads){.store = &store};
    for (WorkloadState state = 0; state < WORKLOAD_STATES; state++)
        TAILQ_INIT(&workloads.lists[state]);
    timeline_open(&timeline, now_ns(), (CpuTimes){0});
    test_defer(close_all, NULL);
}

// A new workload's series.
static Series *add_workload(void) {
    Workload *workload = arena_alloc(&test_arena, sizeof *workload);
    REQUIRE(workload);
    workload->subject.on_empty = keep;
    TAILQ_INSERT_TAIL(&workloads.lists[WORKLOAD_LIVE], workload, link);
    Series *series = store_hold(&store, cpu, &workload->subject, NO_LABELS, now_seconds);
    REQUIRE(series);
    return series;
}

static void record(void) {
    timeline_record(&timeline, &workloads, now_ns(), (CpuTimes){0});
}

// Lets that many intervals of 15 s pass, in which the series grows at that rate.
static void run(Series *series, double cpus, int intervals) {
    for (int i = 0; i < intervals; i++) {
        now_seconds += 15;
        series_add(series, 15 * cpus, 1);
        record();
    }
}

static double cpus_over(const Series *series, Span span) {
    Moment moment = {&timeline, families_find(&store), now_ns(),
                     .unix_seconds = now_seconds + step_seconds};
    return usage_of(&moment, (const Workload *)series->key.subject, span).rates[KIND_CPU];
}

static double last_minute(const Series *series) {
    return cpus_over(series, timeline_latest(&timeline, MINUTE_NS, now_ns()));
}

TEST(a_minute_forgets_what_came_before_and_includes_this_moment) {
    open_all();
    Series *series = add_workload();
    run(series, 4, 10);
    run(series, 1, 2);
    assert_near(last_minute(series), 2.5, 0.01);
    run(series, 1, 2);
    assert_near(last_minute(series), 1, 0.01);
    now_seconds += 5;
    series_add(series, 70, 1);
    assert_near(last_minute(series), (60 + 70) / 65.0, 0.01);
    now_seconds += 5;
    assert_near(last_minute(series), (45 + 70) / 55.0, 0.01);
}

TEST(it_keeps_15_minutes_and_nothing_for_the_idle) {
    open_all();
    Series *idle = add_workload();
    Series *series = add_workload();
    run(series, 3, 100);
    run(series, 2, 1);
    run(series, 1, 59);
    assert_int_equal(timeline.open, 60);
    assert_int_equal(timeline.bytes, 60 * sizeof(Growth));
    assert_near(cpus_over(series, (Span){0, 0}), 2, 0.01);
    assert_exactly(last_minute(idle), 0);
}

TEST(a_young_workload_is_measured_over_its_life) {
    open_all();
    run(add_workload(), 1, 8);
    now_seconds += 5;
    Series *series = add_workload();
    now_seconds += 10;
    series_add(series, 20, 1);
    record();
    assert_near(last_minute(series), 2, 0.01);
    assert_near(cpus_over(series, (Span){8, 8}), 2, 0.01);
    assert_absent(cpus_over(series, (Span){7, 7}));
}

TEST(setting_the_clock_back_changes_no_rate) {
    open_all();
    Series *series = add_workload();
    run(series, 2, 5);
    step_seconds = -50;
    assert_near(last_minute(series), 2, 0.01);
    step_seconds = -3600;
    assert_near(last_minute(series), 2, 0.01);
}

TEST(what_was_withheld_or_turned_off_is_absent) {
    open_all();
    Series *series = add_workload();
    run(series, 1, 1);
    series->is_withheld = true;
    run(series, 0, 1);
    series->is_withheld = false;
    run(series, 1, 3);
    assert_absent(last_minute(series));
    run(series, 1, 1);
    assert_near(last_minute(series), 1, 0.01);

    cpu->collector = 0;
    run(series, 9, 1);
    run(series, 0, 1);
    assert_absent(last_minute(series));
    store_export(cpu, &cpu_spec, 1);
    run(series, 2, 1);
    assert_near(last_minute(series), 2, 0.01);
    assert_absent(cpus_over(series, (Span){7, 7}));
}

TEST(past_its_budget_the_oldest_intervals_go) {
    open_all();
    static Series *all[MANY];
    for (size_t i = 0; i < MANY; i++)
        all[i] = add_workload();
    for (int interval = 0; interval < 30; interval++) {
        for (size_t i = 1; i < MANY; i++)
            series_add(all[i], 15.0 * (double)i, 1);
        run(all[0], 1, 1);
        assert_between(timeline.bytes, 1, 4 << 20);
    }
    assert_int_equal(timeline.open, (4 << 20) / (MANY * 8));
    assert_near(last_minute(all[12345]), 12345, 0.01);
}

TEST(no_two_series_share_an_id_once_the_ids_are_used_up) {
    open_all();
    Series *old = add_workload();
    run(old, 1, 2);
    timeline.last_id = (uint32_t)INT32_MAX + 1;
    Series *young = add_workload();
    run(young, 3, 2);
    assert_int_equal(timeline.last_id, 1);
    assert_near(last_minute(young), 3, 0.01);
    assert_exactly(last_minute(old), 0);
}

int main(void) {
    return RUN_CASES(CASE(a_minute_forgets_what_came_before_and_includes_this_moment),
                     CASE(it_keeps_15_minutes_and_nothing_for_the_idle),
                     CASE(a_young_workload_is_measured_over_its_life),
                     CASE(setting_the_clock_back_changes_no_rate),
                     CASE(what_was_withheld_or_turned_off_is_absent),
                     CASE(past_its_budget_the_oldest_intervals_go),
                     CASE(no_two_series_share_an_id_once_the_ids_are_used_up));
}
