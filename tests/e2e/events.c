// Events by the names that perf gives them, on the real kernel.

#include "support/cgroup_exporter.h"
#include "support/judges.h"
#include "support/mounting.h"

#define PROGRAM built_file("perf_event_exporter")

// The number after the key in perf's dump or in our logfmt; both leave zeros out.
static uint64_t number_after(const char *text, const char *key) {
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 0) : 0;
}

static void assert_same_attr(const char *event, const char *theirs, const char *ours) {
    static const char *const fields[][2] = {
        {"  type ", " type="},
        {"  config ", " config="},
        {"config1 } ", " config1="},
        {"config2 } ", " config2="},
        {"  bp_type ", " bp_type="},
        {"  exclude_user ", " exclude_user="},
        {"  exclude_kernel ", " exclude_kernel="},
        {"  exclude_hv ", " exclude_hv="},
        {"  exclude_host ", " exclude_host="},
        {"  pinned ", " pinned="},
        {"  precise_ip ", " precise_ip="},
        {"  exclude_guest ", " exclude_guest="},
    };
    // Unasked, this perf leaves guests out; we count a VM's work to its cgroup.
    const char *modifiers = strstr(ours, " modifiers=");
    REQUIRE(modifiers);
    bool names_guests =
        strpbrk(TEXT("%.*s", (int)strcspn(modifiers + 1, " ") + 1, modifiers), "GH");
    for (size_t i = 0; i < ARRAY_SIZE(fields) - !names_guests; i++)
        if (number_after(theirs, fields[i][0]) != number_after(ours, fields[i][1]))
            FAIL_TEST("%s differs in%s\n%s\n%s", event, fields[i][1], theirs, ours);
}

static void assert_encodes_like_perf(const char *event) {
    const char *dump =
        process_err(process_run(ARGS("perf", "stat", "-vv", "-C0", "-e", event, "true")));
    const char *attr = strstr(dump, "perf_event_attr:");
    if (!attr)
        FAIL_TEST("perf didn't take %s: %s", event, dump);
    const char *end = strstr(attr, "\n---");
    REQUIRE(end);
    assert_same_attr(event, TEXT("%.*s", (int)(end - attr), attr),
                     process_output(ARGS(PROGRAM, "explain", event)));
}

static size_t compare_listed(const char *kind, size_t stride) {
    char *rest = (char *)process_output(ARGS("perf", "list", "--raw-dump", kind));
    size_t compared = 0;
    size_t seen = 0;
    // perf makes up the *_time events itself; the kernel has no such.
    for (const char *event; (event = strsep(&rest, " \n"));) {
        if (event[0] && !text_ends_with(event, "_time") && seen++ % stride == 0) {
            assert_encodes_like_perf(event);
            compared++;
        }
    }
    print_message("%zu of perf's %s events compared\n", compared, kind);
    return compared;
}

TEST(all_that_perf_lists_is_encoded_alike) {
    assert_in_range(compare_listed("sw", 1), 12, 99);
    assert_in_range(compare_listed("tracepoint", 80), 10, 999);
}

// perf lists these only where there is a PMU, but encodes them anywhere.
TEST(all_generic_hardware_events_are_encoded_alike) {
    char names[] = "cycles instructions cache-references cache-misses branches branch-misses "
                   "bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles "
                   "L1-dcache-loads L1-dcache-load-misses L1-dcache-stores L1-dcache-store-misses "
                   "L1-dcache-prefetches L1-dcache-prefetch-misses L1-icache-loads "
                   "L1-icache-load-misses L1-icache-prefetches L1-icache-prefetch-misses "
                   "LLC-loads LLC-load-misses LLC-stores LLC-store-misses LLC-prefetches "
                   "LLC-prefetch-misses dTLB-loads dTLB-load-misses dTLB-stores dTLB-store-misses "
                   "dTLB-prefetches dTLB-prefetch-misses iTLB-loads iTLB-load-misses branch-loads "
                   "branch-load-misses node-loads node-load-misses node-stores node-store-misses "
                   "node-prefetches node-prefetch-misses";
    for (char *rest = names; rest;)
        assert_encodes_like_perf(strsep(&rest, " "));
}

