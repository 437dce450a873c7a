// `doctor` tries the real thing and names remedies.
#include <errno.h>
#include <sys/stat.h>

#include "support/machine.h"
#include "support/pages.h"

static const char *doctor(int status, Launch launch) {
    launch.flags = join_arguments(ARGS("doctor"), launch.flags);
    const Process *process = process_run(exporter_command(launch));
    if (process->status != status)
        FAIL_TEST("doctor ended with %d:\n%s%s", process->status, process_out(process),
                  process_err(process));
    assert_string_equal(process_err(process), "");
    return process_out(process);
}

#define DOCTOR(status, ...) doctor(status, (Launch){__VA_ARGS__})

TEST(the_defaults_pass_whatever_hardware_there_is) {
    cgroup_create("/a");
    const char *table = DOCTOR(0, .config = "");
    static const char *const checks[] = {"PMU",          "paranoid level", "capabilities",
                                         "seccomp",      "self-check",     "user-space reads",
                                         "cgroups",      "tracefs",        "descriptors",
                                         "locked memory"};
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
        assert_contains(table, TEXT("\n%s  ", checks[i]));
    assert_contains(table, ", 1 selected\n");
    assert_contains(
        table, "cpu_clock_seconds, context_switches, cpu_migrations, page_faults, major_faults\n");
}

TEST(an_event_that_was_asked_for_and_cant_count_fails) {
    const char *table = DOCTOR(1, .flags = ARGS("-e", "cs,nosuch/event=1/"));
    assert_contains(table, "cgroup, cpu        FAIL   unsupported: nosuch_event_1\n");
    assert_contains(table, "cpu                ok     counting: context_switches\n");
}

TEST(doctor_once_and_the_page_miss_the_same_things) {
    const char *config = "{presets: [], events: [cs, nosuch/event=1/], collectors: {cgroup: "
                         "{engine: events, max_cgroups: 1}}}";
    const char *remedy = "2 cgroups are kept out; raise collectors.cgroup.max_cgroups";
    cgroups_create("/c", 3);
    const char *table = DOCTOR(1, .config = config);
    assert_contains(table, "\ncgroup, cpu        FAIL   unsupported: nosuch_event_1\n");
    assert_contains(after(table, "\nlimits             FAIL   limited\n"), remedy);

    table = process_output(exporter_command(
        (Launch){.config = config, .flags = ARGS("once", "--format=table", "--duration=0")}));
    assert_contains(table, "\nmissing: nosuch_event_1 (cgroup, cpu collectors, unsupported): ");
    assert_contains(table, TEXT("\nmissing: limits (limited): %s", remedy));

    table = page(EXPORTER(.config = config), "/");
    assert_int_equal(count_occurrences(table, "nosuch_event_1"), 1);
    assert_contains(table, ">cgroup, cpu<td class=\"bad\">unsupported<td>nosuch_event_1<small>");
    assert_contains(table, TEXT(">limits<td class=\"bad\">limited<td><small>%s", remedy));
}

TEST(each_refusal_gets_its_command) {
    assert_contains(DOCTOR(1, .wrapper = ARGS(AS_NOBODY)), "setcap cap_perfmon");
    assert_contains(
        DOCTOR(1, .wrapper = ARGS(built_file("tests/deny"), "perf_event_open", TEXT("%d", EPERM))),
        "a filter is set, and perf_event_open is refused");
    assert_contains(DOCTOR(1, .flags = ARGS("--path.cgroupfs=/proc")), "check --path.cgroupfs");
    cgroups_create("/c", 50);
    assert_contains(DOCTOR(1, .config = "collectors: {cgroup: {engine: events}}",
                           .wrapper = ARGS("prlimit", "--nofile=200")),
                    "run 'ulimit -n ");
}

static const char *doctor_with(const char *pressure, const char *restriction, const char *label) {
    static unsigned runs;
    const char *name = TEXT("proc%u", ++runs);
    scratch_file(TEXT("%s/sys/kernel/kptr_restrict", name), restriction);
    scratch_file(TEXT("%s/self/attr/current", name), label);
    if (pressure)
        scratch_file(TEXT("%s/pressure/memory", name), pressure);
    const char *procfs = TEXT("%s/%s", scratch_directory(), name);
    process_output(ARGS("ln", "-s", "/proc/cpuinfo", "/proc/stat", procfs));
    return process_out(process_run(exporter_command((Launch){
        .config = "{presets: [], events: [cs], samplers: [{name: f, event: faults, stacks: true}]}",
        .flags = ARGS("doctor", "--collector.scheduler", "--path.procfs", procfs)})));
}

