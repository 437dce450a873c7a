// Samplers, on the real kernel.
#include "support/sampling.h"

#include <signal.h>

#include "support/calls.h"
#include "support/judges.h"
#include "support/prometheus.h"

#define GETPPID "event: 'syscalls:sys_enter_getppid'"
#define WRITES "event: 'syscalls:sys_enter_write', filter: 'fd > 2', weight: count, unit: bytes"

TEST(cpu_time_goes_to_the_task_and_not_to_its_waker) {
    if (online_cpus() < 2)
        skip_because("it takes two CPUs");
    cgroups_create("/c", 3);
    Exporter *exporter = SAMPLING("{name: runtime, event: 'sched:sched_stat_runtime'},"
                                  "{name: clock, event: cpu-clock, frequency: 3989},"
                                  "{name: faults, event: page-faults, period: 20}");
    double stolen = stolen_seconds();
    Process *works[] = {work_start("/c0", 0, ARGS("burn", "1000")),
                        work_start("/c1", 0, ARGS("burn", "2000")),
                        work_start("/c2", 1, ARGS("faults", "50000", "wake", "3000", "0"))};
    Usage usage[] = {work_finish(works[0]), work_finish(works[1]), work_finish(works[2])};
    stolen = stolen_seconds() - stolen;
    const Exposition *after = scrape(exporter);
    for (int i = 0; i < 2; i++) {
        double truth = usage[i].cpu_seconds;
        assert_near(metric(after, "perf_sampled_runtime_seconds_total{cgroup='/c%d'}", i), truth,
                    2);
        assert_between(metric(after, "perf_sampled_clock_seconds_total{cgroup='/c%d'}", i),
                       0.95 * truth, 1.05 * truth + stolen);
    }
    // Its child's time comes on top, but nothing like the three seconds that it caused to be
    // accounted.
    assert_between(metric(after, "perf_sampled_runtime_seconds_total{cgroup='/c2'}"),
                   0.98 * usage[2].cpu_seconds, usage[2].cpu_seconds + 0.2);
    assert_near(metric(after, "perf_sampled_faults_total{cgroup='/c2'}"), 50000, 1);
    assert_exactly(metric(after, "perf_sampler_lost_total") +
                       metric(after, "perf_sampler_malformed_total"),
                   0);
}

TEST(samples_and_losses_add_up_to_a_burst) {
    cgroup_create("/a");
    Exporter *exporter =
        SAMPLING("{name: calls, " GETPPID ", filter: 'comm == \"burst\"'},"
                 "{name: quiet, event: 'syscalls:sys_enter_getpgrp', filter: 'comm == \"burst\"'}");
    kill(exporter->process->pid, SIGSTOP);
    WORK("/a", 0, "name", "burst", "getppid", "1000000");
    kill(exporter->process->pid, SIGCONT);
    for (int calls = 1000000; calls <= 1000010; calls += 10) {
        double samples = metric(scrape(exporter), "perf_sampler_samples_total{sampler='calls'}");
        double lost = metric(exporter->last, "perf_sampler_lost_total{sampler='calls'}");
        assert_between(lost, 1, 999999);
        assert_exactly(samples + lost, calls);
        assert_exactly(metric(exporter->last, "perf_sampled_calls_total{cgroup='/a'}"), samples);
        assert_exactly(metric(exporter->last, "perf_sampler_lost_total{sampler='quiet'}"), 0);
        // The next write brings the ring's own record of the loss, which must not count again.
        WORK("/a", 0, "name", "burst", "getppid", "10");
    }
}

TEST(labels_by_command_cpu_mode_and_field) {
    cgroup_create("/a/inner");
    Exporter *exporter =
        SAMPLING("{name: written, " WRITES ", by: [cgroup, comm, cpu, field_count]},"
                 "{name: faults, event: page-faults, by: [cgroup, mode]},"
                 "{name: renames, event: 'task:task_rename', by: [cgroup, field_newcomm]},"
                 "{name: moves, event: 'cgroup:cgroup_attach_task', by: [field_dst_path]}");
    // All is over before the exporter looks, so the names must come from the kernel's records.
    kill(exporter->process->pid, SIGSTOP);
    WORK("/a/inner", 0, "name", "one", "writes", "30", "100", "name", "tw\xffo", "writes", "20",
         "7", "faults", "5000");
    kill(exporter->process->pid, SIGCONT);
    const Exposition *after = scrape(exporter);
    assert_exactly(
        metric(
            after,
            "perf_sampled_written_bytes_total{cgroup='/a',comm='one',cpu='0',field_count='100'}"),
        3000);
    assert_exactly(
        metric(after, "perf_sampled_written_bytes_total{comm='tw\uFFFDffo',field_count='7'}"), 140);
    assert_near(metric(after, "perf_sampled_faults_total{mode='user'}"), 5000, 1);
    assert_exactly(metric(after, "perf_sampled_renames_total{field_newcomm='one'}"), 1);
    assert_exactly(
        metric(after, "perf_sampled_moves_total{field_dst_path='%s/a/inner'}", sandbox_path()), 1);
}

