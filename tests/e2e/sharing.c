// What the collectors share: one search for the process targets, and one stream of records.
#include <sys/inotify.h>

#include "support/mounting.h"
#include "support/probing.h"
#include "support/sampling.h"

// An instance of procfs that only the exporter reads.
static const char *mount_own_procfs(void) {
    const char *path = TEXT("%s/proc", scratch_directory());
    REQUIRE(mkdir(path, 0755) == 0 && mount("proc", path, "proc", 0, NULL) == 0);
    test_defer(unmount, (void *)path);
    return path;
}

// How often the watched directory itself was opened since the last call.
static int count_listings(int inotify_fd) {
    int count = 0;
    _Alignas(struct inotify_event) char events[4096];
    for (ssize_t length; (length = read(inotify_fd, events, sizeof events)) > 0;) {
        for (const char *next = events; next < events + length;) {
            const struct inotify_event *event = (const struct inotify_event *)next;
            count += event->len == 0 && event->mask & IN_OPEN;
            next += sizeof *event + event->len;
        }
    }
    return count;
}

// Events that are mapped for their first page alone are no rings.
static int count_rings(const Exporter *exporter) {
    int count = 0;
    char *rest = (char *)read_text(TEXT("/proc/%d/maps", exporter->process->pid));
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *end = NULL;
        uint64_t start = strtoull(line, &end, 16);
        if (strstr(line, "[perf_event]"))
            count += strtoull(end + 1, NULL, 16) - start > 2 * (uint64_t)getpagesize();
    }
    return count;
}

TEST(counters_a_sampler_and_probes_share_one_walk_and_one_set_of_rings) {
    enum { SCRAPES = 30 };
    cgroup_create("/a");
    const char *procfs = mount_own_procfs();
    const char *path = install_probed("probed", "app");
    Process *work = probed_start("/a", ARGS(path, "name", probed_name(), "wait", "children", "5"));
    const char *probe = TEXT("event: 'uprobe:%s:probed_call', process: t", path);
    Exporter *exporter =
        EXPORTER(.config = TEXT(
                     "{presets: [software], events: [{%s, name: x}], samplers: [{%s, name: s}], "
                     "collectors: {cgroup: {include: ['/*']}, %s}}",
                     probe, probe, probed_target()),
                 .flags = ARGS("--path.procfs", procfs));
    scrape(exporter);
    assert_int_equal(count_rings(exporter), 2 * online_cpus()); // for the sideband, and for samples

    // Closings are watched too, since inotify merges equal events that follow each other.
    CLEANUP(close_fd) int watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    uint64_t started_ns = monotonic_ns();
    REQUIRE(inotify_add_watch(watch, procfs, IN_OPEN | IN_CLOSE_NOWRITE) >= 0);
    for (int i = 0; i < SCRAPES; i++)
        scrape(exporter);
    int walks = count_listings(watch);
    double unprompted = 1 + floor(ns_to_seconds(monotonic_ns() - started_ns));
    assert_between(walks, SCRAPES, SCRAPES + unprompted);

    probed_finish(work);
    assert_exactly(hits_in(exporter, "/a"), 500);
    assert_exactly(metric(exporter->last, "perf_process_x_total{process='t'}"), 500);
    assert_exactly(metric(exporter->last, "perf_sampled_s_total{cgroup='/a'}"), 500);
}

