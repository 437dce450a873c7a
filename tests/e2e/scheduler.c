// Run-queue waits and preemptions, against loads whose waits are known.
#include <errno.h>
#include <sched.h>
#include <signal.h>

#include "support/judges.h"
#include "support/prometheus.h"
#include "support/scheduling.h"

static double waits(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_runqueue_wait_seconds_count{cgroup='%s'}", cgroup);
}

static double preempted(const Exposition *exposition, const char *cgroup, const char *by) {
    return metric(exposition, "perf_cgroup_preemptions_total{cgroup='%s',by='%s'}", cgroup, by);
}

static double caused(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_preemptions_caused_total{cgroup='%s'}", cgroup);
}

// For a workload that ends with `stop`, so that /proc still has it.
static Process *burn_and_stay(const char *cgroup, const char *milliseconds) {
    const char *gate = TEXT("%s/go", scratch_directory());
    Process *work = work_urgently(cgroup, ARGS("await", gate, "burn", milliseconds, "stop"));
    WAIT_UNTIL(strstr(process_out(work), "started"));
    return work;
}

static double schedstat_waited(const Process *work) {
    return strtod(strchr(read_text(TEXT("/proc/%d/schedstat", work->pid)), ' '), NULL) / 1e9;
}

TEST(two_busy_cgroups_wait_for_each_other) {
    cgroups_create("/c", 2);
    Process *works[2] = {burn_and_stay("/c0", "1000"), burn_and_stay("/c1", "1000")};
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    const Exposition *before = scrape(exporter);
    double kernels[2] = {schedstat_waited(works[0]), schedstat_waited(works[1])};
    uint64_t start_ns = monotonic_ns();
    scratch_file("go", "");
    wait_until_stopped(works[0]);
    wait_until_stopped(works[1]);
    double seconds = ns_to_seconds(monotonic_ns() - start_ns);
    const Exposition *after = scrape(exporter);
    for (int i = 0; i < 2; i++) {
        const char *cgroup = TEXT("/c%d", i);
        double wait = waited(after, cgroup) - waited(before, cgroup);
        kernels[i] = schedstat_waited(works[i]) - kernels[i];
        print_message("waited %.4f s of %.4f; schedstat has %.4f\n", wait, seconds, kernels[i]);
        // Each waits while the other burns its second, and for whatever else the machine runs.
        assert_between(wait, 0.8, seconds - 0.95);
        assert_near(wait, kernels[i], 5);
        assert_between(preempted(after, cgroup, "workload"), 30, INFINITY);
        assert_exactly(preempted(after, cgroup, "self"), 0);
        assert_between(caused(after, cgroup), 30, INFINITY);
    }
    assert_exactly(metric(after, "perf_cgroup_runqueue_throttled_seconds_total"), 0);
}

// On a quiet machine that is next to nothing.
TEST(one_alone_waits_as_long_as_schedstat_says) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Process *work =
        work_urgently("/a", ARGS("stop", "sleeps", "100", "1000", "burn", "300", "stop"));
    wait_until_stopped(work);
    const Exposition *before = scrape(exporter);
    double kernels = schedstat_waited(work);
    kill(work->pid, SIGCONT);
    wait_until_stopped(work);
    kernels = schedstat_waited(work) - kernels;
    const Exposition *after = scrape(exporter);
    assert_between(waited(after, "/a") - waited(before, "/a"), fmax(0.95 * kernels - 0.01, 1e-9),
                   1.05 * kernels + 0.01);
    assert_between(waits(after, "/a"), 90, INFINITY);
    // No more waits can be longer than a millisecond than there are milliseconds in their sum.
    assert_between(metric(after, "perf_cgroup_runqueue_wait_seconds_bucket{le='0.001'}"),
                   waits(after, "/a") - waited(after, "/a") / 0.001, waits(after, "/a"));
    assert_string_equal(event_state(exporter->last, "scheduler", "runqueue_wait_seconds"),
                        "counting");
}

