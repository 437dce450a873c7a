// Picking collectors: for good with flags, and for one scrape with collect[].
#include <sys/inotify.h>

#include "base/file.h"
#include "support/exporter.h"

static const char *const names[] = {"cgroup", "cpu", "uncore", "process", "scheduler", "sampler"};

// The samplers have no `enabled`, so they are on in either case.
static const char *config_with_all(const char *enabled) {
    return TEXT("{presets: [software], samplers: [{name: f, event: major-faults}], collectors: {"
                "cgroup: {enabled: %s}, cpu: {enabled: %s}, uncore: {enabled: %s}, scheduler: "
                "{enabled: %s}, process: {enabled: %s, targets: [{name: t, pid: %d}]}}}",
                enabled, enabled, enabled, enabled, enabled, getpid());
}

static const char *running_collectors(const Exposition *exposition) {
    const char *list = "";
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (!isnan(metric(exposition,
                          "perf_event_exporter_scrape_collector_success{collector='%s'}",
                          names[i])))
            list = TEXT("%s%s ", list, names[i]);
    return list;
}

static const char *collectors_under(const char *enabled, const char *flag) {
    return running_collectors(exposition_parse(process_output(exporter_command((Launch){
        .config = config_with_all(enabled), .flags = ARGS("once", "--duration=0", flag)}))));
}

TEST(a_flag_turns_one_collector_on_or_off_whatever_the_file_says) {
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *others = "";
        for (size_t other = 0; other < ARRAY_SIZE(names); other++)
            if (other != i)
                others = TEXT("%s%s ", others, names[other]);
        assert_string_equal(collectors_under("true", TEXT("--no-collector.%s", names[i])), others);
        assert_string_equal(collectors_under("false", TEXT("--collector.%s", names[i])),
                            text_equal(names[i], "sampler") ? "sampler "
                                                            : TEXT("%s sampler ", names[i]));
    }
}

TEST(the_flags_need_no_file_and_outlast_a_reload) {
    cgroup_create("/a");
    Arguments flags = ARGS("--collector.scheduler", "--no-collector.cpu", "--web.enable-lifecycle");
    assert_string_equal(running_collectors(scrape(EXPORTER(.flags = flags))),
                        "cgroup uncore scheduler ");
    Exporter *exporter = EXPORTER(.config = "", .flags = flags);
    assert_int_equal(
        reload(exporter, "collectors: {cpu: {enabled: true}, scheduler: {enabled: false}}").status,
        200);
    assert_string_equal(running_collectors(scrape(exporter)), "cgroup uncore scheduler ");
    assert_int_equal(series_count(exporter->last, "perf_cgroup_runqueue_wait_seconds_count"), 1);
    assert_absent(metric(exporter->last, "perf_cpu_page_faults_total"));
}

TEST(a_flag_for_an_unknown_collector_is_bad_usage) {
    const Process *process =
        process_run(exporter_command((Launch){.flags = ARGS("once", "--collector.schedular")}));
    assert_int_equal(process->status, 2);
    assert_contains(process_err(process), "--collector.scheduler");
}

static const Exposition *scrape_only(const Exporter *exporter, const char *query) {
    Reply reply = http_get(TEXT("%s/metrics?%s", exporter->url, query), NULL);
    assert_int_equal(reply.status, 200);
    return exposition_parse(reply.body);
}

// The exporter also looks by itself, about once a second, so a few of the scrapes may coincide.
enum { SCRAPES = 40, FEW = SCRAPES / 2 };

// This kernel's counts are the number of times that they were read.
TEST(a_scrape_of_one_collector_reads_no_events_of_another) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = "{presets: [], events: [page-faults], collectors: "
                                            "{cgroup: {engine: events}}}",
                                  .kernel = "type=1 config=2 step=1");
    double cpu_reads = metric(scrape(exporter), "perf_cpu_page_faults_total{cpu='0'}");
    double cgroup_reads = metric(exporter->last, "perf_cgroup_page_faults_total");
    for (int i = 0; i < SCRAPES; i++)
        assert_string_equal(running_collectors(scrape_only(exporter, "collect[]=cpu")), "cpu ");
    assert_between(metric(scrape(exporter), "perf_cpu_page_faults_total{cpu='0'}") - cpu_reads,
                   SCRAPES, SCRAPES + FEW);
    assert_between(metric(exporter->last, "perf_cgroup_page_faults_total") - cgroup_reads, 1,
                   FEW * online_cpus());
}

static int scrapes_that_open(const char *path, const Exporter *exporter, const char *query) {
    CLEANUP(close_fd) int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    REQUIRE(inotify_add_watch(watch, path, IN_OPEN) >= 0);
    int count = 0;
    for (int i = 0; i < SCRAPES; i++) {
        char events[4096];
        scrape_only(exporter, query);
        count += read(watch, events, sizeof events) > 0;
    }
    return count;
}

TEST(a_scrape_of_one_collector_searches_for_no_processes) {
    const char *path = scratch_file("pid", "not yet\n");
    Exporter *exporter =
        EXPORTER(.config =
                     TEXT("collectors: {process: {targets: [{name: t, pid_file: %s}]}}", path));
    assert_between(scrapes_that_open(path, exporter, "collect[]=process"), FEW + 1, SCRAPES);
    assert_between(scrapes_that_open(path, exporter, "collect[]=cpu"), 0, FEW);
    assert_between(scrapes_that_open(path, exporter, "exclude[]=process"), 0, FEW);
}

TEST(a_collector_that_cannot_start_is_tried_ever_less_often) {
    const char *config = "collectors: {cpu: {cpus: '1000'}}";
    uint64_t started_ns = monotonic_ns();
    Exporter *exporter =
        EXPORTER(.config = config, .flags = ARGS("--log.level=debug", "--web.enable-lifecycle"));
    WAIT_UNTIL(strstr(exporter_log(exporter), "cpu collector: trying again in 4 s"));
    assert_between(ns_to_seconds(monotonic_ns() - started_ns), 1 + 2, INFINITY);
    assert_int_equal(count_occurrences(exporter_log(exporter), "trying again in 1 s"), 1);
    assert_int_equal(count_occurrences(exporter_log(exporter), "trying again in 2 s"), 1);

    assert_int_equal(reload(exporter, config).status, 200);
    WAIT_UNTIL(count_occurrences(exporter_log(exporter), "trying again in 1 s") == 2);
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(a_flag_turns_one_collector_on_or_off_whatever_the_file_says),
                     CASE(the_flags_need_no_file_and_outlast_a_reload),
                     CASE(a_flag_for_an_unknown_collector_is_bad_usage),
                     CASE(a_scrape_of_one_collector_reads_no_events_of_another),
                     CASE(a_scrape_of_one_collector_searches_for_no_processes),
                     CASE(a_collector_that_cannot_start_is_tried_ever_less_often));
}