// perf's other `pmu` events come from tables of its own, which are not the kernel's.
TEST(all_aliases_in_sysfs_are_encoded_alike) {
    char *rest = (char *)process_output(ARGS(PROGRAM, "list", "*/*/"));
    size_t compared = 0;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (text_after(line, "  ") && !strstr(line, "topdown-")) {
            assert_encodes_like_perf(line + 2);
            compared++;
        }
    }
    assert_in_range(compared, 1, 9999);
}

// clang-format off
static const char *const forms[] = { "cpu-cycles", "cycles:u", "cycles:k", "cycles:h",
    "cycles:uk", "cycles:kh", "cycles:G", "cycles:H", "cycles:GH", "cycles:uH", "cycles:kG",
    "cycles:D", "instructions:uD", "branch-instructions", "branch-misses:u",
    "idle-cycles-frontend", "cs", "faults:u", "migrations", "l1d-write-miss",
    "L1-icache-load-misses:k", "L2-loads", "d-tlb-miss", "LLC-misses", "r1a8", "r00c0:u",
    "rdeadbeef00", "{cycles,instructions}:u",
    "{cs:k,faults}", "cycles/name=x/", "cs/name=y/u", "software/config=3/",
    "software/config=0x2,config1=5,config2=0x10/k", "mem:0x1000", "mem:0x1000:r",
    "mem:4096/8:w", "mem:0x1000/2:rw:u", "mem:0x1000:x", "sched:sched_switch",
    "sched:sched_wakeup_n*", "syscalls:sys_enter_getppid:k",
#ifdef __aarch64__
    "armv8_pmuv3/event=0x11/", "armv8_pmuv3/event=8,long/u", "armv8_pmuv3/cpu_cycles,long=1/",
    "inst_retired",
#else
    "msr/event=4/", "msr/TSC/", "msr/tsc,name=z/", "tsc",
    "uprobe/retprobe,ref_ctr_offset=0x20/",
#endif
};
// clang-format on

TEST(written_forms_are_encoded_alike) {
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++)
        assert_encodes_like_perf(forms[i]);
}

TEST(a_hundred_thousand_system_calls_read_as_exactly_that) {
    cgroups_create("/c", 2);
    Exporter *exporter =
        EXPORTER(.config = cgroup_config(""),
                 .flags = ARGS("-e", "syscalls:sys_enter_getp[p]id,SYSCALLS:sys_exit_getppid"));
    WORK("/c0", ANY_CPU, "getppid", "100000");
    assert_exactly(
        metric(scrape(exporter), "perf_cgroup_syscalls_sys_enter_getppid_total{cgroup='/c0'}"),
        100000);
    assert_exactly(metric(exporter->last, "perf_cgroup_syscalls_sys_exit_getppid_total"), 100000);
}

TEST(filters_apply_and_a_bad_one_spoils_only_its_event) {
    cgroup_create("/a");
    Exporter *exporter = EXPORTER(
            .config = TEXT(
                "%sevents: [{event: 'syscalls:sys_enter_write', name: big, filter: 'count > 999'},"
                " {event: 'syscalls:sys_enter_write', name: bad, filter: 'nosuch > 1'}]",
                cgroup_config("")));
    WORK("/a", ANY_CPU, "writes", "300", "1000", "writes", "500", "999");
    assert_exactly(metric(scrape(exporter), "perf_cgroup_big_total"), 300);
    assert_string_equal(event_state(exporter->last, "cgroup", "bad"), "failed");
    assert_contains(exporter_log(exporter), "rejects the filter");
}