TEST(what_a_distribution_turns_off_is_named_with_its_remedy) {
    const char *strict = doctor_with(NULL, "2\n", "system_u:system_r:container_t:s0:c1,c2");
    const char *plain = doctor_with("some avg10=0.00 avg60=0.00 avg300=0.00 total=0\n", "1\n",
                                    "system_u:system_r:spc_t:s0");
    assert_contains(plain, "the unwinder runs");
    static const char *const remedies[] = {"psi=1", "kptr_restrict=1", "spc_t"};
    for (size_t i = 0; i < ARRAY_SIZE(remedies); i++) {
        assert_contains(strict, remedies[i]);
        assert_lacks(plain, remedies[i]);
    }
}

TEST(a_cgroups_name_cant_command_the_terminal) {
    const char *slice = "/a\033[2J\x9b.slice";
    cgroup_create(slice);
    REQUIRE(chmod(cgroup_directory(slice), 0700) == 0);
    const char *table = DOCTOR(1, .wrapper = ARGS(WITH_CAPABILITIES("+perfmon,+bpf")));
    assert_contains(table, "/a\\x1b[2J\uFFFD9b.slice, so new cgroups in it may be missed");
    assert_lacks(table, "\033");
}

// A default preset that the hardware lacks is no failure, also once it is written out.
TEST(the_canonical_form_of_a_config_gets_the_same_verdict) {
    static const char *const configs[] = {"", "raw: true",
                                          "collectors: {cgroup: {engine: events}}"};
    cgroup_create("/a");
    for (size_t i = 0; i < ARRAY_SIZE(configs); i++) {
        DOCTOR(0, .config = configs[i]);
        DOCTOR(0, .config = process_output(exporter_command(
                      (Launch){.config = configs[i], .flags = ARGS("check-config")})));
    }
}

static void assert_row(const char *table, const char *check, const char *verdict) {
    const char *row = TEXT("\n%-18s %-6s expected ", check, verdict);
    if (!strstr(table, row))
        FAIL_TEST("no row%s\nin:\n%s", row, table);
}

TEST(a_known_load_is_counted_in_a_cgroup_that_is_then_removed) {
    const char *table = DOCTOR(0, .config = "");
    assert_row(table, "cgroup by events", "ok");
    assert_contains(table, "\ncgroup by bpf ");
    assert_string_equal(
        process_output(ARGS("find", sandbox_directory(), "-mindepth", "1", "-type", "d")), "");
}

// The loop has 10,000,000 rounds of two instructions.
TEST(a_pmu_that_miscounts_fails) {
    const char *table = DOCTOR(1, .config = "presets: [software]",
                               .kernel = "thread=1 config=1 open=0 step=20000100\n"
                                         "thread=1 config=4 open=0 step=10200000");
    assert_row(table, "known instructions", "ok");
    assert_contains(table, "FAIL   expected 10000000 branches, measured 10200000: +2.00%");
}

TEST(topdown_is_held_to_the_known_loop) {
    Machine machine = machine_load("x86");
    machine_set_cpu("AuthenticAMD-25-11-1", false);
    machine_set("proc/self/mounts", read_text("/proc/self/mounts"));
    machine_set("system/cpu/{online,possible}", read_text("/sys/devices/system/cpu/online"));
    for (int is_right = 0; is_right < 2; is_right++) {
        const char *kernel =
            TEXT("thread=1 open=0\nconfig=0x76 step=10000000\n"
                 "config=0x100001ea0 step=%d\ntype=4 config=0x1000001a0 step=0\ntype=4 step=%d",
                 is_right ? 50000000 : 90000000, is_right ? 10000000 : 0);
        // Either way it fails, since this PMU counts no instructions.
        const char *table = DOCTOR(1, .flags = machine.flags, .kernel = kernel);
        assert_row(table, "top-down parts", is_right ? "ok" : "FAIL");
        assert_row(table, "top-down retiring", is_right ? "ok" : "FAIL");
    }
}

int main(void) {
    require_root();
    return RUN_CASES(CASE(what_a_distribution_turns_off_is_named_with_its_remedy),
                     CASE(a_known_load_is_counted_in_a_cgroup_that_is_then_removed),
                     CASE(a_pmu_that_miscounts_fails), CASE(topdown_is_held_to_the_known_loop),
                     CASE(the_defaults_pass_whatever_hardware_there_is),
                     CASE(an_event_that_was_asked_for_and_cant_count_fails),
                     CASE(doctor_once_and_the_page_miss_the_same_things),
                     CASE(each_refusal_gets_its_command),
                     CASE(a_cgroups_name_cant_command_the_terminal),
                     CASE(the_canonical_form_of_a_config_gets_the_same_verdict));
}
