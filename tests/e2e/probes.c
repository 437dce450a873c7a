// Probes in programs. The cases that take long or need other software are in probes_slow.c.
#include <sys/mount.h>

#include "support/probing.h"
#include "support/sampling.h"

static const char *calls_of(const char *path) {
    return TEXT("{event: 'uprobe:%s:probed_call', name: x}", path);
}

static const char *calls_in_target(const char *path) {
    return probe_config(TEXT("{event: 'uprobe:%s:probed_call', name: x, process: t}", path),
                        probed_target());
}

static void run_calls(const char *cgroup, const char *path, int count) {
    probed_finish(probed_start(cgroup, ARGS(path, "wait", "call", TEXT("%d", count))));
}

static Exporter *count_with_engine(const char *engine, const char *path) {
    return EXPORTER(.config = TEXT("{presets: [], events: [cs, %s], collectors: {uncore: {enabled: "
                                   "false}, cgroup: {engine: %s, include: ['/**']}, %s}}",
                                   calls_of(path), engine, probed_target()));
}

TEST(a_hundred_thousand_calls_read_as_that_in_every_collector) {
    const char *path = install_probed("probed", "app");
    int calls = in_guest() ? 1000 : 100000;
    cgroup_create("/a/b");
    cgroup_create("/other");
    cgroup_create("/idle");
    const char *engines[] = {"events", HAVE_BPF ? "bpf" : "events"};
    Exporter *exporters[] = {count_with_engine(engines[0], path),
                             count_with_engine(engines[1], path)};
    Process *work =
        probed_start("/a/b", ARGS(path, "name", probed_name(), "wait", "call", TEXT("%d", calls)));
    for (size_t i = 0; i < ARRAY_SIZE(exporters); i++)
        assert_exactly(metric(scrape(exporters[i]), "perf_process_x_total{process='t'}"), 0);
    run_calls("/other", path, 700);
    probed_finish(work);
    for (size_t i = 0; i < ARRAY_SIZE(exporters); i++) {
        const Exposition *after = scrape(exporters[i]);
        assert_exactly(metric(after,
                              "perf_event_exporter_collector_info{collector='cgroup',"
                              "engine='%s'}",
                              engines[i]),
                       1);
        assert_exactly(metric(after, "perf_cgroup_x_total{cgroup='/a/b'}"), calls);
        assert_exactly(metric(after, "perf_cgroup_x_total{cgroup='/a'}"), calls);
        assert_exactly(metric(after, "perf_cgroup_x_total{cgroup='/other'}"), 700);
        assert_exactly(metric(after, "perf_cgroup_x_total{cgroup='/idle'}"), 0);
        assert_exactly(metric(after, "perf_cpu_x_total"), calls + 700);
        assert_exactly(metric(after, "perf_process_x_total{process='t'}"), calls);
    }
}

TEST(returns_count_and_a_removed_cgroup_keeps_its_last) {
    const char *path = install_probed("probed", "app");
    Exporter *exporter =
        EXPORTER(.config =
                     probe_config(TEXT("{event: 'uretprobe:%s:probed_call', name: x}", path), ""));
    cgroup_create("/a");
    run_calls("/a", path, 500);
    cgroup_remove("/a");
    assert_exactly(hits_in(exporter, "/a"), 500);
}

// A probe that they inherited would make each fork fail.
TEST(a_targets_children_start_and_count) {
    const char *path = install_probed("probed", "app");
    Process *work = probed_start(NULL, ARGS(path, "name", probed_name(), "wait", "children", "20"));
    Exporter *exporter = EXPORTER(.config = probe_config(calls_of(path), probed_target()));
    probed_finish(work);
    assert_exactly(metric(scrape(exporter), "perf_process_x_total{process='t'}"), 2000);
}