static double schedstat_ran(const Process *work) {
    return strtod(read_text(TEXT("/proc/%d/schedstat", work->pid)), NULL) / 1e9;
}

// Beside the hog, the victim gets a few milliseconds in some seconds.
TEST(a_wait_counts_as_it_passes_and_only_once) {
    cgroup_create("/hog");
    cgroup_create("/victim");
    Exporter *early = EXPORTER(.config = SCHEDULER_CONFIG);
    Process *victim = work_start("/victim", online_cpus() - 1, ARGS("stop", "burn", "1000000"));
    wait_until_stopped(victim);
    double kernels = schedstat_waited(victim);
    double ours = waited(scrape(early), "/victim");
    REQUIRE(sched_setscheduler(victim->pid, SCHED_IDLE, &(struct sched_param){0}) == 0);
    Process *hog = work_start("/hog", online_cpus() - 1, ARGS("burn", "1000000"));
    WAIT_UNTIL(strstr(process_out(hog), "started"));
    kill(victim->pid, SIGCONT);

    Exporter *exporters[] = {early, EXPORTER(.config = SCHEDULER_CONFIG)};
    const char *blame = "perf_cgroup_runqueue_delay_seconds_total{cgroup='/victim',culprit='/hog'}";
    for (size_t i = 0; i < ARRAY_SIZE(exporters); i++) {
        WAIT_UNTIL(metric(scrape(exporters[i]), "%s", blame) > 0);
        uint64_t outer_ns = monotonic_ns();
        double ran = schedstat_ran(victim);
        const Exposition *before = scrape(exporters[i]);
        uint64_t inner_ns = monotonic_ns();
        double hogged = schedstat_ran(hog);
        WAIT_UNTIL(schedstat_ran(hog) > hogged + 0.15);
        hogged = schedstat_ran(hog) - hogged;
        inner_ns = monotonic_ns() - inner_ns;
        const Exposition *after = scrape(exporters[i]);
        ran = schedstat_ran(victim) - ran;
        outer_ns = monotonic_ns() - outer_ns;
        // Either scrape may leave up to 10 ms for later.
        assert_between(waited(after, "/victim") - waited(before, "/victim"),
                       ns_to_seconds(inner_ns) - ran - 0.02, ns_to_seconds(outer_ns) + 0.01);
        assert_between(metric(after, "%s", blame) - metric(before, "%s", blame), hogged - 0.03,
                       ns_to_seconds(outer_ns) + 0.01);
    }
    process_stop(hog, SIGKILL);
    REQUIRE(sched_setscheduler(victim->pid, SCHED_OTHER, &(struct sched_param){0}) == 0);
    kill(victim->pid, SIGSTOP);
    wait_until_stopped(victim);
    assert_near(waited(scrape(early), "/victim") - ours, schedstat_waited(victim) - kernels, 5);
}

// To their parent, siblings are the same workload.
TEST(rivals_within_a_cgroup_show_as_self) {
    cgroup_create("/threads");
    cgroups_create("/parent/c", 2);
    Exporter *exporter = EXPORTER(
            .config =
                "collectors: {scheduler: {enabled: true}, cgroup: {include: [/*, /parent/*]}}");
    work_finish(work_urgently("/threads", ARGS("twins", "500")));
    Process *other = work_urgently("/parent/c0", ARGS("burn", "500"));
    work_finish(work_urgently("/parent/c1", ARGS("burn", "500")));
    work_finish(other);
    const Exposition *after = scrape(exporter);
    assert_between(preempted(after, "/threads", "self"), 30, INFINITY);
    assert_between(preempted(after, "/parent", "self"), 30, INFINITY);
    assert_exactly(preempted(after, "/parent/c0", "self"), 0);
    assert_exactly(caused(after, "/parent/c0") + caused(after, "/parent/c1") -
                       caused(after, "/parent"),
                   preempted(after, "/parent", "self"));
    assert_near(waited(after, "/parent"), waited(after, "/parent/c0") + waited(after, "/parent/c1"),
                1e-6);
}

