// The sidecar, under a private cgroup namespace. ./dev test deploy does the same in real
// containers.
#include "support/cgroup_exporter.h"
#include "support/containers.h"
#include "support/scheduling.h"

#define POD "/kubepods/pod" POD_UID
#define OTHER_POD "/kubepods/pod11111111-2222-3333-4444-555555555555"

static const char *sidecar_config(void) {
    return TEXT("%ssamplers: [{name: f, event: page-faults, period: 1, by: [mode]}]",
                cgroup_config("include: [pod]"));
}

// Starts a command in the cgroup, which is then all that it sees under cgroup/ in the scratch
// directory.
static Arguments contained_in(const char *cgroup) {
    static const char script[] = "echo $$ >$0/cgroup.procs && exec unshare --cgroup --mount sh -c "
                                 "'mount $1 none $0 && shift && exec \"$@\"' \"$@\"";
    cgroup_create(cgroup);
    scratch_file("cgroup/.keep", "");
    bool is_v1 = access(cgroup_directory("/tasks"), F_OK) == 0;
    return join_arguments(ARGS("sh", "-c", script, cgroup_directory(cgroup),
                               TEXT("%s/cgroup", scratch_directory()),
                               is_v1 ? "-t cgroup -o perf_event" : "-t cgroup2"),
                          NULL);
}

static long readiness(const Exporter *exporter) {
    return http_get(TEXT("%s/-/ready", exporter->url), NULL).status;
}

static void assert_only_the_app_counts(Exporter *exporter, const char *app, const char *label) {
    double before = faults_of(scrape(exporter), label);
    double sampled = fmax(metric(exporter->last, "perf_sampled_f_total"), 0);
    cgroup_create(OTHER_POD "/stranger");
    WORK(OTHER_POD "/stranger", ANY_CPU, "faults", "40000");
    WORK(app, ANY_CPU, "faults", "20000");
    assert_near(faults_of(scrape(exporter), label) - before, 20000, 1);
    assert_int_equal(cgroup_count(exporter->last), 2);
    // The sampler also sees the exporter's own faults.
    assert_between(metric(exporter->last, "perf_sampled_f_total") - sampled, 20000, 30000);
    assert_null(strstr(exporter->last->text, "perf_cpu_"));
    assert_null(strstr(exporter->last->text, "namespace="));
    assert_int_equal(readiness(exporter), 200);
}

TEST(through_the_hosts_tree) {
    Exporter *exporter = EXPORTER(.config = sidecar_config(),
                                  .wrapper = contained_in(TEXT(POD "/%s", container_id('e'))));
    assert_int_equal(readiness(exporter), 503);
    assert_contains(exporter_log(exporter), "no other container of this pod is in sight");
    const char *app = TEXT(POD "/%s", container_id('a'));
    cgroup_create(app);
    assert_only_the_app_counts(exporter, app, app);
}

#if HAVE_BPF
TEST(it_names_no_culprit_outside_its_pod) {
    const char *app = TEXT(POD "/%s", container_id('a'));
    const char *mate = TEXT(POD "/%s", container_id('b'));
    cgroup_create(app);
    cgroup_create(mate);
    cgroup_create(OTHER_POD "/stranger");
    Exporter *exporter = EXPORTER(
            .config =
                "collectors: {scheduler: {enabled: true}, cgroup: {include: [pod], warm_up: 0s}}",
            .wrapper = contained_in(TEXT(POD "/%s", container_id('e'))));
    Process *victim = work_urgently(app, ARGS("burn", "1000000"));
    WAIT_UNTIL(strstr(process_out(victim), "started"));
    WORK(mate, online_cpus() - 1, "realtime", "burn", "100");
    WORK(OTHER_POD "/stranger", online_cpus() - 1, "realtime", "burn", "100");
    process_stop(victim, SIGKILL);
    const char *delay = TEXT("perf_cgroup_runqueue_delay_seconds_total{cgroup='%s',", app);
    assert_near(metric(scrape(exporter), "%sculprit='bbbbbbbbbbbb'}", delay), 0.1, 10);
    assert_between(metric(exporter->last, "%sculprit='__other__'}", delay), 0.09, INFINITY);
    assert_lacks(exporter->last->text, "stranger");
    assert_lacks(exporter->last->text, "11111111");
}

// Makes one call from one cgroup to another, and returns the server's port.
static const char *call(const char *client, const char *server) {
    const char *script =
        "import os, socket, sys\n"
        "listener = socket.create_server(('127.0.0.1', 0))\n"
        "is_client = os.fork() > 0\n"
        "with open(sys.argv[2 - is_client] + '/cgroup.procs', 'w') as file: file.write('0')\n"
        "if not is_client:\n"
        "    end = listener.accept()[0]; end.send(end.recv(1)); end.recv(1); sys.exit()\n"
        "end = socket.create_connection(listener.getsockname())\n"
        "end.send(b'?'); end.recv(1); end.close(); os.wait()\n"
        "print(listener.getsockname()[1], end='')";
    return process_output(
        ARGS("/usr/bin/python3", "-c", script, cgroup_directory(client), cgroup_directory(server)));
}

