#include "collectors/linux/events/preset_table.h"

#include <stdio.h>
#include <string.h>

#define RECIPES(...) ((const Recipe[]){__VA_ARGS__, {0}})

// Top-down. Each recipe is one group, with a counter to spare for the NMI watchdog. Where that
// leaves no room for one of the vendor's events, it is worked out from the others.

#define REST_IS(part, a, b, c)                                                                     \
    "topdown_" part " = slots - topdown_" a " - topdown_" b " - topdown_" c

// clang-format off
#define SKYLAKE_EVENTS(any) \
    {{"cycles", "event=0x3c" any}, {"undelivered", "event=0x9c,umask=1"}, \
     {"retired", "event=0xc2,umask=2"}, {"issued", "event=0x0e,umask=1"}, \
     {"recovery_cycles", "event=0x0d,umask=1" any}}
#define SKYLAKE_FORMULAS(width) \
    "slots = " width " * cycles; topdown_retiring = retired; topdown_fe_bound = undelivered;" \
    "topdown_bad_spec = issued - retired + " width " * recovery_cycles;" \
    REST_IS("be_bound", "retiring", "fe_bound", "bad_spec")

#define INTEL_METRICS \
    {"retiring", "topdown-retiring"}, {"bad_spec", "topdown-bad-spec"}, \
    {"fe_bound", "topdown-fe-bound"}, {"be_bound", "topdown-be-bound"}
// For hypervisors that don't pass the metrics register through.
#define INTEL_GENERAL \
    {"all_slots", "event=0xa4,umask=1"}, {"retiring", "event=0xc2,umask=2"}, \
    {"fe_bound", "event=0x9c,umask=1"}, {"be_bound", "event=0xa4,umask=2"}
#define ICELAKE_CORRECTIONS \
    {"dropped", "event=0x0d,umask=0x10"}, {"clears", "event=0x0d,umask=1,cmask=1,edge=1"}
#define SAPPHIRERAPIDS_CORRECTIONS {"dropped", "event=0xad,umask=0x10"}
// The metrics are fractions of 8 bits, whose sum is only roughly the slots.
#define METRICS_FORMULAS(frontend, backend) \
    "slots = all_slots; scale = slots / (retiring + bad_spec + fe_bound + be_bound);" \
    "topdown_retiring = scale * retiring; topdown_fe_bound = scale * fe_bound" frontend ";" \
    "topdown_be_bound = scale * be_bound" backend ";" \
    REST_IS("bad_spec", "retiring", "fe_bound", "be_bound")
#define GENERAL_FORMULAS(frontend, backend) \
    "slots = all_slots; topdown_retiring = retiring; topdown_fe_bound = fe_bound" frontend ";" \
    "topdown_be_bound = be_bound" backend ";" \
    REST_IS("bad_spec", "retiring", "fe_bound", "be_bound")
#define ATOM_FORMULAS(slots) \
    "slots = " slots "; topdown_retiring = retiring; topdown_bad_spec = bad_spec;" \
    "topdown_fe_bound = fe_bound; topdown_be_bound = be_bound"

#define ZEN_EVENTS \
    {{"cycles", "event=0x76"}, {"retired", "event=0xc1"}, {"dispatched", "event=0xaa,umask=7"}, \
     {"frontend_stalls", "event=0x1a0,umask=1"}, {"backend_stalls", "event=0x1a0,umask=0x1e"}}
#define ZEN_FORMULAS(width) \
    "slots = " width " * cycles; topdown_retiring = retired;" \
    "topdown_bad_spec = dispatched - retired; topdown_fe_bound = frontend_stalls;" \
    "topdown_be_bound = backend_stalls;" \
    "topdown_smt_contention = slots - dispatched - frontend_stalls - backend_stalls"

// The slot events go by their names in sysfs, since a guest may lack them.
#define NEOVERSE_EVENTS(flushes) \
    {{"cycles", "event=0x11"}, {"retired", "op_retired"}, {"speculated", "op_spec"}, \
     {"frontend_stalls", "stall_slot_frontend"}, {"backend_stalls", "stall_slot_backend"}, \
     {"flushes", flushes}}