TEST(usdt_counts_every_site_and_raises_the_semaphore_meanwhile) {
    cgroup_create("/a");
    const char *builds[] = {"probed", "probed_static"};
    for (size_t i = 0; i < ARRAY_SIZE(builds); i++) {
        const char *path = install_probed(builds[i], builds[i]);
        Process *work = probed_start("/a", ARGS(path, "wait", "mark", "100", "wait", "mark", "1"));
        Exporter *exporter = EXPORTER(.config = probe_config(
                                          TEXT("{event: 'usdt:%s:test:mark', name: x}", path), ""));
        probed_step(work);
        probed_finish(probed_start("/a", ARGS(path, "wait", "mark", "10")));
        assert_exactly(hits_in(exporter, "/a"), 330);
        assert_exactly(metric(exporter->last, "perf_cpu_x_total"), 330);
        assert_int_equal(process_stop(exporter->process, SIGTERM), 0);
        probed_finish(work);
        assert_contains(process_out(work), "semaphore raised\nwaiting\nsemaphore zero");
    }
}

static Process *start_in_root(const char *cgroup, const char *root, int calls) {
    return probed_start(cgroup, ARGS("chroot", TEXT("%s/%s", scratch_directory(), root), "/bin/app",
                                     "name", probed_name(), "wait", "call", TEXT("%d", calls)));
}

static void link_file(const char *target, const char *name) {
    REQUIRE(symlink(target, TEXT("%s/%s", scratch_directory(), name)) == 0);
}

TEST(a_containers_own_file_is_followed_through_restarts) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = calls_in_target("/bin/app"));
    assert_exactly(hits_in(exporter, "/a"), 0);
    for (int life = 1; life <= 3; life++) {
        install_probed("probed_static", TEXT("root%d/opt/app-%d", life, life));
        // Links that would mean other files to the host.
        link_file("../../opt", TEXT("root%d/bin", life));
        link_file(TEXT("/opt/app-%d", life), TEXT("root%d/opt/app", life));
        Process *work = start_in_root("/a", TEXT("root%d", life), 1000);
        scrape(exporter);
        probed_finish(work);
        assert_exactly(hits_in(exporter, "/a"), 1000 * life);
    }
}

TEST(a_link_never_leads_out_of_the_container) {
    const char *outside = install_probed("probed", "outside");
    install_probed("probed_static", "root/bin/app");
    link_file(outside, "root/absolute");
    link_file("../outside", "root/relative");
    link_file("loop", "root/loop");
    REQUIRE(mkfifo(TEXT("%s/root/fifo", scratch_directory()), 0600) == 0);
    start_in_root(NULL, "root", 0);
    static const char *const cases[][2] = {{"/absolute", "No such file"},
                                           {"/relative", "No such file"},
                                           {"/../outside", "No such file"},
                                           {"/loop", "Too many levels"},
                                           {"/fifo", "not a regular file"}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Process *check = process_run(exporter_command(
            (Launch){.config = calls_in_target(cases[i][0]), .flags = ARGS("check-config")}));
        assert_int_equal(check->status, 0);
        assert_contains(process_err(check),
                        TEXT("%s in the root of the target t: %s", cases[i][0], cases[i][1]));
    }
}

static void unmount(void *path) {
    umount2(path, MNT_DETACH);
}

static void mount_image(const char *root) {
    const char *top = TEXT("%s/%s", scratch_directory(), root);
    const char *upper = TEXT("%s-upper", top);
    const char *work = TEXT("%s-work", top);
    process_output(ARGS("mkdir", top, upper, work));
    REQUIRE(mount("overlay", top, "overlay", 0,
                  TEXT("lowerdir=%s/image,upperdir=%s,workdir=%s", scratch_directory(), upper,
                       work)) == 0);
    test_defer(unmount, (void *)top);
}

// The kernel sets both containers' probes in the one file of their image.
TEST(two_containers_of_one_image_count_once_each) {
    const char *layers = scratch_directory();
    REQUIRE(mount("tmpfs", layers, "tmpfs", 0, "mode=755") == 0); // overlays don't nest
    test_defer(unmount, (void *)layers);
    install_probed("probed_static", "image/bin/app");
    mount_image("one");
    mount_image("two");
    cgroup_create("/one");
    cgroup_create("/two");
    Process *works[] = {start_in_root("/one", "one", 1000), start_in_root("/two", "two", 300)};
    Exporter *exporter = EXPORTER(.config = calls_in_target("/bin/app"));
    probed_finish(works[0]);
    probed_finish(works[1]);
    assert_exactly(hits_in(exporter, "/one"), 1000);
    assert_exactly(hits_in(exporter, "/two"), 300);
}

