// Limits on series and memory: they hold over all collectors, and what is dead gives way to what
// lives.
#include "support/calls.h"
#include "support/sampling.h"
#include "support/scheduling.h"

static size_t cgroup_lines(const Exposition *exposition, const char *prefix) {
    return count_occurrences(exposition->text, TEXT("cgroup=\"%s", prefix));
}

static const char *scheduler_config(bool counts_events, int max_series) {
    return TEXT("{presets: [software], collectors: {scheduler: {enabled: true, blocked: false, "
                "max_culprits: 0}, cgroup: {enabled: %s, max_series: %d}}}",
                counts_events ? "true" : "false", max_series);
}

static void assert_whole_cgroups_fill_the_limit(bool counts_events) {
    cgroup_create("/first");
    Exporter *exporter = EXPORTER(.config = scheduler_config(counts_events, 120));
    size_t each = cgroup_lines(scrape(exporter), "/");
    REQUIRE(each > 0);
    cgroups_create("/c", 300);
    const Exposition *after = scrape(exporter);
    assert_between(cgroup_lines(after, "/"), 60, 120);
    size_t admitted = series_count(after, "perf_cgroup_runqueue_wait_seconds_count");
    assert_int_equal(cgroup_lines(after, "/"), admitted * each);
    assert_int_equal(cgroup_lines(after, "/first"), each);
    assert_exactly(metric(after, "perf_event_exporter_limit_reached{limit='series'}"), 1);
    assert_contains(exporter_log(exporter), "max_series");
}

TEST(max_series_covers_counters_and_the_scheduler_together) {
    assert_whole_cgroups_fill_the_limit(true);
}

TEST(max_series_covers_the_scheduler_alone) {
    assert_whole_cgroups_fill_the_limit(false);
}

// 17 series from the start, and room for 10 reasons and 5 culprits.
TEST(a_cgroup_takes_room_for_the_series_that_it_may_get) {
    cgroups_create("/c", 4);
    Exporter *exporter = EXPORTER(.config = "collectors: {scheduler: {enabled: true}, cgroup: "
                                            "{enabled: false, max_series: 127}}");
    assert_int_equal(cgroup_lines(scrape(exporter), "/c"), 3 * 17);
}

TEST(at_max_series_a_lingering_cgroup_gives_way) {
    cgroups_create("/old", 3);
    Exporter *exporter =
        EXPORTER(.config = "{presets: [software], collectors: {cgroup: {max_series: 20}}}");
    assert_int_equal(cgroup_lines(scrape(exporter), "/old"), 18);
    cgroup_remove("/old1");
    assert_int_equal(cgroup_lines(scrape(exporter), "/old"), 18);
    cgroup_create("/new");
    assert_int_equal(cgroup_lines(scrape(exporter), "/new"), 6);
    assert_int_equal(cgroup_lines(exporter->last, "/old1"), 0);
    assert_int_equal(cgroup_lines(exporter->last, "/old"), 12);
}

TEST(past_the_cgroups_max_series_samples_go_to_other) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = sampler_config(
                                      "{name: writes, event: 'syscalls:sys_enter_write', filter: "
                                      "'fd > 2', by: [cgroup, field_count]}",
                                      "max_series: 2"));
    WORK("/a", 0, "writes", "10", "1", "writes", "20", "2", "writes", "30", "3", "writes", "40",
         "4");
    assert_int_equal(cgroup_lines(scrape(exporter), "/"), 2);
    assert_exactly(metric(exporter->last, "perf_sampled_writes_total{cgroup='/a'}"), 30);
    assert_exactly(metric(exporter->last, "perf_sampled_writes_total{cgroup='__other__'}"), 70);
}