// A flush costs each end of the pipeline some cycles, which count as bad speculation.
#define NEOVERSE_FORMULAS(width, frontend_cycles, backend_cycles, erratum) \
    "slots = " width " * cycles; empty = frontend_stalls" erratum ";" \
    "topdown_retiring = (slots - empty - backend_stalls) * retired / speculated;" \
    "topdown_fe_bound = empty - " frontend_cycles " * " width " * flushes;" \
    "topdown_be_bound = backend_stalls - " backend_cycles " * " width " * flushes;" \
    REST_IS("bad_spec", "retiring", "fe_bound", "be_bound")

static const Recipe topdown[] = {
    {"intel-skylake", "skylake", SKYLAKE_EVENTS(""), SKYLAKE_FORMULAS("4"),
     .condition = WITHOUT_SMT},
    {"intel-skylake-smt", "skylake", SKYLAKE_EVENTS(",any=1"), SKYLAKE_FORMULAS("2"),
     .condition = WITH_SMT},
    {"intel-icelake", "icelake", {{"all_slots", "slots"}, INTEL_METRICS, ICELAKE_CORRECTIONS},
     .formulas = METRICS_FORMULAS(" - dropped", " + 5 * clears")},
    {"intel-icelake-general", "icelake", {INTEL_GENERAL, ICELAKE_CORRECTIONS},
     .formulas = GENERAL_FORMULAS(" - dropped", " + 5 * clears")},
    {"intel-sapphirerapids", "sapphirerapids graniterapids",
     {{"all_slots", "slots"}, INTEL_METRICS, SAPPHIRERAPIDS_CORRECTIONS},
     .formulas = METRICS_FORMULAS(" - dropped", "")},
    {"intel-sapphirerapids-general", "sapphirerapids graniterapids",
     {INTEL_GENERAL, SAPPHIRERAPIDS_CORRECTIONS}, .formulas = GENERAL_FORMULAS(" - dropped", "")},
    {"intel-sierraforest", "sierraforest",
     {{"cycles", "event=0x3c"}, {"retiring", "event=0x72"}, {"bad_spec", "event=0x73"},
      {"fe_bound", "event=0x71"}, {"be_bound", "event=0x74"}},
     .formulas = ATOM_FORMULAS("6 * cycles")},
    {"intel-metrics", "intel", {{"all_slots", "slots"}, INTEL_METRICS},
     .formulas = METRICS_FORMULAS("", "")},
    {"intel-atom", "intel", {INTEL_METRICS},
     .formulas = ATOM_FORMULAS("retiring + bad_spec + fe_bound + be_bound")},
    {"amd-zen4", "zen4", ZEN_EVENTS, .formulas = ZEN_FORMULAS("6")},
    {"amd-zen5", "zen5", ZEN_EVENTS, .formulas = ZEN_FORMULAS("8")},
    {"arm-neoverse-v1", "neoverse-v1", NEOVERSE_EVENTS("event=0x10"),
     .formulas = NEOVERSE_FORMULAS("8", "4", "0", "")},
    // Before r0p3, the front end's stalls are too many by one in each cycle.
    {"arm-neoverse-n2-early", "neoverse-n2-early", NEOVERSE_EVENTS("event=0x10"),
     .formulas = NEOVERSE_FORMULAS("5", "1", "3", " - cycles")},
    {"arm-neoverse-n2", "neoverse-n2", NEOVERSE_EVENTS("event=0x10"),
     .formulas = NEOVERSE_FORMULAS("5", "1", "3", "")},
    {"arm-neoverse-v2", "neoverse-v2", NEOVERSE_EVENTS("event=0x10"),
     .formulas = NEOVERSE_FORMULAS("8", "1", "3", "")},
    {"arm-neoverse-n3", "neoverse-n3", NEOVERSE_EVENTS("event=0x8162"),
     .formulas = NEOVERSE_FORMULAS("5", "1", "0", "")},
    {"arm-neoverse-v3", "neoverse-v3", NEOVERSE_EVENTS("event=0x8162"),
     .formulas = NEOVERSE_FORMULAS("10", "1", "0", "")},
    // Its own count of the front end's stalls is wrong: erratum AC03_CPU_29.
    {"ampereone", "ampereone",
     {{"cycles", "event=0x11"}, {"retired", "op_retired"}, {"speculated", "op_spec"},
      {"backend_stalls", "stall_slot_backend"}},
     "slots = width * cycles; topdown_retiring = retired; topdown_bad_spec = speculated - retired;"
     "topdown_be_bound = backend_stalls;" REST_IS("fe_bound", "retiring", "bad_spec", "be_bound"),
     .condition = WIDTH_IN_SYSFS},
    {0},
};

