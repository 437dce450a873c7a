// The routes of profiles, their config, and the processes behind them.
#include <sys/capability.h>

#include "support/containers.h"
#include "support/profiling.h"

static Reply assert_answer(const Exporter *exporter, const char *query, long status,
                           const char *part) {
    Reply reply = ask_for(exporter, query);
    assert_int_equal(reply.status, status);
    assert_contains(reply.body, part);
    return reply;
}

TEST(the_flag_needs_no_file_and_a_request_waits_for_its_window_alone) {
    Exporter *exporter = EXPORTER(.flags = ARGS("--collector.profile"));
    run_profiled("/a", profiled(), ARGS("first=200"));
    cgroup_create("/b");
    Process *later = probed_start("/b", ARGS(profiled(), "wait", "second=60000"));
    probed_start("/b", ARGS(profiled(), "sleepers=100", "wait"));
    kill(later->pid, SIGUSR1);

    int waiting = tcp_connect(exporter->port, false);
    tcp_send(waiting, "GET /debug/pprof/profile?seconds=600 HTTP/1.1\r\nHost: localhost\r\n\r\n");
    uint64_t asked_ns = monotonic_ns();
    Reply reply = assert_answer(exporter, "profile?seconds=1&format=folded", 200, "");
    assert_between(monotonic_ns() - asked_ns, 1e9, INFINITY);
    assert_lacks(reply.body, "profiled_first");
    assert_between(weight_of(reply.body, "*"), 0, 1.2e9 * online_cpus());

    WAIT_UNTIL(series_count(scrape(exporter),
                            "perf_sampled_cpu_seconds_total{function='profiled_second'}") > 0);
    if (HAVE_BPF)
        WAIT_UNTIL(
            series_count(scrape(exporter), "perf_sampled_off_cpu_seconds_total{cgroup='/b'}") > 0);
    reply =
        http_get(TEXT("%s/debug/pprof/cpu?last=1m", exporter->url), ARGS("Accept-Encoding: gzip"));
    assert_contains(reply.headers, "Content-Type: application/octet-stream");
    assert_lacks(reply.headers, "Content-Encoding");
    assert_memory_equal(reply.body, "\x1f\x8b", 2);
}

static const char *rfc3339_in_india(double seconds) {
    char text[32];
    time_t local = (time_t)seconds + 19800;
    strftime(text, sizeof text, "%FT%T", gmtime(&local));
    return TEXT("%s.%03d+05:30", text, (int)(fmod(seconds, 1) * 1000));
}

TEST(from_and_until_give_just_that_window) {
    cgroup_create("/a");
    Process *work = probed_start(
        "/a", ARGS(profiled(), "wait", "touch_first=100", "wait", "touch_first=300", "wait"));
    // Only its own faults, since a busy machine's would overflow the rings.
    Exporter *exporter = EXPORTER(
            .config = TEXT(
                "samplers: [{name: f, event: page-faults, period: 1, stacks: true, process: p}]\n"
                "collectors: {profile: {" ROOMY ", stack_size: 1KiB}, "
                "process: {targets: [{name: p, pid: %d}]}}",
                work->pid));
    scrape(exporter);
    double start = unix_time_seconds();
    probed_step(work);
    double done = unix_time_seconds();
    WAIT_UNTIL(unix_time_seconds() > done + 0.2);
    double middle = done + 0.1;
    probed_step(work);
    WAIT_UNTIL(weight_of(folded(exporter, "f", "/a"), "*;profiled_first") >= 400);
    const struct {
        const char *window;
        double faults;
    } cases[] = {
        {TEXT("from=%.3f&until=%.3f", start, middle), 100},
        {TEXT("until=%s", rfc3339_in_india(middle)), 100},
        {TEXT("from=%s", rfc3339_in_india(middle)), 300},
        {TEXT("from=0&until=%.3f", unix_time_seconds() + 0.1), 400},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Reply reply =
            assert_answer(exporter, TEXT("f?format=folded&cgroup=/a&%s", cases[i].window), 200, "");
        assert_between(weight_of(reply.body, "*;profiled_first"), cases[i].faults,
                       cases[i].faults + 10);
    }
    assert_answer(exporter, TEXT("f?until=%.0f", start - 600), 404, "the stacks reach back only");
    assert_answer(exporter, TEXT("f?from=%.0f", start + 600), 400, "before until=");
    assert_answer(exporter, TEXT("f?until=%.0f", start + 2000), 400, "at most 900 s ahead");
    assert_answer(exporter, "f?from=yesterday", 400, "from= takes a time such as");
    assert_answer(exporter, "f?from=0&last=1m", 400, "without seconds= or last=");
}

