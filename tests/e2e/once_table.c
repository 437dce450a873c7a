// What `once` prints for people, and what it says when counts are estimated, partial or missing.
// Hardware events come from the scripted kernel.
#include <errno.h>
#include <signal.h>

#include "support/machine_exporter.h"
#include "support/once.h"

// The process collector wants to find itself in the machine's procfs.
static const char *table_on(Machine machine, const char *config, Arguments flags) {
    Launch launch = launch_on(machine, config, flags);
    launch.wrapper = ARGS("sh", "-c", "ln -s $$ $0/proc/self && exec \"$@\"", scratch_directory());
    return process_output(once_command(launch));
}

static Machine x86_with(const char *script) {
    Machine machine = machine_load("x86");
    machine_set_cpu("AuthenticAMD-25-11-1", false);
    return machine_with_kernel(machine, script);
}

// Instructions go by steps, since the PMU's self-check reads them too.
TEST(ratios_and_multiplexing_are_shown) {
    Machine machine = x86_with("thread=1 open=0\n"
                               "type=0 config=0 count=1000050\n"
                               "type=0 config=1 step=2000100\n"
                               "type=0 config=2 count=4000 running=250000000\n"
                               "type=0 config=3 count=500\n"
                               "type=1 config=0 count=400020\n");
    const char *table = table_on(machine, NULL, ARGS("--format=table", "--", "true"));
    assert_string_equal(line_with(table, "cycles"), "1000050 cycles 2.50 GHz");
    assert_string_equal(line_with(table, "instructions"), "2000100 instructions 2.00 IPC");
    assert_string_equal(line_with(table, "cache_misses"),
                        "2000 cache_misses 12.5% of cache_references (multiplexed: scaled from "
                        "25.0% of the time)");
    assert_contains(table, " 1,000,050 ");
    assert_lacks(table, "missing");
}

TEST(topdown_is_shown_as_shares_of_the_slots) {
    Machine machine = x86_with("type=4 open=0\nconfig=0x76 count=1000\nconfig=0xc1 count=1500\n"
                               "config=0x7aa count=1800\nconfig=0x1000001a0 count=600\n"
                               "config=0x100001ea0 count=3000\n");
    const char *table = table_on(machine, "presets: [topdown]", ARGS("--repeat=2", "--", "true"));
    assert_string_equal(line_with(table, "_retiring"),
                        "1500 ± 0.0% topdown_retiring 25.0% of slots");
    assert_string_equal(line_with(table, "_bad_spec"), "300 ± 0.0% topdown_bad_spec 5.0% of slots");
    assert_string_equal(line_with(table, "_fe_"), "600 ± 0.0% topdown_fe_bound 10.0% of slots");
    assert_string_equal(line_with(table, "_be_"), "3000 ± 0.0% topdown_be_bound 50.0% of slots");
    assert_string_equal(line_with(table, "_smt_"),
                        "600 ± 0.0% topdown_smt_contention 10.0% of slots");
}

TEST(what_never_got_a_counter_has_no_value_and_no_ratio) {
    Machine machine =
        x86_with("type=0 config=4 open=0 running=0\ntype=0 config=5 open=0 count=70\n");
    const char *table =
        table_on(machine, NULL,
                 ARGS("--format=table", "-e", "branches,branch-misses,bus-cycles", "--", "true"));
    assert_string_equal(line_with(table, "branches"), "- branches (not counted)");
    assert_exactly(value_of(table, "branch_misses"), 70);
    assert_lacks(table, "% of");
    assert_contains(table, "missing: branches (process collector, starved)");
    assert_contains(table, "missing: bus_cycles (process collector, unsupported)");
}

// Each kind of core ran the command for a part of its time, which is no multiplexing.
TEST(a_hybrid_cpus_cores_are_summed) {
    Machine machine = machine_with_kernel(machine_load("intel-hybrid"),
                                          "config=0x400000000 open=0 running=750000000\n"
                                          "config=0xa00000000 open=0 running=250000000\n");
    const char *table =
        table_on(machine, NULL, ARGS("--format=table", "-e", "cycles", "--", "true"));
    assert_exactly(value_of(table, "cycles"), 300 + 200);
    assert_lacks(table, "multiplexed");
}

