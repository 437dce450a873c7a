// perf's names for the vendors' events, from the built-in tables and from JSON, and its other
// spellings. tests/perf compares the tables with perf itself.
#include <errno.h>
#include <sys/stat.h>

#include "support/machine_exporter.h"

#define FUTURE_CPU "GenuineIntel-99-1-0"

static Machine x86(const char *id) {
    Machine machine = machine_load("x86");
    machine_set_cpu(id, false);
    return machine;
}

static void assert_encodes(Machine machine, const char *event, const char *encoding) {
    const Process *process = run_on(machine, ARGS("explain", event));
    assert_string_equal(process_err(process), "");
    assert_contains(process_out(process), encoding);
}

static void unforce_pmu(UNUSED void *data) {
    unsetenv("LIBPFM_FORCE_PMU");
}

TEST(the_tables_win_over_libpfm4) {
    setenv("LIBPFM_FORCE_PMU", "spr", 1);
    test_defer(unforce_pmu, NULL);
    Machine machine = x86("GenuineIntel-6-8F-8");
    assert_encodes(machine, "topdown.bad_spec_slots", " config=0x4a4 ");
    assert_encodes(machine, "TOPDOWN:BACKEND_BOUND_SLOTS", " config=0x2a4 ");
}

TEST(the_cpu_chooses_the_table) {
    assert_encodes(x86("AuthenticAMD-25-1-1"), "ex_ret_instr", " config=0xc0 ");
    assert_encodes(x86("AuthenticAMD-25-1-1"), "ls_dc_accesses:u", " config=0x40 ");
    assert_encodes(x86("AuthenticAMD-26-2-1"), "cpu/de_no_dispatch_per_slot.backend_stalls/",
                   " config=0x100001ea0 ");
    Machine machine = machine_load("intel-server");
    machine_set_cpu("GenuineIntel-6-55-4", false);
    assert_encodes(machine, "inst_retired.any", " config=0xc0 ");
    assert_encodes(machine, "cpu_clk_unhalted.thread", " config=0x3c ");
    assert_encodes(machine, "unc_m_cas_count.rd", "pmu=uncore_imc_1 type=31 config=0x304 ");
    // The kernel has the opcode's filter in config1:41-50, whatever perf's entry says.
    machine_set("uncore_cha_0/type", "32");
    machine_set("uncore_cha_0/cpumask", "0");
    machine_set("uncore_cha_0/format/event", "config:0-7");
    machine_set("uncore_cha_0/format/umask", "config:8-15");
    assert_encodes(machine, "unc_cha_tor_inserts.ia_miss_drd", " config1=0x4043300000000 ");
    assert_contains(process_out(run_on(machine, ARGS("list", "cas_count"))),
                    "\n  unc_m_cas_count.rd\n");
    // Another CPU's name is no mistake in a fleet's config.
    assert_int_equal(run_on(machine, ARGS("explain", "ex_ret_instr"))->status, 1);
    assert_int_equal(run_on(machine, ARGS("explain", "ex_ret_instx"))->status, 2);
}

TEST(a_name_from_the_tables_counts) {
    Machine machine = machine_with_kernel(x86("AuthenticAMD-25-1-1"), "type=4 config=0x40 count=9");
    const Exposition *exposition =
        scrape(exporter_start(launch_on(machine, TEXT(SUMMED, ""), ARGS("-e", "ls_dc_accesses"))));
    assert_exactly(metric(exposition, "perf_cpu_ls_dc_accesses_total"), 9);
}

TEST(other_spellings_of_a_pmu) {
    Machine machine = machine_load("arm-server");
    assert_encodes(machine, "armv8_pmuv3/event=0x08/", "pmu=armv8_pmuv3_0 type=8 config=0x8 ");
    assert_encodes(machine, "/arm_cmn_0/hnf_cache_miss/", "pmu=arm_cmn_0 type=9 config=0x10005 ");
    assert_encodes(machine, "arm_cmn/hnf_cache_miss", "pmu=arm_cmn_0 type=9 config=0x10005 ");
    const Exposition *exposition = scrape(exporter_start(
        launch_on(machine,
                  TEXT(SUMMED "events: [arm_cmn/hnf_cache_miss, armv8_pmuv3/event=0x24,long=0/, "
                              "ll_cache_rd]",
                       "presets: []"),
                  NULL)));
    assert_exactly(metric(exposition, "perf_uncore_arm_cmn_hnf_cache_miss_total"), 123);
    assert_exactly(metric(exposition, "perf_cpu_armv8_pmuv3_event_0x24_long_0_total"), 2 * 900);
    assert_exactly(metric(exposition, "perf_cpu_ll_cache_rd_total"), 2 * 40);
}