TEST(after_an_upgrade_the_old_and_the_new_file_count) {
    const char *path = install_probed("probed", "app");
    cgroup_create("/a");
    Process *old = probed_start("/a", ARGS(path, "name", probed_name(), "wait", "call", "1000"));
    Exporter *before = EXPORTER(.config = probe_config(calls_of(path), ""));
    size_t events = exporter_event_count(before);
    install_probed("probed_static", "app");
    WAIT_UNTIL(exporter_event_count(before) > events); // without a scrape
    scrape(before);
    Exporter *after = EXPORTER(.config = calls_in_target(path));
    probed_finish(old);
    run_calls("/a", path, 30);
    assert_exactly(hits_in(before, "/a"), 1030);
    assert_exactly(hits_in(after, "/a"), 1030);
}

TEST(a_missing_file_is_reported_and_probed_once_it_is_there) {
    const char *path = TEXT("%s/app", scratch_directory());
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(.config = probe_config(calls_of(path), ""));
    assert_string_equal(probe_state_in(exporter), "unsupported");
    assert_absent(hits_in(exporter, "/a"));
    assert_absent(metric(exporter->last, "perf_cpu_x_total"));
    assert_contains(exporter_log(exporter), "it is probed once it is there");
    install_probed("probed", "app");
    assert_string_equal(probe_state_in(exporter), "counting");
    run_calls("/a", path, 10);
    assert_exactly(hits_in(exporter, "/a"), 10);

    scratch_file("app",
                 "#!/bin/sh\n# A script has taken its place, and the count would be too low.\n");
    assert_string_equal(probe_state_in(exporter), "failed");
    assert_absent(hits_in(exporter, "/a"));
}

TEST(a_reload_misses_no_hit_and_takes_away_a_probe_that_is_dropped) {
    const char *path = install_probed("probed", "app");
    const char *mark = TEXT("'usdt:%s:test:mark'", path);
    cgroup_create("/a");
    Process *work = probed_start("/a", ARGS(path, "name", probed_name(), "wait", "call", "50000"));
    Exporter *exporter =
        EXPORTER(.config = probe_config(calls_of(path), probed_target()), .flags = RELOADABLE);
    REQUIRE(kill(work->pid, SIGUSR1) == 0);
    const char *more = probe_config(TEXT("cs, %s, %s", mark, calls_of(path)), probed_target());
    assert_int_equal(reload(exporter, more).status, 200);
    assert_int_equal(reload(exporter, probe_config(calls_of(path), probed_target())).status, 200);
    assert_int_equal(process_wait(work), 0);
    assert_exactly(hits_in(exporter, "/a"), 50000);
    assert_exactly(metric(exporter->last, "perf_cpu_x_total"), 50000);
    assert_exactly(metric(exporter->last, "perf_process_x_total"), 50000);
    WAIT_UNTIL(strstr(process_output(ARGS(path, "mark", "1")), "semaphore zero"));
}

static double napped_by(const Process *work) {
    double seconds = 0;
    for (const char *line = process_out(work); (line = strstr(line, "napped ")); line++)
        seconds += strtod(line + strlen("napped "), NULL);
    return seconds;
}