TEST(the_machine_and_each_cgroup_have_their_ratios) {
    cgroup_create("/a");
    Launch launch =
        launch_on(machine_load("x86"), "{presets: [ipc], collectors: {cgroup: {engine: events}}}",
                  ARGS("--format=table", "--duration=0"));
    launch.whole_host = false;
    launch.kernel = "type=0 config=0 step=1000\ntype=0 config=1 step=1500\n";
    const char *table = process_output(once_command(launch));
    assert_contains(line_with(table, "instructions"), "instructions 1.50 IPC");
    assert_string_equal(line_with(table, "workload"), "cycles instructions IPC workload");
    assert_string_equal(line_with(table, " /a"), "1000 1500 1.50 /a");
}

// The command moves the scripted kernel on.
TEST(a_cgroups_estimate_is_marked) {
    cgroup_create("/a");
    Machine machine = x86_with("type=0 config=0 open=0 count=0\n");
    machine_set("proc/sys/kernel/osrelease", "6.1.0");
    const char *later =
        scratch_file("later", "type=0 count=100 enabled=2000000000 running=1400000000");
    const char *table = table_on(machine, "collectors: {cgroup: {engine: events}}",
                                 ARGS("--format=table", "-e", "cycles", "--collector.cgroup",
                                      "--path.cgroupfs", sandbox_directory(), "--", "mv", later,
                                      TEXT("%s/kernel", scratch_directory())));
    assert_string_equal(line_with(table, " /a"), "~250 /a");
    assert_contains(table, "~ multiplexed: scaled from 40.0% of the time");
}

TEST(the_busiest_cgroups_come_first_and_their_names_stay_text) {
    const char *busy = "/z\033[2J\xc2\x9b";
    cgroups_create("/idle", 21);
    cgroup_create(busy);
    const char *config = "{presets: [], events: [faults], samplers: [{name: f, event: faults, "
                         "period: 1, by: [cgroup]}]}";
    const char *table = process_output(once_command(
        (Launch){.config = config,
                 .flags = ARGS("--format=table", "--collector.cgroup", "--collector.sampler", "--",
                               built_file("tests/workload"), cgroup_directory(busy), "-1", "faults",
                               "20000")}));
    const char *rows = strstr(table, "page_faults  workload\n");
    REQUIRE(rows);
    assert_near(strtod(line_with(strchr(rows, '\n') + 1, " /"), NULL), 20000, 1);
    assert_contains(line_with(rows, " /"), " /z\\x1b[2J\\u009b");
    assert_contains(rows, "and 2 less busy");
    assert_contains(table, "\nperf_sampled_f:\n");
    assert_lacks(table, "\033");
}

TEST(workloads_go_by_their_short_names_and_namesakes_stay_apart) {
    cgroup_create("/system.slice/db.service");
    cgroup_create("/a.slice/web.service");
    cgroup_create("/b.slice/web.service");
    const char *config = "{presets: [], events: [faults], samplers: [{name: f, event: faults, "
                         "period: 1, by: [cgroup]}]}";
    const char *script = "$0 $1 -1 faults 3000 && $0 $2 -1 faults 1000";
    const char *table = process_output(once_command(
        (Launch){.config = config,
                 .flags = ARGS("--format=table", "--collector.cgroup", "--collector.sampler", "--",
                               "sh", "-c", script, built_file("tests/workload"),
                               cgroup_directory("/a.slice/web.service"),
                               cgroup_directory("/b.slice/web.service"))}));
    assert_string_equal(line_with(table, "db.service"), "0 db.service");
    assert_near(strtod(line_with(table, " web.service /a.slice/web.service"), NULL), 3000, 5);
    assert_near(strtod(line_with(table, " web.service /b.slice/web.service"), NULL), 1000, 5);
    const char *sampled = strstr(table, "\nperf_sampled_f:\n");
    REQUIRE(sampled);
    assert_int_equal(count_occurrences(sampled, " web.service\n"), 2);
}