TEST(a_name_takes_terms) {
    Machine machine = machine_load("intel-server");
    machine_set_cpu("GenuineIntel-6-6A-6", false);
    assert_encodes(machine, "uops_issued.any/cmask=1,name=busy/u", " config=0x100010e ");
    assert_encodes(machine, "uops_issued.any/name=issued/", " name=issued ");
    assert_encodes(machine, "mem-loads/ldlat=30/", " config=0x1cd config1=0x1e ");
}

TEST(perfs_other_modifiers) {
    Machine machine = machine_load("x86");
    assert_encodes(machine, "cycles:P", " modifiers=P unit= scale=1 name=cycles ");
    assert_encodes(machine, "cycles:I",
                   " exclude_idle=1 modifiers=I unit= scale=1 name=cycles_non_idle ");
    assert_encodes(machine, "cycles:e", " exclusive=1 ");
    assert_encodes(machine, "cpu/event=1/uSb", " exclude_kernel=1 ");
}

TEST(a_weak_group_falls_apart_only_if_it_must) {
    Machine machine = machine_with_kernel(machine_load("x86"),
                                          TEXT("config=5 member=1 open=%d\ncount=7", EINVAL));
    const Exposition *exposition = scrape(exporter_start(
        launch_on(machine, TEXT(SUMMED, ""),
                  ARGS("-e", "{cycles,instructions}:W,{branches,branch-misses}:W"))));
    assert_exactly(metric(exposition, "perf_cpu_branch_misses_total"), 7);
    assert_exactly(metric(exposition, "perf_cpu_branches_total"), 7);
    assert_contains(opens(), "type=0 config=0x1 cpu=0 member=1");
    assert_lacks(opens(), "type=0 config=0x1 cpu=0 member=0");
}

static Machine with_tables(Machine machine) {
    machine.flags = join_arguments(
        machine.flags, ARGS(TEXT("--path.event-tables=%s/tables", scratch_directory())));
    return machine;
}

TEST(json_tables_serve_a_newer_cpu) {
    scratch_file("tables/arch/x86/mapfile.csv", "Family-model,Version,Filename,EventType\n"
                                                "GenuineIntel-99-[12],v1,future,core\n");
    scratch_file("tables/arch/x86/future/cache.json",
                 "[{\"EventName\": \"FAR.READS\", \"EventCode\": \"0x2A,0x2B\", \"UMask\": \"0x1\","
                 "  \"CounterMask\": \"2\", \"MSRIndex\": \"0x1a6,0x1a7\", \"MSRValue\": \"0x77\"},"
                 " {\"MetricName\": \"ipc\"}]");
    Machine machine = x86(FUTURE_CPU);
    assert_int_equal(run_on(machine, ARGS("explain", "far.reads"))->status, 1);
    assert_encodes(with_tables(machine), "far.reads", " config=0x200012a config1=0x77 ");
    assert_contains(process_out(run_on(with_tables(machine), ARGS("list", "far"))), " far.reads\n");
    // A CPU that they don't know keeps the built-in ones.
    assert_encodes(with_tables(x86("AuthenticAMD-25-1-1")), "ex_ret_instr", " config=0xc0 ");
}

TEST(json_tables_inherit_and_win_over_the_built_in_ones) {
    scratch_file("tables/mapfile.csv", "0x00000000410fd4f0,v1,arm/core,core\n");
    scratch_file("tables/common.json", "[{\"EventName\": \"BR_RETIRED\", \"EventCode\": 4660}]");
    scratch_file("tables/arm/core/branch.json", "[{\"ArchStdEvent\": \"BR_RETIRED\"}]");
    Machine machine = machine_load("neoverse");
    machine_set_cpu("0x410fd4f1", false);
    assert_encodes(machine, "br_retired", " config=0x21 ");
    assert_encodes(with_tables(machine), "br_retired", " config=0x1234 ");
}

TEST(json_tables_put_the_opcode_filter_where_the_kernel_has_it) {
    scratch_file("tables/a.json", "[{\"EventName\": \"FAR.MISS\", \"Unit\": \"CHA\", "
                                  "\"EventCode\": \"0x35\", \"Filter\": \"config1=0x40433\"}]");
    Machine machine = x86(FUTURE_CPU);
    machine_set("uncore_cha_0/type", "32");
    machine_set("uncore_cha_0/cpumask", "0");
    machine_set("uncore_cha_0/format/event", "config:0-7");
    assert_encodes(with_tables(machine), "far.miss", " config1=0x4043300000000 ");
}