TEST(a_cgroup_that_is_gone_before_the_drain_gets_its_samples) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = sampler_config("{name: calls, " GETPPID "}", "include: [/*, /a/*]"));
    size_t descriptors = exporter_descriptors(exporter);
    kill(exporter->process->pid, SIGSTOP);
    cgroups_create("/a/brief", 100);
    WORK("/a/brief7", ANY_CPU, "getppid", "500");
    cgroups_remove("/a/brief", 100);
    kill(exporter->process->pid, SIGCONT);
    assert_exactly(metric(scrape(exporter), "perf_sampled_calls_total{cgroup='/a/brief7'}"), 500);
    assert_exactly(metric(exporter->last, "perf_sampled_calls_total{cgroup='/a'}"), 500);
    assert_int_equal(exporter_descriptors(exporter), descriptors);
}

TEST(max_series_conserves_the_total_and_idle_series_expire) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = sampler_config("{name: written, " WRITES
                                          ", by: [cgroup, field_count], max_series: 2}",
                                          "linger: 0s"));
    WORK("/a", 0, "writes", "10", "1", "writes", "10", "2", "writes", "10", "3", "writes", "10",
         "4");
    assert_int_equal(series_count(scrape(exporter), "perf_sampled_written_bytes_total"), 3);
    assert_exactly(metric(exporter->last, "perf_sampled_written_bytes_total"), 100);
    assert_exactly(
        metric(exporter->last,
               "perf_sampled_written_bytes_total{cgroup='__other__',field_count='__other__'}"),
        70);
    assert_exactly(metric(exporter->last, "perf_event_exporter_limit_reached{limit='series'}"), 1);
    assert_int_equal(series_count(scrape(exporter), "perf_sampled_written_bytes_total"), 1);
    WORK("/a", 0, "writes", "10", "5");
    assert_exactly(metric(scrape(exporter), "perf_sampled_written_bytes_total{field_count='5'}"),
                   50);
}

TEST(classic_buckets_with_exemplars) {
    cgroup_create("/a");
    Exporter *exporter = SAMPLING(
        "{name: size, " WRITES ", histogram: true, buckets: [0, 100, 1e6]},"
        "{name: units, event: 'sched:sched_stat_runtime', histogram: true, buckets: [500000ns, "
        "2ms]},"
        "{name: fraction, event: 'sched:sched_stat_runtime', histogram: true, buckets: [0.0005, "
        "2]}");
    Process *work = work_start(
        "/a", 0,
        ARGS("name", "q\"uote", "writes", "3", "0", "writes", "20", "100", "writes", "10", "101"));
    pid_t pid = work->pid;
    work_finish(work);
    const Exposition *after = scrape(exporter);
    assert_exactly(metric(after, "perf_sampled_size_bytes_bucket{le='0.0'}"), 3);
    assert_exactly(metric(after, "perf_sampled_size_bytes_bucket{le='100.0'}"), 23);
    assert_exactly(metric(after, "perf_sampled_size_bytes_bucket{le='1e+06'}"), 33);
    assert_exactly(metric(after, "perf_sampled_size_bytes_count"), 33);
    assert_exactly(metric(after, "perf_sampled_size_bytes_sum"), 3010);
    assert_int_equal(series_count(after, "perf_sampled_units_seconds_bucket{le='0.0005'}"), 1);
    assert_int_equal(series_count(after, "perf_sampled_fraction_seconds_bucket{le='2.0'}"), 1);
    assert_contains(
        http_get(TEXT("%s/metrics", exporter->url), ARGS("Accept: application/openmetrics-text"))
            .body,
        TEXT("le=\"100.0\"} 23 # {pid=\"%d\",comm=\"q\\\"uote\"} 100 1", pid));
    assert_parsers_accept(exporter);
}