// Every other client leaves, some of them while their profile is being packed.
TEST(requests_take_turns_and_a_cgroup_that_is_not_here_is_not_found) {
    Exporter *exporter = PROFILING(FAST_CPU);
    run_profiled("/kubepods/a", profiled(), ARGS("first=20"));
    int clients[40];
    for (size_t i = 0; i < ARRAY_SIZE(clients); i++) {
        clients[i] = tcp_open(exporter->port, false);
        tcp_send(clients[i], "GET /debug/pprof/cpu?last=1m HTTP/1.1\r\nHost: localhost\r\n\r\n");
    }
    for (size_t i = 0; i < ARRAY_SIZE(clients); i += 2) {
        assert_contains(tcp_receive(clients[i]), " 200 ");
        close(clients[i]);
        close(clients[i + 1]);
    }
    cgroup_create("/idle");
    assert_answer(exporter, "cpu?last=1m&cgroup=/idle", 200, "");
    assert_answer(exporter, "cpu?last=1m&cgroup=/kubepods/b", 404, "this node has no workload");
    assert_answer(exporter, "cpu?last=1m&cgroup=/kube&format=folded", 404, "/-/targets");
}

TEST(once_and_doctor_have_stacks_too) {
    cgroup_create("/a");
    kill(probed_start("/a", ARGS(profiled(), "wait", "first=60000"))->pid, SIGUSR1);
    assert_contains(
        process_output(exporter_command((Launch){.config = profile_config(FAST_CPU, ""),
                                                 .flags = ARGS("once", "--duration=200ms")})),
        "function=\"profiled_first\"");
    Process *doctor = process_run(
        exporter_command((Launch){.config = profile_config(FAST_CPU, ""),
                                  .flags = ARGS("doctor"),
                                  .wrapper = ARGS("setpriv", "--bounding-set=-sys_ptrace")}));
    assert_contains(process_out(doctor), "grant CAP_SYS_PTRACE");
}

TEST(a_bad_request_is_told_why_in_a_form_that_pprof_prints) {
    Exporter *exporter = PROFILING("{name: f, event: page-faults, frequency: 9, stacks: true}, "
                                   "{name: gone, event: no_pmu/event=1/, stacks: true}");
    assert_contains(assert_answer(exporter, "profile", 404, "stacks are: f, gone").headers,
                    "X-Go-Pprof: 1");
    assert_answer(exporter, "gone", 503, "the sampler gone is unsupported");
    assert_answer(exporter, "f?seconds=0", 400, "from 1 to 900");
    assert_answer(exporter, "f?seconds=901", 400, "collectors.profile.retention");
    assert_answer(exporter, "f?last=5", 400, "such as 30s or 5m");
    assert_answer(exporter, "f?last=5m&seconds=1", 400, "not both");
    assert_answer(exporter, "f?last=5m&format=svg", 400, "pprof or folded");
    assert_answer(exporter, "f?last=5m&namspace=a", 400, "unknown argument 'namspace'");
    assert_answer(exporter, "f?last=5m&pod=a&pod=b", 400, "only once");

    exporter = EXPORTER(.flags = RELOADABLE, .config = "{}");
    assert_answer(exporter, "profile", 404, "--collector.profile");
    assert_int_equal(keeper_of(exporter), 0);
    assert_contains(reload(exporter, profile_config(FAST_CPU, "")).body, "restart required");
}