TEST(a_samplers_series_of_ended_jobs_give_way_to_a_live_one) {
    enum { DEFAULT_MAX_SERIES = 1000 };
    cgroup_create("/jobs");
    Exporter *exporter = EXPORTER(.config = sampler_config("{name: faults, event: page-faults}",
                                                           "include: ['/jobs/*']"));
    WORK("/jobs", ANY_CPU, "visit", cgroup_directory("/jobs"), TEXT("%d", DEFAULT_MAX_SERIES), "1");
    assert_int_equal(cgroup_lines(scrape(exporter), "/jobs/child"), DEFAULT_MAX_SERIES);
    cgroup_create("/jobs/live");
    WORK("/jobs/live", ANY_CPU, "faults", "10000");
    assert_near(metric(scrape(exporter), "perf_sampled_faults_total{cgroup='/jobs/live'}"), 10000,
                1);
    assert_between(cgroup_lines(exporter->last, "/"), 1, DEFAULT_MAX_SERIES);
}

// No table of fixed size may hold the levels, or those who follow the cgroups.
TEST(every_collector_counts_for_each_of_ten_nested_cgroups) {
    const char *samplers = "";
    for (int i = 0; i < 6; i++)
        samplers = TEXT("%s{%s},", samplers, calls_named(TEXT("s%d", i)));
    const char *deepest = "/0/1/2/3/4/5/6/7/8/9";
    cgroup_create(deepest);
    Exporter *exporter =
        EXPORTER(.config = TEXT("{presets: [], events: [{%s}], samplers: [%s], collectors: "
                                "{scheduler: {enabled: true}, cgroup: {include: ['/**']}}}",
                                calls_named("calls"), samplers));
    make_calls(deepest, ANY_CPU, 500);
    const Exposition *after = scrape(exporter);
    for (int level = 1; level <= 10; level++) {
        const char *cgroup = TEXT("{cgroup='%.*s'}", 2 * level, deepest);
        assert_exactly(metric(after, "perf_cgroup_calls_total%s", cgroup), 500);
        assert_int_equal(
            series_count(after, TEXT("perf_cgroup_preemptions_caused_total%s", cgroup)), 1);
        for (int i = 0; i < 6; i++)
            assert_exactly(metric(after, "perf_sampled_s%d_total%s", i, cgroup), 500);
    }
}

TEST(short_tasks_leave_memory_flat) {
    cgroup_create("/a");
    int count = in_guest() ? 2000 : 100000;
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    scrape(exporter);
    double resident = metric(scrape(exporter), "process_resident_memory_bytes");
    double in_kernel = exporter_bpf_bytes(exporter);
    WORK("/a", 0, "spawn", TEXT("%d", count));
    assert_between(metric(scrape(exporter), "perf_cgroup_runqueue_wait_seconds_count"), count,
                   4 * count);
    assert_memory_is_flat(exporter, resident);
    // The machine's other tasks come and go too. A task that stayed would take over 128 bytes.
    WAIT_UNTIL(exporter_bpf_bytes(exporter) < in_kernel + 10.0 * count);
    assert_between(in_kernel, 1, INFINITY);
}

TEST(the_log_says_once_when_cgroups_are_too_many_to_watch_for_containers) {
    cgroups_create("/job", 1030);
    Exporter *exporter = EXPORTER(.config = "presets: [software]");
    scrape(exporter);
    assert_int_equal(count_occurrences(exporter_log(exporter), "might get containers"), 1);
}

int main(void) {
    require_tracefs();
    return RUN_CASES(CASE(the_log_says_once_when_cgroups_are_too_many_to_watch_for_containers),
                     CASE(max_series_covers_counters_and_the_scheduler_together),
                     CASE(max_series_covers_the_scheduler_alone),
                     CASE(a_cgroup_takes_room_for_the_series_that_it_may_get),
                     CASE(at_max_series_a_lingering_cgroup_gives_way),
                     CASE(past_the_cgroups_max_series_samples_go_to_other),
                     CASE(a_samplers_series_of_ended_jobs_give_way_to_a_live_one),
                     CASE(every_collector_counts_for_each_of_ten_nested_cgroups),
                     CASE(short_tasks_leave_memory_flat));
}