TEST(a_command_line_that_hangs_takes_one_worker_and_no_other_target) {
    const char *procfs = mount_own_procfs();
    const char *go = TEXT("%s/go", scratch_directory());
    Process *work =
        work_start(NULL, ANY_CPU, ARGS("name", probed_name(), "await", go, "faults", "10000"));
    WAIT_UNTIL(strstr(process_out(work), "started"));
    const char *targets = TEXT(
        "samplers: [{name: s, event: major-faults, process: t}], collectors: "
        "{process: {targets: [{name: t, cmdline: 'name %s await'}, {name: healthy, pid: %d}]}}",
        probed_name(), work->pid);
    Exporter *exporter = EXPORTER(.config = TEXT("{%s}", targets),
                                  .flags = ARGS("--path.procfs", procfs, "--web.enable-lifecycle"));
    const char *faults = "perf_process_page_faults_total{process='t'}";
    double before = metric(scrape(exporter), "%s", faults);

    const char *stuck = scratch_file("stuck", "stuck");
    Gate *gate = gate_open(stuck);
    REQUIRE(mount(stuck, TEXT("%s/%d/cmdline", procfs, getpid()), NULL, MS_BIND, NULL) == 0);
    WAIT_UNTIL(isnan(metric(scrape(exporter), "%s", faults)));
    assert_contains(exporter_log(exporter), "the search for its processes hangs");
    for (int i = 0; i < 20; i++)
        assert_int_equal(
            reload(exporter, TEXT("{raw: %s, %s}", i % 2 ? "false" : "true", targets)).status, 200);
    assert_absent(metric(scrape(exporter), "%s", faults));
    assert_exactly(metric(exporter->last, "perf_event_status{collector='sampler',state='failed'}"),
                   1);
    assert_between(metric(exporter->last, "perf_process_page_faults_total{process='healthy'}"), 0,
                   100);
    assert_int_equal(gate_take(gate), exporter->process->pid);
    assert_int_equal(gate_take(gate), 0);

    gate_close(gate);
    WAIT_UNTIL(!isnan(metric(scrape(exporter), "%s", faults)));
    scratch_file("go", "");
    work_finish(work);
    assert_near(metric(scrape(exporter), "%s", faults) - before, 10000, 1);
    assert_near(metric(exporter->last, "perf_process_page_faults_total{process='healthy'}"), 10000,
                1);
}

// The record of the rename is lost, and nothing that the thread does afterwards is one for the
// source of names. Its first samples under the new name come in the same drain as the full ring.
static void rename_in_a_gap(const char *more_samplers) {
    cgroup_create("/a");
    Exporter *exporter = SAMPLING(TEXT(
        "{name: s, event: 'syscalls:sys_enter_getppid', by: [cgroup, comm]}%s", more_samplers));
    const char *dir = scratch_directory();
    Process *work = work_start("/a", 0,
                               ARGS("name", "old", "getppid", "5", "await", TEXT("%s/flood", dir),
                                    "spawn", "3000", "name", "new", "getppid", "100", "stop",
                                    "steady", TEXT("%s/end", dir)));
    WAIT_UNTIL(metric(scrape(exporter), "perf_sampled_s_total{comm='old'}") == 5);
    const char *exporters_state = TEXT("/proc/%d/stat", exporter->process->pid);
    REQUIRE(kill(exporter->process->pid, SIGSTOP) == 0);
    WAIT_UNTIL(strstr(read_text(exporters_state), ") T "));
    scratch_file("flood", "");
    WAIT_UNTIL(strstr(read_text(TEXT("/proc/%d/stat", work->pid)), "(new) T "));
    REQUIRE(kill(work->pid, SIGCONT) == 0 && kill(exporter->process->pid, SIGCONT) == 0);

    WAIT_UNTIL(metric(scrape(exporter), "perf_sampled_s_total{comm='new'}") > 0 ||
               metric(exporter->last, "perf_sampled_s_total{comm='old'}") > 5);
    scratch_file("end", "");
    work_finish(work);
    assert_exactly(metric(scrape(exporter), "perf_sampled_s_total{comm='old'}"), 5);
}

TEST(a_rename_that_a_full_ring_loses_is_made_up_for) {
    rename_in_a_gap("");
}

TEST(also_when_the_ring_has_the_mappings_of_a_profile) {
    rename_in_a_gap(", {name: p, event: major-faults, stacks: true}");
}

int main(void) {
    require_tracefs();
    return RUN_CASES(CASE(counters_a_sampler_and_probes_share_one_walk_and_one_set_of_rings),
                     CASE(a_command_line_that_hangs_takes_one_worker_and_no_other_target),
                     CASE(a_rename_that_a_full_ring_loses_is_made_up_for),
                     CASE(also_when_the_ring_has_the_mappings_of_a_profile));
}