TEST(any_tracepoint_makes_a_valid_name) {
    scratch_file("tracing/events/xhci-hcd/xhci_urb_enqueue/id", "77\n");
    assert_contains(process_output(ARGS(PROGRAM, "explain", "xhci-hcd:xhci_urb_enqueue",
                                        "--path.tracefs", scratch_directory())),
                    "type=2 config=0x4d config1=0x0 config2=0x0 modifiers= unit= scale=1 "
                    "name=xhci_hcd_xhci_urb_enqueue ");
}

static const Process *count_switches_with_mounts(const char *mounts, Arguments wrapper) {
    scratch_file("proc/self/mounts", mounts);
    return process_run(exporter_command(
        (Launch){.wrapper = wrapper,
                 .flags = ARGS("once", "--duration=0", "-e", "sched:sched_switch",
                               TEXT("--path.procfs=%s/proc", scratch_directory()))}));
}

TEST(tracefs_is_found_or_its_absence_explained) {
    const Process *process = count_switches_with_mounts("", NULL);
    assert_contains(process_err(process),
                    "unsupported: tracefs is not mounted; run 'mount -t tracefs");
    const char *marker = scratch_file("debug/tracing/marker", "");
    const char *inside = TEXT("%.*s", (int)(strlen(marker) - strlen("/marker")), marker);
    REQUIRE(mount("tracefs", inside, "tracefs", 0, NULL) == 0);
    test_defer(unmount, (void *)inside);
    const char *debugfs = TEXT("none %s/debug debugfs rw 0 0\n", scratch_directory());
    process = count_switches_with_mounts(debugfs, NULL);
    assert_string_equal(
        event_state(exposition_parse(process_out(process)), "cpu", "sched_sched_switch"),
        "counting");
    process = count_switches_with_mounts(debugfs, ARGS(AS_NOBODY));
    assert_contains(process_err(process), "denied: tracefs at ");
}

TEST(a_tracepoint_that_isnt_here_is_only_unsupported) {
    const Process *process = process_run(exporter_command(
        (Launch){.flags = ARGS("once", "--duration=0", "-e", "sched:sched_swich,cs")}));
    assert_int_equal(process->status, 0);
    assert_contains(process_err(process), "unsupported: sched:sched_swich: this host has no such "
                                          "event; the nearest is 'sched:sched_switch'");
}

// The time stamp counter ticks at one rate, so ticks per second enabled must be the same.
TEST(the_tsc_agrees_with_perf) {
    const char *csv = process_err(
        process_run(ARGS("perf", "stat", "-C0", "-x,", "-e", "msr/tsc/", "sleep", "0.3")));
    const char *run_time = strstr(csv, "msr/tsc/,");
    REQUIRE(run_time);
    double hertz =
        perf_stat_count(csv, "msr/tsc/") / strtod(run_time + strlen("msr/tsc/,"), NULL) * 1e9;
    const Exposition *ours = exposition_parse(process_output(
        exporter_command((Launch){.flags = ARGS("once", "--duration=300ms", "-e", "msr/tsc/")})));
    assert_near(metric(ours, "perf_cpu_msr_tsc_total{cpu='0'}") /
                    metric(ours, "perf_cpu_time_enabled_seconds_total{cpu='0'}"),
                hertz, 1);
}

int main(void) {
    require_tracefs();
    if (!IS_X86)
        cmocka_set_skip_filter("the_tsc_*"); // leaves it out; other CPUs have no such PMU
    return RUN_CASES(
        CASE(all_that_perf_lists_is_encoded_alike), CASE(all_aliases_in_sysfs_are_encoded_alike),
        CASE(all_generic_hardware_events_are_encoded_alike), CASE(written_forms_are_encoded_alike),
        CASE(a_hundred_thousand_system_calls_read_as_exactly_that),
        CASE(filters_apply_and_a_bad_one_spoils_only_its_event),
        CASE(any_tracepoint_makes_a_valid_name), CASE(tracefs_is_found_or_its_absence_explained),
        CASE(a_tracepoint_that_isnt_here_is_only_unsupported), CASE(the_tsc_agrees_with_perf));
}