// AMD's L3 has a PMU of its own, but each core counts where its demand fills came from.
#define ZEN_FILLS(beyond_l2, beyond_l3) \
    .events = {{"llc_loads", "cpu/event=0x43,umask=" beyond_l2 "/"}, \
               {"llc_load_misses", "cpu/event=0x43,umask=" beyond_l3 "/"}}

static const Recipe llc[] = {
    {"intel", "intel", .events = {{"llc_loads", "LLC-loads"}, {"llc_load_misses", "LLC-load-misses"}}},
    {"amd-zen2", "zen2", ZEN_FILLS("0x5a", "0x58")},
    {"amd-zen3", "zen3", ZEN_FILLS("0x5e", "0x5c")},
    {"amd-zen4", "zen4 zen5", ZEN_FILLS("0xde", "0xdc")},
    {"arm", "arm",
     .events = {{"llc_loads", "*/ll_cache_rd/"}, {"llc_load_misses", "*/ll_cache_miss_rd/"}}},
    {0},
};

#define LINES_READ(text) {{"dram_read", text}}, .bytes = 64

// Hypervisors don't pass on the register behind offcore_rsp.
static const Recipe dram[] = {
    {"intel-icelake", "icelake", LINES_READ("cpu/event=0xb7,umask=1,offcore_rsp=0x73c000477/"),
     .condition = ON_BARE_METAL},
    {"intel-sapphirerapids", "sapphirerapids graniterapids",
     LINES_READ("cpu/event=0x2a,umask=1,offcore_rsp=0x73c004477/"), .condition = ON_BARE_METAL},
    {"intel-l3-misses", "intel", LINES_READ("cpu*/event=0x2e,umask=0x41/")},
    {"amd-zen2", "zen2", LINES_READ("cpu/event=0x43,umask=0x48/")},
    {"amd-zen3", "zen3 zen4", LINES_READ("cpu/event=0x44,umask=0x48/")},
    {"amd-zen5", "zen5", LINES_READ("cpu/event=0x165,umask=0x48/")},
    {"arm", "arm", LINES_READ("*/ll_cache_miss_rd/")},
    {0},
};

#define READ_AND_WRITE(read, write) .events = {{"memory_read", read}, {"memory_write", write}}
#define BOTH_SCHEDULERS(umask) \
    "uncore_imc/event=5,umask=" umask "/ + uncore_imc/event=6,umask=" umask "/"
#define CHANNEL(event) "amd_df/event=" event ",umask=0x38/"

static const Recipe memory[] = {
    // By their codes, since older kernels name only the first scheduler's events.
    {"intel-imc-schedulers", "graniterapids sierraforest clearwaterforest",
     READ_AND_WRITE(BOTH_SCHEDULERS("0xcf"), BOTH_SCHEDULERS("0xf0")), .bytes = 64},
    {"intel-imc-schedulers", NULL,
     READ_AND_WRITE("uncore_imc/cas_count_read_sch0/ + uncore_imc/cas_count_read_sch1/",
                    "uncore_imc/cas_count_write_sch0/ + uncore_imc/cas_count_write_sch1/")},
    {"intel-imc", NULL, READ_AND_WRITE("uncore_imc/cas_count_read/", "uncore_imc/cas_count_write/")},
    {"intel-imc-client", NULL, READ_AND_WRITE("uncore_imc/data_reads/", "uncore_imc/data_writes/")},
    {"intel-imc-free-running", NULL,
     READ_AND_WRITE("uncore_imc_free_running/data_read/", "uncore_imc_free_running/data_write/")},
    {"amd-umc", "amd",
     READ_AND_WRITE("amd_umc/event=0xa,rdwrmask=1/", "amd_umc/event=0xa,rdwrmask=2/"), .bytes = 64},
    {"amd-df", "zen2 zen3",
     {{"memory_traffic",
       CHANNEL("0x07") " + " CHANNEL("0x47") " + " CHANNEL("0x87") " + " CHANNEL("0xc7") " + "
       CHANNEL("0x107") " + " CHANNEL("0x147") " + " CHANNEL("0x187") " + " CHANNEL("0x1c7")}},
     .bytes = 64},
    {"arm-cmn", "arm", {{"memory_traffic", "arm_cmn/hnf_mc_reqs/"}}, .bytes = 64},
    {"arm-cmn-hns", "arm", {{"memory_traffic", "arm_cmn/hns_mc_reqs_local_all/"}}, .bytes = 64},
    {0},
};