TEST(prometheus_takes_quantiles_of_the_native_histogram) {
    cgroup_create("/a");
    Exporter *exporter =
        SAMPLING("{name: size, " WRITES ", histogram: true}, {name: calls, " GETPPID "}");
    Prometheus prometheus =
        prometheus_start(exporter, "", ARGS("--enable-feature=native-histograms"));
    WORK("/a", 0, "getppid", "77", "writes", "100", "0", "writes", "600", "1000", "writes", "100",
         "1100", "writes", "200", "50000");
    WAIT_UNTIL(prometheus_value(prometheus,
                                "histogram_count(perf_sampled_size_bytes{cgroup='/a'})") == 1000);
    assert_exactly(prometheus_value(prometheus, "histogram_sum(perf_sampled_size_bytes)"),
                   10710000);
    // A bucket is 9% wide.
    assert_near(prometheus_value(prometheus, "histogram_quantile(0.4, perf_sampled_size_bytes)"),
                1000, 9);
    assert_between(
        prometheus_value(prometheus, "histogram_quantile(0.75, perf_sampled_size_bytes)"), 1024,
        1117);
    assert_near(prometheus_value(prometheus, "histogram_quantile(0.9, perf_sampled_size_bytes)"),
                50000, 9);
    assert_exactly(prometheus_value(prometheus, "perf_sampled_calls_total{cgroup='/a'}"), 77);
    assert_exactly(prometheus_value(prometheus, "perf_event_exporter_build_info"), 1);
}

TEST(one_sampler_that_cant_run_spares_the_others) {
    cgroup_create("/a");
    Exporter *exporter = SAMPLING(
        "{name: a, event: 'sched:sched_switch', by: [field_nosuch]},"
        "{name: b, event: 'nosuch:event'}, {name: c, event: cpu-clock, frequency: 1000000},"
        "{name: calls, " GETPPID "}");
    WORK("/a", 0, "getppid", "500");
    assert_exactly(metric(scrape(exporter), "perf_sampled_calls_total"), 500);
    assert_int_equal(series_count(exporter->last, "perf_sampler_samples_total"), 1);
    assert_contains(exporter_log(exporter),
                    "no number or text field 'nosuch'; it has: prev_comm, prev_pid");
    assert_contains(exporter_log(exporter), "above kernel.perf_event_max_sample_rate");
}

// The allowance is the user's, so no other test may have that user. And the event is one with
// which no neighbour can fill so small a ring.
TEST(a_small_lock_limit_means_smaller_rings) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = TEXT("samplers: [{%s}]", calls_named("calls")),
                 .wrapper = ARGS("prlimit", "--memlock=0", "setpriv",
                                 TEXT("--reuid=%d", 50000 + getpid() % 10000),
                                 "--inh-caps=+perfmon,+sys_admin,+dac_read_search",
                                 "--ambient-caps=+perfmon,+sys_admin,+dac_read_search"));
    assert_contains(exporter_log(exporter), "sampling with rings of 256 KiB instead of");
    // Together they go round the ring several times.
    for (int calls = 2000; calls <= 20000; calls += 2000) {
        make_calls("/a", 0, 2000);
        assert_exactly(metric(scrape(exporter), "perf_sampled_calls_total"), calls);
    }
}

TEST(the_example_samplers_run) {
    static const char *const examples[] = {"who-burns-cpu", "block-io-sizes"};
    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        Exporter *exporter =
            EXPORTER(.config = read_text(source_file(TEXT("config/examples/%s.yml", examples[i]))));
        assert_exactly(
            metric(scrape(exporter), "perf_event_status{collector='sampler',state='counting'}"), 1);
    }
}

int main(void) {
    require_tracefs();
    return RUN_CASES(CASE(cpu_time_goes_to_the_task_and_not_to_its_waker),
                     CASE(samples_and_losses_add_up_to_a_burst),
                     CASE(labels_by_command_cpu_mode_and_field),
                     CASE(a_cgroup_that_is_gone_before_the_drain_gets_its_samples),
                     CASE(max_series_conserves_the_total_and_idle_series_expire),
                     CASE(classic_buckets_with_exemplars),
                     CASE(prometheus_takes_quantiles_of_the_native_histogram),
                     CASE(one_sampler_that_cant_run_spares_the_others),
                     CASE(a_small_lock_limit_means_smaller_rings), CASE(the_example_samplers_run));
}