TEST(samplers_take_every_site_and_time_calls_in_a_container_across_a_reload) {
    const char *samplers =
        "{name: marks, event: 'usdt:/bin/app:test:mark', process: t, by: [cgroup, comm]}, "
        "{name: tenths, event: 'uprobe:/bin/app:probed_call', process: t, period: 10}, "
        "{name: naps, since: 'uprobe:/bin/app:probed_nap', event: 'uretprobe:/bin/app:probed_nap', "
        "process: t, unsafe: true, histogram: true, buckets: [20ms]}";
    const char *form = "{presets: [], events: [%s], samplers: [%s], collectors: {%s}}";
    cgroup_create("/a.service");
    Exporter *exporter =
        EXPORTER(.config = TEXT(form, "", samplers, probed_target()), .flags = RELOADABLE);
    double napped = 0;
    for (int life = 1; life <= 2; life++) {
        const char *root = TEXT("%s/root%d", scratch_directory(), life);
        install_probed("probed_static", TEXT("root%d/bin/app", life));
        Process *work =
            probed_start("/a.service", ARGS("taskset", "1", "chroot", root, "/bin/app", "name",
                                            probed_name(), "wait", "call", "10", "wait", "mark",
                                            "100", "call", "1000", "nap", "30", "nap", "100"));
        scrape(exporter);
        probed_step(work); // older kernels give two samples too many at an event's first hit
        double tenths = metric(scrape(exporter), "perf_sampled_tenths_total");
        REQUIRE(kill(work->pid, SIGUSR1) == 0);
        assert_int_equal(
            reload(exporter, TEXT(form, life == 1 ? "cs" : "", samplers, probed_target())).status,
            200);
        assert_int_equal(process_wait(work), 0);
        napped += napped_by(work);
        const Exposition *after = scrape(exporter);
        assert_exactly(
            metric(after, "perf_sampled_marks_total{cgroup='/a.service',comm='%s'}", probed_name()),
            300 * life);
        assert_exactly(metric(after, "perf_sampled_tenths_total"), tenths + 1000);
        assert_exactly(metric(after, "perf_sampler_samples_total{sampler='tenths'}"),
                       tenths / 10 + 100);
        assert_exactly(metric(after, "perf_sampled_naps_seconds_count"), 2 * life);
        assert_exactly(metric(after, "perf_sampled_naps_seconds_bucket{le='0.02'}"), 0);
        assert_between(metric(after, "perf_sampled_naps_seconds_sum"), 0.13 * life, napped);
        assert_exactly(metric(after, "perf_sampler_unpaired_total"), 0);
    }
}

TEST(calls_are_paired_from_another_pid_namespace_too) {
    const char *path = install_probed("probed", "app");
    const char *config =
        TEXT("{presets: [], samplers: [{name: naps, by: [], since: 'uprobe:%s:probed_nap', "
             "event: 'uretprobe:%s:probed_nap'}]}",
             path, path);
    Process *works[] = {probed_start(NULL, ARGS(path, "wait", "nap", "100")),
                        probed_start(NULL, ARGS(path, "wait", "nap", "100"))};
    Exporter *exporter = EXPORTER(.config = config, .wrapper = in_a_pid_namespace());
    REQUIRE(kill(works[0]->pid, SIGUSR1) == 0);
    probed_finish(works[1]);
    assert_int_equal(process_wait(works[0]), 0);
    assert_between(metric(scrape(exporter), "perf_sampled_naps_seconds_total"), 0.2,
                   napped_by(works[0]) + napped_by(works[1]));
}

static Process *explain(const char *event) {
    return process_run(ARGS(built_file("perf_event_exporter"), "explain", event));
}

TEST(explain_shows_each_site_or_why_there_is_none) {
    const char *path = install_probed("probed", "app");
    const char *sites = process_out(explain(TEXT("usdt:%s:test:mark,cs", path)));
    assert_int_equal(count_occurrences(sites, "pmu=uprobe"), 3);
    assert_int_equal(count_occurrences(sites, "semaphore=0x0 "), 0);
    assert_contains(sites, "name=context_switches");
    assert_contains(process_out(explain(TEXT("URETPROBE:%s:probed_call", path))), " config=0x1 ");

    process_output(ARGS("cp", path, TEXT("%s-cut", path)));
    REQUIRE(truncate(TEXT("%s-cut", path), 5000) == 0);
    static const char *const cases[][3] = {
        {"uprobe", ":probed_cal", "Did you mean 'probed_call'?"},
        {"usdt", ":test:mrak", "Did you mean 'test:mark'?"},
        {"uprobe", ":nanosleep", "has no function 'nanosleep'"},
        {"uprobe", ":mark_semaphore", "has no function"},
        {"uprobe", ":probed_choice", "(IFUNC)"},
        {"uprobe", "-cut:main", "damaged or cut short"},
        {"uretprobe", ":_start", "would crash from a return probe"}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Process *run = explain(TEXT("%s:%s%s", cases[i][0], path, cases[i][1]));
        assert_int_equal(run->status, 1);
        assert_contains(process_err(run), cases[i][2]);
    }
}