// The kernel thread that frees a removed cgroup runs on the CPU that removed it.
TEST(kernel_threads_show_as_system) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    WORK("/a", 0, "visit", cgroup_directory("/a"), "100", "100", "burn", "300");
    assert_between(preempted(scrape(exporter), "/a", "system"), 1, INFINITY);
}

// By the kernel's own account, in the cgroup that give_quota has limited.
static double kernels_throttled_seconds(void) {
    const char *v1 = TEXT("/sys/fs/cgroup/cpu%s/cpu.stat", sandbox_path());
    bool is_v1 = access(v1, F_OK) == 0;
    const char *stat = read_text(is_v1 ? v1 : TEXT("%s/cpu.stat", sandbox_directory()));
    const char *line = strstr(stat, is_v1 ? "throttled_time " : "throttled_usec ");
    REQUIRE(line);
    return strtod(strchr(line, ' '), NULL) / (is_v1 ? 1e9 : 1e6);
}

TEST(waiting_under_a_quota_is_no_neighbours_fault) {
    cgroup_create("/a");
    const char *limited = give_quota("/a", 20);
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Exporter *watching = EXPORTER(.config = SCHEDULER_CONFIG); // and so takes the waits in parts
    Process *work = work_urgently("/a", ARGS("join", limited, "burn", "400"));
    WAIT_UNTIL((scrape(watching), usleep(60000), strstr(process_out(work), "used ")));
    Usage usage = work_finish(work);
    const char *series = "perf_cgroup_runqueue_throttled_seconds_total";
    double throttled = metric(scrape(exporter), "%s", series);
    print_message("throttled %.4f s and waited %.4f s of %.4f\n", throttled,
                  waited(exporter->last, "/a"), usage.wall_seconds);
    assert_near(throttled, usage.wall_seconds - usage.cpu_seconds, 10);
    // On a busy machine it does wait, for another task's turn to end after each throttling.
    double unthrottled = usage.wall_seconds - usage.cpu_seconds - kernels_throttled_seconds();
    assert_between(waited(exporter->last, "/a"), 0, fmax(unthrottled, 0) + 0.2 * usage.cpu_seconds);
    assert_near(metric(scrape(watching), "%s", series), throttled, 1);
    assert_between(waited(watching->last, "/a") - waited(exporter->last, "/a"), -0.015, 0.015);
}

// The threads queue behind each other, and move between CPUs while they wait.
TEST(threads_under_a_quota_wait_only_for_each_other) {
    cgroup_create("/a");
    const char *limited = give_quota("/a", 20);
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Usage usage = WORK("/a", ANY_CPU, "join", limited, "twins", "200");
    assert_between(metric(scrape(exporter), "perf_cgroup_runqueue_throttled_seconds_total"),
                   usage.wall_seconds, 2 * usage.wall_seconds);
    assert_between(waited(exporter->last, "/a"), 0, 1.3 * usage.cpu_seconds);
}

// The ordinary task uses up the quota, at the latest during the sleep. Then one of the two threads
// waits while the other burns.
TEST(a_quota_doesnt_hold_real_time_threads) {
    cgroup_create("/ordinary");
    cgroup_create("/realtime");
    const char *limited = give_quota("/ordinary", 2);
    const char *budget = TEXT("%s/cpu.rt_runtime_us", limited);
    if (access(budget, F_OK) == 0)
        write_text(budget, "400000");
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    work_urgently("/ordinary", ARGS("join", limited, "burn", "1000000"));
    const char *throttled = "perf_cgroup_runqueue_throttled_seconds_total";
    WAIT_UNTIL(metric(scrape(exporter), "%s{cgroup='/ordinary'}", throttled) > 0);
    Usage usage = WORK(NULL, online_cpus() - 1, "realtime", "join", limited, "join",
                       cgroup_directory("/realtime"), "sleeps", "1", "20000", "twins", "100");
    assert_exactly(metric(scrape(exporter), "%s{cgroup='/realtime'}", throttled), 0);
    assert_between(waited(exporter->last, "/realtime"), 0.099, usage.wall_seconds);
}

