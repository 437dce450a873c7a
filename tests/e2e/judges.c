// perf, Prometheus and the reference parsers agree with the exporter.
#include "support/judges.h"
#include "support/cgroup_exporter.h"
#include "support/prometheus.h"

TEST(perf_stat_agrees) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = cgroup_config(""));
    const Process *perf = process_run(
        ARGS("perf", "stat", "-a", "-x,", "-e", "page-faults,context-switches,cpu-clock", "-G",
             TEXT("%s/a", sandbox_path() + 1), built_file("tests/workload"), cgroup_directory("/a"),
             "-1", "faults", "50000", "sleeps", "1000", "50", "burn", "1000"));
    const char *csv = process_err(perf);
    const Exposition *after = scrape(exporter);
    assert_near(faults_of(after, "/a"), perf_stat_count(csv, "page-faults"), 1);
    assert_near(metric(after, "perf_cgroup_context_switches_total{cgroup='/a'}"),
                perf_stat_count(csv, "context-switches"), 1);
    assert_near(seconds_of(after, "/a"), perf_stat_count(csv, "cpu-clock") / 1000, 1);
}

TEST(any_bytes_in_a_name_parse_and_stay_distinct) {
    static const char *const names[] = {"/\xff",     "/\xfe",      "/\uFFFDff",
                                        "/\\xff",    "/q\"uo\\te", "/a b,c=d}{#",
                                        "/\t\r\x01", "/caf\u00e9", "/\xed\xa0\x80"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        cgroup_create(names[i]);
    Exporter *exporter = EXPORTER(.config = "raw: true");
    assert_int_equal(cgroup_count(scrape(exporter)), ARRAY_SIZE(names));
    assert_exactly(faults_of(exporter->last, "/caf\u00e9"), 0);
    assert_parsers_accept(exporter);
}

TEST(prometheus_computes_the_rate) {
    cgroup_create("/a");
    cgroup_create("/\xff\"");
    Exporter *exporter = EXPORTER(.config = cgroup_config(""));
    Prometheus prometheus = prometheus_start(exporter, "", NULL);
    work_start("/a", ANY_CPU, ARGS("pace", "2000"));
    WAIT_UNTIL(prometheus_value(prometheus, "count_over_time(up[1m])") >= 6);
    assert_exactly(prometheus_value(prometheus, "min_over_time(up[1m])"), 1);
    assert_near(
        prometheus_value(prometheus, "rate(perf_cgroup_page_faults_total{cgroup='/a'}[5s])"), 2000,
        5);
}

int main(void) {
    require_tracefs(); // or perf would mount it for the whole machine
    return RUN_CASES(CASE(perf_stat_agrees), CASE(any_bytes_in_a_name_parse_and_stay_distinct),
                     CASE(prometheus_computes_the_rate));
}
