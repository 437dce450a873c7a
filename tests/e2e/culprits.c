// Whom a cgroup waits for, against neighbours that hold its CPU for known times.
#include <signal.h>

#include "support/containers.h"
#include "support/judges.h"
#include "support/prometheus.h"
#include "support/scheduling.h"

#define DELAY "perf_cgroup_runqueue_delay_seconds_total"

static double delay_by(const Exposition *exposition, const char *culprit) {
    return metric(exposition, DELAY "{cgroup='/victim',by='workload',culprit='%s'}", culprit);
}

static void assert_delays_sum_to_the_waits(const Exposition *exposition, const char *cgroup) {
    assert_near(metric(exposition, DELAY "{cgroup='%s'}", cgroup), waited(exposition, cgroup),
                1e-6);
}

// It wants the last CPU until the test ends.
static Process *start_victim(void) {
    cgroup_create("/victim");
    Process *victim = work_urgently("/victim", ARGS("burn", "1000000"));
    WAIT_UNTIL(strstr(process_out(victim), "started"));
    return victim;
}

// Ends its last wait, which counts only then.
static void stop_victim(const Process *victim) {
    kill(victim->pid, SIGSTOP);
    wait_until_stopped(victim);
}

// A neighbour also holds the CPU while the hypervisor or an interrupt takes it, which its own CPU
// time leaves out.
typedef struct {
    double least, most;
} Held;

#define assert_blamed(delay, held) assert_between(delay, 0.9 * (held).least, 1.1 * (held).most)

// Takes the last CPU from everyone.
static Held hold_cpu(const char *cgroup, int milliseconds) {
    cgroup_create(cgroup);
    Usage usage = WORK(cgroup, online_cpus() - 1, "realtime", "burn", TEXT("%d", milliseconds));
    return (Held){usage.cpu_seconds, usage.wall_seconds};
}

TEST(two_neighbours_share_the_blame_as_they_held_the_cpu) {
    cgroups_create("/neighbour", 2);
    cgroups_create("/chatty", 2);
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    if (online_cpus() > 1)
        work_start("/chatty0", 0, ARGS("pingpong", "1000000000", cgroup_directory("/chatty1")));
    Process *victim = start_victim();
    Process *heavy = work_urgently("/neighbour0", ARGS("burn", "500"));
    Process *light = work_urgently("/neighbour1", ARGS("burn", "250"));
    double held[] = {work_finish(heavy).cpu_seconds, work_finish(light).cpu_seconds};
    stop_victim(victim);
    const Exposition *after = scrape(exporter);
    for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
        double delay = delay_by(after, TEXT("/neighbour%zu", i));
        print_message("held the CPU for %.4f s, and is blamed for %.4f\n", held[i], delay);
        double on_cpu =
            metric(after, "perf_cgroup_cpu_clock_seconds_total{cgroup='/neighbour%zu'}", i);
        assert_blamed(delay, ((Held){held[i], on_cpu}));
        assert_absent(delay_by(after, TEXT("/chatty%zu", i)));
    }
    assert_exactly(metric(after, DELAY "{cgroup='/victim',by='self'}"), 0);
    assert_delays_sum_to_the_waits(after, "/victim");
    if (online_cpus() > 1)
        assert_delays_sum_to_the_waits(after, "/chatty0");
}

// The victim wakes every 2 ms, and is never preempted.
TEST(a_wait_after_a_wake_up_has_its_culprit_too) {
    cgroup_create("/victim");
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Process *victim = work_urgently("/victim", ARGS("await", "/never"));
    WAIT_UNTIL(strstr(process_out(victim), "started"));
    Held held = hold_cpu("/batch", 200);
    stop_victim(victim);
    assert_blamed(delay_by(scrape(exporter), "/batch"), held);
}

TEST(to_their_parent_siblings_are_itself) {
    cgroup_create("/parent/a");
    Exporter *exporter = EXPORTER(.config = "collectors: {scheduler: {enabled: true}, cgroup: "
                                            "{include: ['/**'], warm_up: 0s}}");
    Process *victim = work_urgently("/parent/a", ARGS("burn", "1000000"));
    WAIT_UNTIL(strstr(process_out(victim), "started"));
    Held held = hold_cpu("/parent/b", 150);
    stop_victim(victim);
    const Exposition *after = scrape(exporter);
    assert_blamed(metric(after, DELAY "{cgroup='/parent/a',culprit='/parent/b'}"), held);
    assert_between(metric(after, DELAY "{cgroup='/parent',by='self'}"), 0.9 * held.least, INFINITY);
    assert_absent(metric(after, DELAY "{cgroup='/parent',culprit='/parent/b'}"));
    assert_delays_sum_to_the_waits(after, "/parent");
}