TEST(senseless_settings_are_refused) {
    static const char *const cases[][3] = {
        {"{name: a, event: cs, by: [function], histogram: true}", "", "can't be split by function"},
        {"{name: a, event: off-cpu, period: 5}", "", "'frequency' caps its samples"},
        {"{name: cpu, event: cs}", "enabled: true", "rename one"},
        {"", "max_memory: 64", "a size with a unit"},
        {"", "max_memory: 1MiB", "at least 16MiB"},
        {"", "stack_size: 65KiB", "up to 64KiB"},
        {"", "debug_dirs: [debug]", "start with /"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Process *check = process_run(exporter_command((Launch){
            .config = profile_config(cases[i][0], cases[i][1]), .flags = ARGS("check-config")}));
        assert_int_equal(check->status, 2);
        assert_contains(process_err(check), cases[i][2]);
    }
}

static double weight_for(const Exporter *exporter, const char *filter, const char *function) {
    return weight_of(
        assert_answer(exporter, TEXT("cpu?last=1h&format=folded&%s", filter), 200, "").body,
        TEXT("*;%s", function));
}

TEST(filters_and_targets_go_by_the_workloads_labels) {
    const char *container = TEXT("/kubepods/pod" POD_UID "/%s", container_id('a'));
    scratch_file(TEXT("var/log/containers/cart-1_shop_web-%s.log", container_id('a')), "");
    Exporter *exporter = EXPORTER(.config = profile_config(FAST_CPU, ROOMY),
                                  .flags = ARGS("--path.rootfs", scratch_directory()));
    run_profiled(container, profiled(), ARGS("first=50"));
    run_profiled("/kubepods.service", profiled(), ARGS("second=50"));
    run_profiled("/\"quoted\"", profiled(), ARGS("ms=0"));
    run_profiled("/not\xff", profiled(), ARGS("ms=0"));
    double first =
        1e9 * metric(scrape(exporter),
                     "perf_sampled_cpu_seconds_total{container='web',function='profiled_first'}");
    static const char *const filters[] = {"namespace=shop", "pod=cart-1&container=web",
                                          "cgroup=/kubepods"};
    for (size_t i = 0; i < ARRAY_SIZE(filters); i++) {
        assert_near(weight_for(exporter, filters[i], "profiled_first"), first, 1e-6);
        assert_exactly(weight_for(exporter, filters[i], "profiled_second"), 0);
    }
    assert_near(
        1e9 *
            metric(exporter->last,
                   "perf_sampled_cpu_seconds_total{cgroup='/kubepods',function='profiled_first'}"),
        first, 1e-6);
    assert_between(weight_for(exporter, "unit=kubepods.service", "profiled_second"), 1, INFINITY);
    assert_exactly(weight_for(exporter, "namespace=shop&container=db", "*"), 0);

    const char *targets =
        scratch_file("targets", http_get(TEXT("%s/-/targets", exporter->url), NULL).body);
    const char *script =
        "import json, sys\nfor group in json.load(open(sys.argv[1])):\n"
        "    print(*group['targets'], *map(group['labels'].get, ['service_name', 'pod', "
        "'__param_cgroup']))";
    const char *listed = process_output(ARGS("/usr/bin/python3", "-c", script, targets));
    assert_contains(listed, TEXT("127.0.0.1:%d shop/web cart-1 %s\n", exporter->port, container));
    assert_lacks(read_text(targets), "__scheme__");
    assert_contains(listed, " /\"quoted\" None /\"quoted\"\n");
    assert_contains(exporter->last->text, "cgroup=\"/not\uFFFDff\"");
    assert_contains(read_text(targets), "\"__param_cgroup\": \"/not\uFFFDff\"");
}

TEST(with_an_address_of_their_own_stacks_are_served_only_there) {
    const char *address = TEXT("127.0.0.1:%d", free_port());
    Exporter *exporter =
        EXPORTER(.flags = ARGS("--collector.profile", "--web.pprof-address", address));
    assert_answer(exporter, "profile?last=1s", 404, "only on --web.pprof-address");
    assert_int_equal(http_get(TEXT("%s/-/targets", exporter->url), NULL).status, 404);
    assert_int_equal(http_get(TEXT("http://%s/debug/pprof/profile?last=1s", address), NULL).status,
                     200);
}

static const char *status_of(pid_t pid) {
    return read_text(TEXT("/proc/%d/status", pid));
}

static void assert_holds(pid_t pid, uint64_t capabilities) {
    assert_contains(status_of(pid), TEXT("CapPrm:\t%016llx", (unsigned long long)capabilities));
    assert_contains(status_of(pid), "NoNewPrivs:\t1");
    if (!SANITIZED)
        assert_contains(status_of(pid), "Seccomp:\t2");
}

TEST(only_the_opener_may_enter_others_roots_and_the_helpers_end_with_the_exporter) {
    Exporter *exporter = EXPORTER(.config = profile_config(FAST_CPU, ""),
                                  .wrapper = ARGS(WITH_CAPABILITIES(
                                      "+perfmon,+ipc_lock,+sys_ptrace,+dac_read_search,+syslog")));
    run_profiled("/a", profiled(), ARGS("first=50", "clock=20", "vfork=20"));
    const char *text = folded(exporter, "cpu", "/a");
    assert_share(text, "*;main;profiled_act;profiled_first", "*;profiled_first", 1);
    assert_contains(text, "kernel_clone");
    pid_t helpers[] = {helper_of(exporter, "opener"), helper_of(exporter, "unwinder"),
                       keeper_of(exporter)};
    assert_holds(helpers[0], 1 << CAP_SYS_PTRACE | 1 << CAP_DAC_READ_SEARCH | 1ULL << CAP_SYSLOG);
    assert_holds(helpers[1], 0);
    assert_lacks(strstr(exporter_log(exporter), "capabilities kept"), "CAP_SYS");
    assert_string_equal(
        process_output(ARGS("sh", "-c", TEXT("ls /proc/%d/fd | wc -l", helpers[1]))),
        SANITIZED ? "3\n" : "2\n");

    process_stop(exporter->process, SIGKILL);
    for (size_t i = 0; i < ARRAY_SIZE(helpers); i++) {
        char target[8];
        WAIT_UNTIL(readlink(TEXT("/proc/%d/exe", helpers[i]), target, sizeof target) < 0);
    }
}

static double data_limit_with_groups(int count) {
    CLEANUP(buffer_free) Buffer groups = {0};
    for (int i = 0; i < count; i++)
        buffer_printf(&groups, "%s%d", i > 0 ? "," : "--groups=", 1000000 + i);
    Exporter *exporter = EXPORTER(.config = profile_config(FAST_CPU, ""),
                                  .wrapper = ARGS("setpriv", buffer_string(&groups)));
    pid_t unwinder = 0;
    WAIT_UNTIL((unwinder = helper_of(exporter, "unwinder")) &&
               strstr(status_of(unwinder), "CapPrm:\t0000000000000000"));
    const char *limits = read_text(TEXT("/proc/%d/limits", unwinder));
    return strtod(strstr(limits, "Max data size") + strlen("Max data size"), NULL);
}

// They make /proc/self/status longer than a page, as thousands of CPUs do.
TEST(many_groups_take_nothing_from_the_unwinders_memory) {
    assert_between(data_limit_with_groups(1000), data_limit_with_groups(1) - (256 << 10), INFINITY);
}

TEST(a_crash_of_the_unwinder_loses_no_weight) {
    Exporter *exporter = PROFILING(FAST_CPU ", {name: all, event: cpu-clock, frequency: 999}");
    pid_t unwinder = helper_of(exporter, "unwinder");
    kill(unwinder, SIGSTOP);
    Process *work = run_profiled("/a", profiled(), ARGS("first=100", "wait", "second=100"));
    kill(unwinder, SIGKILL);
    WAIT_UNTIL(restarts_of(exporter) == 1);
    // A new unwinder has looked up the running processes by the time that it names a function.
    cgroup_create("/b");
    Process *other = probed_start("/b", ARGS(profiled(), "wait", "first=60000"));
    kill(other->pid, SIGUSR1);
    WAIT_UNTIL(strstr(folded(exporter, "cpu", "/b"), "profiled_first"));
    process_stop(other, SIGKILL);
    probed_step(work);
    const char *text = folded(exporter, "cpu", "/a");
    double all = metric(exporter->last, "perf_sampled_all_seconds_total{cgroup='/a'}");
    double deviation = sqrt(2 * all * FAST_PERIOD_SECONDS);
    assert_between(weight_of(text, "*") / 1e9, all - 4 * deviation, all + 4 * deviation);
    assert_near(metric(exporter->last, "perf_sampled_cpu_seconds_total{cgroup='/a'}"),
                weight_of(text, "*") / 1e9, 1e-6);
    assert_share(text, "\\[truncated]", "*", 0.2);
    assert_share(text, "*;main;profiled_act;profiled_second", "*;profiled_second", 1);
}

TEST(a_reload_keeps_the_history_and_the_series) {
    Exporter *exporter = EXPORTER(.config = profile_config(FAST_CPU, ROOMY), .flags = RELOADABLE);
    Process *work = run_profiled("/a", profiled(), ARGS("first=50", "wait", "second=50"));
    const char *before = folded(exporter, "cpu", "/a");
    const char *series = "perf_sampled_cpu_seconds_total{cgroup='/a',function='profiled_first'}";
    double first = metric(exporter->last, "%s", series);
    pid_t unwinder = helper_of(exporter, "unwinder");
    assert_int_equal(
        reload(exporter,
               profile_config(FAST_CPU ", {name: b, event: cs, by: [comm, function]}", ROOMY))
            .status,
        200);
    assert_int_equal(helper_of(exporter, "unwinder"), unwinder);
    probed_step(work);
    const char *after = folded(exporter, "cpu", "/a");
    assert_exactly(weight_of(after, "*;profiled_first"), weight_of(before, "*;profiled_first"));
    assert_exactly(metric(exporter->last, "%s", series), first);
    assert_contains(after, ";main;profiled_act;profiled_second");
    // A host that switches often may fill the queue, and so cost any one sample its stack.
    WAIT_UNTIL(probed_start("/a", ARGS(profiled(), "wait")) &&
               metric(scrape(exporter), "perf_sampled_b_total{comm='profiled',function='main'}") >
                   0);

    // Without stacks the helpers end, and they can come back.
    assert_int_equal(reload(exporter, profile_config("{name: cpu, event: cpu-clock}", "")).status,
                     200);
    WAIT_UNTIL(!helper_of(exporter, "unwinder"));
    assert_int_equal(series_count(scrape(exporter), "perf_profile_retained_seconds"), 0);
    assert_int_equal(reload(exporter, profile_config(FAST_CPU, "max_functions: 0")).status, 200);
    run_profiled("/b", profiled(), ARGS("first=50"));
    assert_contains(folded(exporter, "cpu", "/b"), ";main;profiled_act;profiled_first");
    assert_absent(metric(exporter->last, "perf_sampled_cpu_seconds_total{cgroup='/b'}"));
}

#if IS_X86
#define POLL "poll"
#else
#define POLL "ppoll"
#endif

// A pair has the stack of its closing event.
TEST(a_tracepoint_is_charged_to_the_function_that_called_into_the_kernel) {
    require_tracefs();
    Exporter *exporter =
        PROFILING("{name: slept, since: 'syscalls:sys_enter_" POLL "', event: "
                  "'syscalls:sys_exit_" POLL "', by: [cgroup, function]}, "
                  "{name: calls, event: 'syscalls:sys_enter_" POLL "', stacks: true}");
    run_profiled("/a", profiled(), ARGS("sleep=2"));
    assert_exactly(weight_of(folded(exporter, "calls", "/a"), "*;main;*;profiled_third;*"), 2);
    assert_exactly(metric(exporter->last, "perf_sampled_calls_total{cgroup='/a'}"), 6);
    assert_between(
        metric(exporter->last,
               "perf_sampled_slept_seconds_total{cgroup='/a',function='profiled_first'}"),
        0.030, 60);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(from_and_until_give_just_that_window),
        CASE(requests_take_turns_and_a_cgroup_that_is_not_here_is_not_found),
        CASE(the_flag_needs_no_file_and_a_request_waits_for_its_window_alone),
        CASE(once_and_doctor_have_stacks_too),
        CASE(a_bad_request_is_told_why_in_a_form_that_pprof_prints),
        CASE(senseless_settings_are_refused), CASE(filters_and_targets_go_by_the_workloads_labels),
        CASE(with_an_address_of_their_own_stacks_are_served_only_there),
        CASE(only_the_opener_may_enter_others_roots_and_the_helpers_end_with_the_exporter),
        CASE(many_groups_take_nothing_from_the_unwinders_memory),
        CASE(a_crash_of_the_unwinder_loses_no_weight),
        CASE(a_reload_keeps_the_history_and_the_series),
        CASE(a_tracepoint_is_charged_to_the_function_that_called_into_the_kernel));
}