static void assert_counts_nothing(Launch launch, const char *reason) {
    const Process *process = process_run(once_command(launch));
    assert_int_equal(process->status, 1);
    assert_contains(line_with(process_err(process), "nothing is counted"), reason);
    assert_lacks(process_out(process), "it ran");
    if (process_out(process)[0])
        assert_exactly(metric(exposition_parse(process_out(process)),
                              "perf_event_exporter_scrape_collector_success"),
                       0);
}

TEST(counting_nothing_is_a_failure_with_its_reason) {
    const char *vm = TEXT("type=0 open=%d", ENOENT);
    const char *by_events = "collectors: {cgroup: {engine: events}}";
    Arguments now = ARGS("--duration=0");
    assert_counts_nothing((Launch){by_events, ARGS("--duration=0", "-e", "cycles"), .kernel = vm},
                          "cycles: unsupported: this machine has no hardware PMU");
    assert_counts_nothing((Launch){TEXT("%s\npresets: [ipc]", by_events), now, .kernel = vm},
                          "no hardware PMU");
    assert_counts_nothing(
        (Launch){.flags = ARGS("-e", "cycles", "--", "echo", "it ran"), .kernel = vm},
        "no hardware PMU");
    assert_counts_nothing(
        (Launch){.flags = ARGS("--duration=0", "-e", "cs"), .wrapper = ARGS(AS_NOBODY)}, "denied");
    assert_counts_nothing(
        (Launch){"collectors: {process: {targets: [{name: t, comm: no-such-one}]}}",
                 .flags = ARGS("--duration=0", "--no-collector.cpu", "--no-collector.cgroup",
                               "--no-collector.uncore")},
        "no process of any target");
    // The memory controllers count by default, but they are not what was asked for.
    assert_counts_nothing(launch_on(machine_with_kernel(machine_load("intel-server"), vm), NULL,
                                    ARGS("--duration=0", "--no-collector.cgroup", "-e", "cycles")),
                          "cycles: unsupported");
    process_output(
        once_command((Launch){by_events, ARGS("--duration=0", "-e", "cycles,cs"), .kernel = vm}));
}

TEST(a_target_that_isnt_there_from_the_start_gives_a_warning) {
    const char *name = TEXT("late%d", getpid());
    Process *once = process_start(once_command((Launch){
        .config =
            TEXT("{presets: [], events: [faults], collectors: {process: {targets: [{name: "
                 "early, pid: %d}, {name: late, comm: %s}, {name: never, comm: no-such-one}]}}}",
                 getpid(), name),
        .flags = ARGS("--duration=1h")}));
    WAIT_UNTIL(strstr(process_err(once), "no process matches the target late"));
    const Process *work = work_start(NULL, ANY_CPU, ARGS("name", name, "stop"));
    WAIT_UNTIL(text_after(read_text(TEXT("/proc/%d/comm", work->pid)), name));
    assert_int_equal(process_stop(once, SIGINT), 0);
    const char *log = process_err(once);
    assert_contains(line_with(log, "the target late started during"), "use 'once -- COMMAND'");
    assert_contains(line_with(log, "the target never was never found"), "use 'once -- COMMAND'");
    assert_lacks(log, "target early");
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(ratios_and_multiplexing_are_shown), CASE(topdown_is_shown_as_shares_of_the_slots),
        CASE(what_never_got_a_counter_has_no_value_and_no_ratio),
        CASE(a_hybrid_cpus_cores_are_summed), CASE(the_machine_and_each_cgroup_have_their_ratios),
        CASE(a_cgroups_estimate_is_marked),
        CASE(the_busiest_cgroups_come_first_and_their_names_stay_text),
        CASE(workloads_go_by_their_short_names_and_namesakes_stay_apart),
        CASE(counting_nothing_is_a_failure_with_its_reason),
        CASE(a_target_that_isnt_there_from_the_start_gives_a_warning));
}