TEST(totals_outlast_a_cgroup_and_go_on_when_it_returns) {
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    for (int life = 1; life <= 2; life++) {
        cgroup_create("/a");
        scrape(exporter);
        WORK("/a", ANY_CPU, "sleeps", "200", "100");
        cgroup_remove("/a");
        assert_between(metric(scrape(exporter), "perf_cgroup_runqueue_wait_seconds_count"),
                       180 * life, 300 * life);
    }
}

// Stopped, the exporter can't have seen the cgroup alive.
TEST(waits_count_from_the_first_instruction) {
    Exporter *exporter =
        EXPORTER(.config = "collectors: {scheduler: {enabled: true}, cgroup: {enabled: false}}");
    kill(exporter->process->pid, SIGSTOP);
    wait_until_stopped(exporter->process);
    cgroup_create("/a");
    WORK("/a", ANY_CPU, "sleeps", "200", "100");
    cgroup_remove("/a");
    kill(exporter->process->pid, SIGCONT);
    assert_between(waits(scrape(exporter), "/a"), 180, 300);
}

static size_t programs_at_a_switch(const Exporter *exporter) {
    const char *script = TEXT("cat /proc/%d/fdinfo/* 2>/dev/null; true", exporter->process->pid);
    return count_occurrences(process_output(ARGS("sh", "-c", script)), "tp_name:\tsched_switch\n");
}

// The judge is an exporter that is never reloaded.
TEST(no_wait_is_missed_in_a_reload) {
    static const char *const configs[] = {
        "{events: [minor-faults], collectors: {scheduler: {enabled: true}}}",
        "collectors: {scheduler: {enabled: true}, cgroup: {engine: events}}",
        "collectors: {scheduler: {enabled: true}, cgroup: {enabled: false, max_cgroups: 9000}}",
        "collectors: {scheduler: {enabled: true}, cgroup: {exclude: [/c1]}}"};
    cgroups_create("/c", 2);
    Exporter *judge = EXPORTER(.config = SCHEDULER_CONFIG);
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG, .flags = RELOADABLE);
    Process *work = work_start("/c0", 0, ARGS("sleeps", "1000000000", in_guest() ? "1000" : "20"));
    for (size_t i = 0; i < ARRAY_SIZE(configs); i++) {
        double before = waits(scrape(exporter), "/c0");
        WAIT_UNTIL(waits(scrape(exporter), "/c0") > before + 10);
        assert_string_equal(reload(exporter, configs[i]).body, "reloaded\n");
        assert_int_equal(programs_at_a_switch(exporter), 1);
    }
    kill(work->pid, SIGSTOP);
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/wchan", work->pid)), "signal"));
    double judged = waits(scrape(judge), "/c0");
    assert_exactly(waits(scrape(exporter), "/c0"), judged);
}

// Each of these reloads replaces the counters' program.
TEST(no_count_is_missed_as_the_scheduler_comes_and_goes) {
    cgroup_create("/a");
    Exporter *judge = EXPORTER(.config = "");
    Exporter *exporter = EXPORTER(.config = "", .flags = RELOADABLE);
    Process *work = work_start("/a", 0, ARGS("sleeps", "1000000000", in_guest() ? "1000" : "20"));
    const char *switches = "perf_cgroup_context_switches_total";
    for (int i = 0; i < 3; i++) {
        double before = metric(scrape(exporter), "%s", switches);
        WAIT_UNTIL(metric(scrape(exporter), "%s", switches) > before + 10);
        assert_string_equal(reload(exporter, i % 2 ? "" : SCHEDULER_CONFIG).body, "reloaded\n");
        assert_int_equal(programs_at_a_switch(exporter), 1);
    }
    process_stop(work, SIGKILL);
    double judged = metric(scrape(judge), "%s", switches);
    assert_exactly(metric(scrape(exporter), "%s", switches), judged);
}