#define GENERIC(...) RECIPES({"generic", .events = {__VA_ARGS__}})

const Preset presets[] = {
    {"ipc", NULL, {{.name = "cycles"}, {.name = "instructions"}},
     GENERIC({"cycles", "cycles"}, {"instructions", "instructions"})},
    {"cache", NULL, {{.name = "cache_references"}, {.name = "cache_misses"}},
     GENERIC({"cache_references", "cache-references"}, {"cache_misses", "cache-misses"})},
    {"llc",
     "the preset llc needs a PMU with events that truly are last-level: Intel's, AMD's since Zen 2, "
     "or an Arm core's with ll_cache_rd",
     {{"llc_loads", .help = "Loads from the last-level cache."},
      {"llc_load_misses", .help = "Loads that missed the last-level cache."}},
     llc},
    {"branch", NULL, {{.name = "branches"}, {.name = "branch_misses"}},
     GENERIC({"branches", "branches"}, {"branch_misses", "branch-misses"})},
    {"tlb", NULL, {{.name = "dtlb_load_misses"}, {.name = "itlb_load_misses"}},
     GENERIC({"dtlb_load_misses", "dTLB-load-misses"}, {"itlb_load_misses", "iTLB-load-misses"})},
    {"topdown",
     "the preset topdown needs a PMU that counts slots: Intel's since Skylake, AMD's since Zen 4, "
     "Neoverse's since V1, or AmpereOne's; a hypervisor may hide those events",
     {{"slots", .help = "Issue slots of the pipeline."},
      {"topdown_retiring", .help = "Slots that did useful work."},
      {"topdown_bad_spec", .help = "Slots lost to misprediction."},
      {"topdown_fe_bound", .help = "Slots that the front end left empty."},
      {"topdown_be_bound", .help = "Slots that the back end couldn't take."},
      {"topdown_smt_contention", .help = "Slots that the core's other thread took.",
       .is_optional = true}},
     topdown},
    {"dram",
     "the preset dram needs a PMU that counts misses of the last-level cache: Intel's, AMD's since "
     "Zen 2, or an Arm core's with ll_cache_miss_rd",
     {{"dram_read", "bytes", .help = "Data read from memory, as estimated from the core's events."}},
     dram},
    {"software", NULL,
     {{.name = "cpu_clock"}, {.name = "context_switches"}, {.name = "cpu_migrations"},
      {.name = "page_faults"}, {.name = "major_faults"}},
     GENERIC({"cpu_clock", "cpu-clock"}, {"context_switches", "context-switches"},
             {"cpu_migrations", "cpu-migrations"}, {"page_faults", "page-faults"},
             {"major_faults", "major-faults"})},
    {"energy",
     "the preset energy needs RAPL's events on the power PMU, which VMs, Arm and some domains lack",
     {{"energy_pkg", "joules", .help = "Energy used by the CPU package."},
      {"energy_ram", "joules", .help = "Energy used by the package's memory."}},
     RECIPES({"rapl", .events = {{"energy_pkg", "power/energy-pkg/"},
                                 {"energy_ram", "power/energy-ram/"}}})},
    {"memory",
     "the preset memory needs the PMU of a memory controller, which VMs lack; Zen 2, Zen 3 and Arm "
     "count only the sum of reads and writes, as memory_traffic_bytes",
     {{"memory_read", "bytes", .help = "Data read from memory."},
      {"memory_write", "bytes", .help = "Data written to memory."},
      {"memory_traffic", "bytes", "Data read from or written to memory.", true}},
     memory},
    {0},
};
// clang-format on

const Preset *presets_find(const char *name) {
    for (const Preset *preset = presets; preset->name; preset++)
        if (strcasecmp(preset->name, name) == 0)
            return preset;
    return NULL;
}

bool presets_know_alias(const char *name) {
    char between_slashes[64];
    snprintf(between_slashes, sizeof between_slashes, "/%.60s/", name);
    for (const Preset *preset = presets; preset->name; preset++)
        for (const Recipe *recipe = preset->recipes; recipe->name; recipe++)
            for (const RecipeEvent *event = recipe->events; event->name; event++)
                if (strcasestr(event->text, between_slashes) || strcasecmp(event->text, name) == 0)
                    return true;
    return false;
}