TEST(check_config_refuses_mistakes_and_warns_of_what_this_host_lacks) {
    static const struct {
        const char *events;
        int status;
        const char *message;
    } cases[] = {
        {"'uprobe:/bin/true'", 2, "write uprobe:/path:function"},
        {"'usdt:/bin/true:name'", 2, "write usdt:/path:provider:name"},
        {"'uprobe:bin/true:main'", 2, "bad probe"},
        {"{event: 'uprobe:/x:f', process: nobody}", 2, "there is no target 'nobody'"},
        {"{event: cs, process: t}", 2, "names none"},
        {"{event: cs, unsafe: true}", 2, "'unsafe' is for a uretprobe"},
        {"{event: 'uprobe:/x:f', filter: 'a == 1'}", 2, "only tracepoints take a filter"},
        {"{event: 'uprobe:/x:f', name: a}, {event: 'uprobe:/x:g', name: a}", 2, "clashes"},
        {"'uprobe:/no/such/file:f', cs", 0, "wouldn't count here: can't open /no/such/file"},
        {"{event: 'uprobe:/x:f', process: t}", 0, "no process matches the target t"},
        {"'kretprobe:vfs_read'", 0, "misses returns while more tasks are in that function"},
        {"'kprobe:tcp_*'", 2, "write kprobe:function"},
        {"'uprobe:main'", 2, "write uprobe:/path:function"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Process *run = process_run(
            exporter_command((Launch){.config = probe_config(cases[i].events, probed_target()),
                                      .flags = ARGS("check-config")}));
        assert_contains(process_err(run), cases[i].message);
        assert_int_equal(run->status, cases[i].status);
    }
}

TEST(a_kernel_whose_return_probes_kill_under_seccomp_gets_none) {
    static const struct {
        const char *release;
        const char *settings;
        bool is_refused;
    } cases[] = {{"6.8.0-60-generic", "", false},
                 {"6.11.0-29-generic", "", IS_X86},
                 {"6.12.9+bpo-amd64", "", IS_X86},
                 {"6.12.9+bpo-amd64", "unsafe: true", false},
                 {"6.12.14-200.fc41", "", false},
                 {"6.13.2-arch1-1", "", IS_X86},
                 {"6.13.12", "", false}};
    const char *path = install_probed("probed", "app");
    scratch_file("proc/self/mounts", read_text("/proc/self/mounts"));
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        scratch_file("proc/sys/kernel/osrelease", cases[i].release);
        const char *config =
            TEXT("{presets: [], events: [{event: 'uretprobe:%s:probed_call', name: x, %s}], "
                 "collectors: {cgroup: {enabled: false}}}",
                 path, cases[i].settings);
        Exporter *exporter =
            EXPORTER(.config = config,
                     .flags = ARGS(TEXT("--path.procfs=%s/proc", scratch_directory())));
        assert_string_equal(event_state(scrape(exporter), "cpu", "x"),
                            cases[i].is_refused ? "failed" : "counting");
        assert_int_equal(strstr(exporter_log(exporter), "under seccomp") != NULL,
                         cases[i].is_refused);
    }
}

// By the kernel's answer to a real probe, asked without the exporter.
static bool kernel_wants_sys_admin(const char *path) {
    const char *type = read_text("/sys/bus/event_source/devices/uprobe/type");
    Arguments command =
        join_arguments(ARGS(WITH_CAPABILITIES("+perfmon")), ARGS(path, "try", type));
    return strstr(process_output(command), "denied");
}

TEST(only_a_config_with_such_a_probe_keeps_sys_admin) {
    const char *path = install_probed("probed", "app");
    const char *config = probe_config(calls_of(path), "");
    bool is_needed = kernel_wants_sys_admin(path);
    cgroup_create("/a");
    Exporter *plain = EXPORTER(.config = probe_config("cs", ""), .flags = RELOADABLE);
    Exporter *probing = EXPORTER(.config = config);
    Exporter *lesser = EXPORTER(.config = config, .wrapper = ARGS(WITH_CAPABILITIES("+perfmon")));
    REQUIRE(!strstr(exporter_log(plain), "CAP_SYS_ADMIN"));
    assert_int_equal(keeper_of(plain), 0);
    assert_int_equal(strstr(exporter_log(probing), "CAP_SYS_ADMIN") != NULL, is_needed);
    assert_contains(reload(plain, config).body, "restart required");
    run_calls("/a", path, 10);
    assert_exactly(hits_in(probing, "/a"), 10);
    if (is_needed) {
        assert_string_equal(probe_state_in(lesser), "denied");
        assert_absent(hits_in(lesser, "/a"));
        assert_contains(exporter_log(lesser), "only CAP_SYS_ADMIN set probes");
    } else {
        assert_exactly(hits_in(lesser, "/a"), 10);
    }
}