// Two are gone by the time of the scrape, and the third isn't selected.
TEST(culprits_have_their_workloads_names) {
    Exporter *exporter =
        EXPORTER(.config = "collectors: {scheduler: {enabled: true}, cgroup: "
                           "{exclude: ['/system.slice/cron.service'], warm_up: 0s}}");
    Process *victim = start_victim();
    const char *container = TEXT("/docker/%s", container_id('a'));
    Held in_container = hold_cpu(container, 100);
    Held in_backup = hold_cpu("/system.slice/backup.service", 100);
    Held in_cron = hold_cpu("/system.slice/cron.service", 100);
    stop_victim(victim);
    cgroup_remove(container);
    cgroup_remove("/system.slice/backup.service");
    const Exposition *after = scrape(exporter);
    assert_blamed(delay_by(after, "aaaaaaaaaaaa"), in_container);
    assert_blamed(delay_by(after, "backup.service"), in_backup);
    assert_blamed(delay_by(after, "cron.service"), in_cron);
}

// Adds up the increases as a query does, for which a new series starts at 0.
static double increase(const Exposition *before, const Exposition *after) {
    double sum = 0;
    FOR_EACH (series, after->series) {
        const Series *earlier = exposition_find(before, series->key);
        if (text_after(series->key, DELAY) && strstr(series->key, "cgroup=\"/victim\""))
            sum += series->value - (earlier ? earlier->value : 0);
    }
    return sum;
}

TEST(a_new_culprit_takes_the_lightest_ones_slot) {
    Exporter *exporter = EXPORTER(
            .config =
                "collectors: {scheduler: {enabled: true, max_culprits: 2}, cgroup: {warm_up: 0s}}");
    Process *victim = start_victim();
    Held light = hold_cpu("/light", 20);
    hold_cpu("/middle", 100);
    hold_cpu("/heavy", 240);
    stop_victim(victim);
    const Exposition *before = scrape(exporter);
    assert_absent(delay_by(before, "/light"));
    assert_between(delay_by(before, "/middle"), 0.07, INFINITY);
    assert_between(delay_by(before, "__other__"), 0.9 * light.least, INFINITY);
    assert_delays_sum_to_the_waits(before, "/victim");

    kill(victim->pid, SIGCONT);
    Held held = hold_cpu("/new", 500);
    stop_victim(victim);
    const Exposition *after = scrape(exporter);
    assert_blamed(delay_by(after, "/new"), held);
    assert_absent(delay_by(after, "/middle"));
    assert_int_equal(series_count(after, DELAY "{cgroup='/victim',by='workload'}"), 3);
    assert_near(increase(before, after), waited(after, "/victim") - waited(before, "/victim"),
                1e-4);
}

// The victim is gone by then, and its last values linger.
TEST(a_burst_is_first_served_as_zero_and_comes_whole_after_the_warm_up) {
    Exporter *exporter =
        EXPORTER(.config = "collectors: {scheduler: {enabled: true}, cgroup: {warm_up: 1s}}");
    Process *victim = start_victim();
    uint64_t began_ns = monotonic_ns();
    Held held = hold_cpu("/batch", 100);
    process_stop(victim, SIGKILL);
    cgroup_remove("/victim");
    WAIT_UNTIL(delay_by(scrape(exporter), "/batch") > 0);
    assert_between(monotonic_ns() - began_ns, 1e9, INFINITY);
    assert_blamed(delay_by(exporter->last, "/batch"), held);
    assert_delays_sum_to_the_waits(exporter->last, "/victim");
}

// Urgent ones would starve the exporter as it starts: they take its scheduling group's weight to
// their own CPU.
TEST(once_names_a_culprit_at_once) {
    const char *cgroups[] = {"/victim", "/batch"};
    for (size_t i = 0; i < ARRAY_SIZE(cgroups); i++) {
        cgroup_create(cgroups[i]);
        Process *work = work_start(cgroups[i], online_cpus() - 1, ARGS("burn", "1000000"));
        WAIT_UNTIL(strstr(process_out(work), "started"));
    }
    const char *text = process_output(
        exporter_command((Launch){.flags = ARGS("once", "--collector.scheduler", "--duration=200ms",
                                                "--format=prometheus")}));
    assert_between(delay_by(exposition_parse(text), "/batch"), 1e-3, INFINITY);
}