TEST(without_bpf_it_says_so_and_the_rest_goes_on) {
    cgroup_create("/a");
    Launch launch = {.config = SCHEDULER_CONFIG, .wrapper = ARGS(WITH_CAPABILITIES("+perfmon"))};
    Exporter *exporter = exporter_start(launch);
    WORK("/a", ANY_CPU, "faults", "10000");
    assert_near(metric(scrape(exporter), "perf_cgroup_page_faults_total"), 10000, 1);
    assert_absent(waited(exporter->last, "/a"));
    assert_string_equal(event_state(exporter->last, "scheduler", "runqueue_wait_seconds"),
                        "denied");
    assert_exactly(metric(exporter->last,
                          "perf_event_exporter_scrape_collector_success{collector='scheduler'}"),
                   0);
    assert_contains(exporter_log(exporter), "runqueue_wait_seconds: denied: BPF is not permitted");
    launch.wrapper = ARGS(built_file("tests/deny"), "bpf", TEXT("%d", EINVAL));
    exporter = exporter_start(launch);
    assert_string_equal(event_state(scrape(exporter), "scheduler", "runqueue_wait_seconds"),
                        "unsupported");
    assert_contains(exporter_log(exporter), "CONFIG_DEBUG_INFO_BTF");
}

static double native_waits_up_to(Prometheus prometheus, double seconds, double count) {
    return round(
        count * prometheus_value(
                    prometheus,
                    TEXT("histogram_fraction(0, %g, perf_cgroup_runqueue_wait_seconds)", seconds)));
}

// A native bucket is at most the root of 2 wide.
TEST(prometheus_takes_the_native_histogram) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Prometheus prometheus =
        prometheus_start(exporter, "", ARGS("--enable-feature=native-histograms"));
    work_finish(work_urgently("/a", ARGS("twins", "500")));
    double count = metric(scrape(exporter), "perf_cgroup_runqueue_wait_seconds_count");
    WAIT_UNTIL(prometheus_value(prometheus, "histogram_count(perf_cgroup_runqueue_wait_seconds)") ==
               count);
    static const char *const bounds[] = {"0.0001", "0.001", "0.01", "0.1"};
    for (size_t i = 0; i < ARRAY_SIZE(bounds); i++) {
        double bound = strtod(bounds[i], NULL);
        assert_between(
            metric(exporter->last, "perf_cgroup_runqueue_wait_seconds_bucket{le='%s'}", bounds[i]),
            native_waits_up_to(prometheus, bound / M_SQRT2, count),
            native_waits_up_to(prometheus, bound * M_SQRT2, count));
    }
    assert_parsers_accept(exporter);
}

int main(void) {
    require_root();
    // The guest has no Prometheus.
    int failed = in_guest() ? 0 : RUN_CASES(CASE(prometheus_takes_the_native_histogram));
    return failed + RUN_CASES(CASE(two_busy_cgroups_wait_for_each_other),
                              CASE(one_alone_waits_as_long_as_schedstat_says),
                              CASE(rivals_within_a_cgroup_show_as_self),
                              CASE(kernel_threads_show_as_system),
                              CASE(waiting_under_a_quota_is_no_neighbours_fault),
                              CASE(threads_under_a_quota_wait_only_for_each_other),
                              CASE(a_quota_doesnt_hold_real_time_threads),
                              CASE(totals_outlast_a_cgroup_and_go_on_when_it_returns),
                              CASE(waits_count_from_the_first_instruction),
                              CASE(no_wait_is_missed_in_a_reload),
                              CASE(no_count_is_missed_as_the_scheduler_comes_and_goes),
                              CASE(a_wait_counts_as_it_passes_and_only_once),
                              CASE(without_bpf_it_says_so_and_the_rest_goes_on));
}