TEST(a_upi_flit_is_a_ninth_of_a_cache_line) {
    scratch_file("tables/a.json", "[{\"EventName\": \"FAR.SENT\", \"Unit\": \"UPI LL\", "
                                  "\"EventCode\": \"0x2\", \"ScaleUnit\": \"7.11E-06Bytes\"}]");
    Machine machine = x86("GenuineIntel-6-55-4");
    machine_set("uncore_upi_0/type", "33");
    machine_set("uncore_upi_0/cpumask", "0");
    machine_set("uncore_upi_0/format/event", "config:0-7");
    machine_set("uncore_upi_0/format/umask", "config:8-15");
    assert_encodes(machine, "upi_data_bandwidth_tx", " unit=bytes scale=7.111111111 ");
    assert_encodes(with_tables(machine), "far.sent", " unit=bytes scale=7.111111111 ");
}

static void assert_tables_refused(const char *message) {
    const Process *process = run_on(with_tables(x86(FUTURE_CPU)), ARGS("once", "--duration=0"));
    assert_int_equal(process->status, 2);
    assert_contains(process_err(process), "--path.event-tables: ");
    assert_contains(process_err(process), message);
}

static void write_repeated(const char *name, const char *piece, size_t count) {
    CLEANUP(buffer_free) Buffer text = {0};
    buffer_add_char(&text, '[');
    for (size_t i = 0; i < count; i++)
        buffer_add_text(&text, piece);
    buffer_add_text(&text, "{}]");
    scratch_file(name, buffer_string(&text));
}

TEST(broken_and_huge_tables_are_named) {
    static const char *const breaks[][2] = {
        {"[]", "tables holds no events"},
        {"[{\"EventName\": \"a\",", "a.json: "},
        {"[{\"EventName\": \"a\", \"UMask\": \"0xZ\"}]", "a.json: UMask takes a decimal or 0x"},
        {"[{\"EventName\": \"a\\n@b\"}]", "is no event name"},
        {"[{\"EventName\": \"a\", \"Filter\": \"x y\"}]", "the Filter of a is not of the form"},
    };
    assert_tables_refused("No such file or directory");
    for (size_t i = 0; i < ARRAY_SIZE(breaks); i++) {
        scratch_file("tables/a.json", breaks[i][0]);
        assert_tables_refused(breaks[i][1]);
    }
    write_repeated("tables/a.json", "{\"EventName\": \"a\"},", 50001);
    assert_tables_refused("over 50000 events");
    write_repeated("tables/a.json", TEXT("%1024s", ""), 17 << 10);
    assert_tables_refused("16 MiB");
    REQUIRE(mkfifo(TEXT("%s/tables/0.json", scratch_directory()), 0600) == 0);
    assert_tables_refused("0.json: ");
    scratch_file("tables/mapfile.csv", "nonsense\n");
    assert_tables_refused("mapfile.csv:1: not of the form");
}

TEST(a_reload_can_bring_the_first_name_of_libpfm4) {
    if (!HAVE_LIBPFM)
        skip_because("this build has no libpfm4");
    if (!IS_X86)
        skip_because("libpfm4 has x86 tables only on x86");
    setenv("LIBPFM_FORCE_PMU", "icx", 1);
    test_defer(unforce_pmu, NULL);
    Machine machine = machine_with_kernel(machine_load("x86"), "config=0x20d1 count=9");
    Exporter *exporter = exporter_start(launch_on(machine, TEXT(SUMMED, ""), RELOADABLE));
    assert_int_equal(
        reload(exporter, TEXT(SUMMED "events: ['MEM_LOAD_RETIRED:L3_MISS']", "")).status, 200);
    assert_exactly(metric(scrape(exporter), "perf_cpu_mem_load_retired_l3_miss_total"), 9);
}

int main(void) {
    require_root();
    return RUN_CASES(
        CASE(the_tables_win_over_libpfm4), CASE(the_cpu_chooses_the_table),
        CASE(a_name_from_the_tables_counts), CASE(other_spellings_of_a_pmu),
        CASE(a_name_takes_terms), CASE(perfs_other_modifiers),
        CASE(a_weak_group_falls_apart_only_if_it_must), CASE(json_tables_serve_a_newer_cpu),
        CASE(json_tables_inherit_and_win_over_the_built_in_ones),
        CASE(json_tables_put_the_opcode_filter_where_the_kernel_has_it),
        CASE(a_upi_flit_is_a_ninth_of_a_cache_line), CASE(broken_and_huge_tables_are_named),
        CASE(a_reload_can_bring_the_first_name_of_libpfm4));
}