static void assert_blame_outlasts(void (*change)(Exporter *exporter)) {
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG, .flags = RELOADABLE);
    Process *victim = start_victim();
    Held held = hold_cpu("/batch", 100);
    kill(victim->pid, SIGKILL);
    process_wait(victim);
    change(exporter);
    assert_blamed(delay_by(scrape(exporter), "/batch"), held);
    assert_delays_sum_to_the_waits(exporter->last, "/victim");
}

static void name_fewer_culprits(Exporter *exporter) {
    const char *fewer =
        "collectors: {scheduler: {enabled: true, max_culprits: 3}, cgroup: {warm_up: 0s}}";
    assert_int_equal(reload(exporter, fewer).status, 200);
}

static void remake_victim(UNUSED Exporter *exporter) {
    cgroup_remove("/victim");
    cgroup_create("/victim");
}

TEST(unscraped_blame_outlasts_a_reload) {
    assert_blame_outlasts(name_fewer_culprits);
}

TEST(unscraped_blame_outlasts_the_victims_restart) {
    assert_blame_outlasts(remake_victim);
}

// Whoever has the CPU while the quota holds both threads back is not to blame.
TEST(under_a_quota_threads_still_wait_for_each_other) {
    cgroup_create("/a");
    const char *limited = give_quota("/a", 30);
    Exporter *exporter = EXPORTER(.config = SCHEDULER_CONFIG);
    Usage usage = WORK("/a", 0, "join", limited, "twins", "100");
    assert_between(metric(scrape(exporter), DELAY "{cgroup='/a',by='self'}"),
                   0.8 * usage.cpu_seconds, 1.1 * usage.cpu_seconds);
}

TEST(without_culprits_and_buckets_the_sums_stay) {
    Exporter *exporter =
        EXPORTER(.config =
                     "collectors: {scheduler: {enabled: true, max_culprits: 0, histogram: false}}",
                 .flags = RELOADABLE);
    Process *victim = start_victim();
    Held held = hold_cpu("/batch", 100);
    stop_victim(victim);
    const Exposition *plain = scrape(exporter);
    assert_lacks(plain->text, "culprit=");
    assert_lacks(plain->text, "perf_cgroup_runqueue_wait_seconds_bucket");
    assert_between(metric(plain, DELAY "{cgroup='/victim',by='workload'}"), 0.9 * held.least,
                   INFINITY);
    assert_delays_sum_to_the_waits(plain, "/victim");
    assert_parsers_accept(exporter);

    assert_int_equal(reload(exporter, SCHEDULER_CONFIG).status, 200);
    const Exposition *full = scrape(exporter);
    assert_exactly(
        metric(full, "perf_cgroup_runqueue_wait_seconds_bucket{cgroup='/victim',le='+Inf'}"),
        metric(full, "perf_cgroup_runqueue_wait_seconds_count{cgroup='/victim'}"));
    assert_int_equal(series_count(full, DELAY "{cgroup='/victim',by='workload'}"), 1);
}

TEST(prometheus_takes_the_sums_without_buckets_as_protobuf) {
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = "collectors: {scheduler: {enabled: true, histogram: false}}");
    WORK("/a", ANY_CPU, "sleeps", "20", "100");
    const Exposition *own = scrape(exporter);
    Prometheus prometheus =
        prometheus_start(exporter, "", ARGS("--enable-feature=native-histograms"));
    WAIT_UNTIL(prometheus_value(prometheus, "perf_cgroup_runqueue_wait_seconds_count") >= 15);
    assert_near(prometheus_value(prometheus, "perf_cgroup_runqueue_wait_seconds_sum"),
                waited(own, "/a"), 10);
}

int main(void) {
    require_root();
    // The guest has neither Prometheus nor promtool.
    int failed = in_guest()
                     ? 0
                     : RUN_CASES(CASE(without_culprits_and_buckets_the_sums_stay),
                                 CASE(prometheus_takes_the_sums_without_buckets_as_protobuf));
    return failed +
           RUN_CASES(CASE(two_neighbours_share_the_blame_as_they_held_the_cpu),
                     CASE(a_wait_after_a_wake_up_has_its_culprit_too),
                     CASE(to_their_parent_siblings_are_itself),
                     CASE(culprits_have_their_workloads_names),
                     CASE(unscraped_blame_outlasts_a_reload),
                     CASE(unscraped_blame_outlasts_the_victims_restart),
                     CASE(under_a_quota_threads_still_wait_for_each_other),
                     CASE(a_new_culprit_takes_the_lightest_ones_slot),
                     CASE(a_burst_is_first_served_as_zero_and_comes_whole_after_the_warm_up),
                     CASE(once_names_a_culprit_at_once));
}