TEST(a_server_outside_its_pod_goes_by_its_address) {
    const char *app = TEXT(POD "/%s", container_id('a'));
    const char *mate = TEXT(POD "/%s", container_id('b'));
    cgroup_create(app);
    cgroup_create(mate);
    cgroup_create(OTHER_POD "/stranger");
    Exporter *exporter = EXPORTER(
            .config =
                "collectors: {requests: {enabled: true}, cgroup: {include: [pod], warm_up: 0s}}",
            .wrapper = contained_in(TEXT(POD "/%s", container_id('e'))));
    call(app, mate);
    const char *port = call(app, OTHER_POD "/stranger");
    assert_exactly(metric(scrape(exporter), "perf_cgroup_calls_total{peer='bbbbbbbbbbbb'}"), 1);
    assert_exactly(metric(exporter->last, "perf_cgroup_calls_total{peer='127.0.0.1:%s'}", port), 1);
    assert_lacks(exporter->last->text, "stranger");
}
#endif

static Exporter *start_beside_app(Arguments user) {
    Process *app = process_start(
        join_arguments(contained_in(POD "/app"), ARGS("sh", "-c", "echo started; exec sleep 600")));
    WAIT_UNTIL(strstr(process_out(app), "started"));
    return EXPORTER(.config = sidecar_config(), .whole_host = true,
                    .wrapper = join_arguments(contained_in(POD "/sidecar"), user),
                    .flags = ARGS(TEXT("--path.cgroupfs=%s/cgroup", scratch_directory())));
}

TEST(through_a_shared_process_namespace) {
    assert_only_the_app_counts(start_beside_app(NULL), POD "/app", "/../app");
}

TEST(as_another_user_with_sys_ptrace) {
    assert_only_the_app_counts(
        start_beside_app(ARGS(WITH_CAPABILITIES("+perfmon,+bpf,+sys_ptrace"))), POD "/app",
        "/../app");
}

TEST(an_app_out_of_reach_is_named_as_such) {
    Exporter *exporter = start_beside_app(ARGS(WITH_CAPABILITIES("+perfmon,+bpf")));
    assert_int_equal(readiness(exporter), 503);
    assert_contains(exporter_log(exporter), "grant CAP_SYS_PTRACE");
}

TEST(refused_events_leave_a_sidecar_ready) {
    Exporter *exporter = start_beside_app(ARGS(built_file("tests/deny"), "perf_event_open", "1"));
    assert_string_equal(event_state(scrape(exporter), "cgroup", "page_faults"), "denied");
    assert_int_equal(readiness(exporter), 200);
}

TEST(a_container_outside_any_pod_measures_nobody) {
    cgroup_create(TEXT("/docker/%s", container_id('a')));
    Exporter *exporter = EXPORTER(.config = cgroup_config("include: [pod]"),
                                  .wrapper = contained_in(TEXT("/docker/%s", container_id('e'))));
    assert_int_equal(cgroup_count(scrape(exporter)), 0);
    assert_contains(exporter_log(exporter), "needs a pod");
    assert_int_equal(readiness(exporter), 503);
}

TEST(with_only_a_process_target_it_is_ready_without_its_pod) {
    Exporter *exporter =
        EXPORTER(.config = TEXT(
                     "collectors: {cgroup: {enabled: false, include: [pod]}, process: {targets: "
                     "[{name: t, pid: %d}]}}",
                     getpid()),
                 .wrapper = contained_in(TEXT(POD "/%s", container_id('e'))));
    assert_int_equal(series_count(scrape(exporter), "perf_process_page_faults_total"), 1);
    assert_int_equal(readiness(exporter), 200);
}

int main(void) {
    require_root();
    int failed = 0;
#if HAVE_BPF
    if (text_equal(test_engine(), "bpf"))
        failed = RUN_CASES(CASE(it_names_no_culprit_outside_its_pod),
                           CASE(a_server_outside_its_pod_goes_by_its_address));
#endif
    return failed + RUN_CASES(CASE(through_the_hosts_tree),
                              CASE(through_a_shared_process_namespace),
                              CASE(as_another_user_with_sys_ptrace),
                              CASE(an_app_out_of_reach_is_named_as_such),
                              CASE(refused_events_leave_a_sidecar_ready),
                              CASE(a_container_outside_any_pod_measures_nobody),
                              CASE(with_only_a_process_target_it_is_ready_without_its_pod));
}