TEST(a_reader_that_crashes_costs_only_its_probe_and_is_tried_again) {
    const char *good = install_probed("probed", "good");
    const char *bad = TEXT("%s/bad", scratch_directory());
    cgroup_create("/a");
    Gate *gate = NULL;
    Exporter *exporter = probe_with_a_gate(good, bad, &gate);
    REQUIRE(kill(gate->read.pid, SIGKILL) == 0);
    WAIT_UNTIL(text_equal(event_state(scrape(exporter), "cgroup", "y"), "failed"));
    assert_contains(exporter_log(exporter), TEXT("the process that read %s has crashed", bad));
    run_calls("/a", good, 10);
    assert_exactly(hits_in(exporter, "/a"), 10);

    gate_close(gate);
    WAIT_UNTIL(text_equal(event_state(scrape(exporter), "cgroup", "y"), "counting"));
    run_calls("/a", bad, 7);
    assert_exactly(metric(scrape(exporter), "perf_cgroup_y_total{cgroup='/a'}"), 7);
    const char *children =
        TEXT("/proc/%d/task/%d/children", keeper_of(exporter), keeper_of(exporter));
    WAIT_UNTIL(!read_text(children)[0]); // not even a zombie
}

// A /proc with hidepid makes the exporter keep CAP_SYS_PTRACE, and closed files the other one.
TEST(a_reload_adds_the_first_probe_where_the_capabilities_are_kept) {
    const char *path = install_probed("probed", "app");
    const char *proc = TEXT("%s/proc", scratch_directory());
    REQUIRE(mkdir(proc, 0755) == 0 && mount("proc", proc, "proc", 0, "hidepid=2") == 0);
    test_defer(unmount, (void *)proc);
    cgroup_create("/a");
    Exporter *exporter =
        EXPORTER(.config = probe_config("'sched:sched_process_exit'", probed_target()),
                 .flags = ARGS("--web.enable-lifecycle", "--path.procfs", proc),
                 .wrapper = ARGS(WITH_CAPABILITIES("+sys_admin,+sys_ptrace,+dac_read_search")));
    assert_int_equal(reload(exporter, probe_config(calls_of(path), probed_target())).status, 200);
    run_calls("/a", path, 10);
    assert_exactly(hits_in(exporter, "/a"), 10);
}

int main(void) {
    require_tracefs(); // for its private mount namespace
    return RUN_CASES(CASE(a_hundred_thousand_calls_read_as_that_in_every_collector),
                     CASE(returns_count_and_a_removed_cgroup_keeps_its_last),
                     CASE(a_targets_children_start_and_count),
                     CASE(usdt_counts_every_site_and_raises_the_semaphore_meanwhile),
                     CASE(a_containers_own_file_is_followed_through_restarts),
                     CASE(a_link_never_leads_out_of_the_container),
                     CASE(two_containers_of_one_image_count_once_each),
                     CASE(after_an_upgrade_the_old_and_the_new_file_count),
                     CASE(a_missing_file_is_reported_and_probed_once_it_is_there),
                     CASE(a_reload_misses_no_hit_and_takes_away_a_probe_that_is_dropped),
                     CASE(samplers_take_every_site_and_time_calls_in_a_container_across_a_reload),
                     CASE(calls_are_paired_from_another_pid_namespace_too),
                     CASE(explain_shows_each_site_or_why_there_is_none),
                     CASE(check_config_refuses_mistakes_and_warns_of_what_this_host_lacks),
                     CASE(a_kernel_whose_return_probes_kill_under_seccomp_gets_none),
                     CASE(only_a_config_with_such_a_probe_keeps_sys_admin),
                     CASE(a_reader_that_crashes_costs_only_its_probe_and_is_tried_again),
                     CASE(a_reload_adds_the_first_probe_where_the_capabilities_are_kept));
}
