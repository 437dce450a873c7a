#include "collectors/linux/events/generic.h"

#include "base/text.h"

#define HARDWARE(config) "PERF_COUNT_HW_" #config, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##config
#define SOFTWARE(config) "PERF_COUNT_SW_" #config, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##config

// In every list of names, the first is the one that metrics use.
static const struct {
    const char *names[3];
    const char *constant; // which libpfm4, and so cAdvisor, takes as its name
    uint32_t type;
    uint64_t config;
    const char *help;
} symbols[] = {
    {{"cycles", "cpu-cycles"}, HARDWARE(CPU_CYCLES), "CPU cycles."},
    {{"instructions"}, HARDWARE(INSTRUCTIONS), "Instructions retired."},
    {{"cache-references"},
     HARDWARE(CACHE_REFERENCES),
     "Cache accesses: the last level on Intel, L2 on AMD, mostly L1 on Arm."},
    {{"cache-misses"},
     HARDWARE(CACHE_MISSES),
     "Cache misses: the last level on Intel, L2 on AMD, mostly L1 on Arm."},
    {{"branches", "branch-instructions"}, HARDWARE(BRANCH_INSTRUCTIONS), "Branches retired."},
    {{"branch-misses"}, HARDWARE(BRANCH_MISSES), "Mispredicted branches."},
    {{"bus-cycles"}, HARDWARE(BUS_CYCLES), "Bus cycles."},
    {{"stalled-cycles-frontend", "idle-cycles-frontend"},
     HARDWARE(STALLED_CYCLES_FRONTEND),
     "Cycles in which the front end delivered no instruction."},
    {{"stalled-cycles-backend", "idle-cycles-backend"},
     HARDWARE(STALLED_CYCLES_BACKEND),
     "Cycles in which the back end accepted no instruction."},
    {{"ref-cycles"}, HARDWARE(REF_CPU_CYCLES), "Cycles at the reference frequency."},
    {{"cpu-clock"},
     SOFTWARE(CPU_CLOCK),
     "Time on a CPU. Per CPU this is wall time, idle included."},
    {{"task-clock"}, SOFTWARE(TASK_CLOCK), "Time that tasks ran. Per CPU, idle is included."},
    {{"page-faults", "faults"}, SOFTWARE(PAGE_FAULTS), "Page faults."},
    {{"context-switches", "cs"}, SOFTWARE(CONTEXT_SWITCHES), "Context switches."},
    {{"cpu-migrations", "migrations"}, SOFTWARE(CPU_MIGRATIONS), "Moves of a task between CPUs."},
    {{"minor-faults"}, SOFTWARE(PAGE_FAULTS_MIN), "Page faults served without I/O."},
    {{"major-faults"}, SOFTWARE(PAGE_FAULTS_MAJ), "Page faults that needed I/O."},
    {{"alignment-faults"}, SOFTWARE(ALIGNMENT_FAULTS), "Unaligned accesses fixed by the kernel."},
    {{"emulation-faults"}, SOFTWARE(EMULATION_FAULTS), "Instructions emulated by the kernel."},
    {{"dummy"}, SOFTWARE(DUMMY), "A placeholder that counts nothing."},
    {{"bpf-output"}, SOFTWARE(BPF_OUTPUT), "Output of BPF programs."},
    {{"cgroup-switches"}, SOFTWARE(CGROUP_SWITCHES), "Context switches to another cgroup."},
};

// A cache event is CACHE[-OPERATION][-RESULT]; rows are in the order of the kernel's enums.
typedef const char *const Spellings[5];

static Spellings caches[] = {
    {"L1-dcache", "l1-d", "l1d", "L1-data"},
    {"L1-icache", "l1-i", "l1i", "L1-instruction"},
    {"LLC", "L2"},
    {"dTLB", "d-tlb", "Data-TLB"},
    {"iTLB", "i-tlb", "Instruction-TLB"},
    {"branch", "bpu", "btb", "bpc"},
    {"node"},
};
static Spellings operations[] = {
    {"load", "loads", "read"},
    {"store", "stores", "write"},
    {"prefetch", "prefetches", "speculative-read", "speculative-load"},
};
static Spellings results[] = {{"refs", "reference", "ops", "access"}, {"misses", "miss"}};

// Steps past one of the spellings and its dash, and returns its row; -1 if none is next.
static int take_part(const char **cursor, Spellings *rows, size_t row_count) {
    for (size_t row = 0; row < row_count; row++) {
        for (const char *const *spelling = rows[row]; *spelling; spelling++) {
            size_t length = strlen(*spelling);
            if (strncasecmp(*cursor, *spelling, length) != 0)
                continue;
            const char *rest = *cursor + length;
            if (rest[0] == '\0' || (rest[0] == '-' && rest[1] != '\0')) {
                *cursor = rest + (rest[0] == '-');
                return (int)row;
            }
        }
    }
    return -1;
}

// Instructions are never stored, and their TLB and the branch predictor are only read.
static bool is_meaningful(int cache, int operation) {
    if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU)
        return operation == PERF_COUNT_HW_CACHE_OP_READ;
    return cache != PERF_COUNT_HW_CACHE_L1I || operation != PERF_COUNT_HW_CACHE_OP_WRITE;
}

typedef struct {
    char text[48];
} CacheName;

static CacheName cache_name(int cache, int operation, bool misses) {
    CacheName name;
    snprintf(name.text, sizeof name.text, "%s-%s%s", caches[cache][0],
             operations[operation][misses ? 0 : 1], misses ? "-misses" : "");
    return name;
}

static bool find_cache_event(Arena *arena, const char *name, Event *event, Encoding *encoding) {
    int cache = take_part(&name, caches, ARRAY_SIZE(caches));
    int operation = take_part(&name, operations, ARRAY_SIZE(operations));
    bool misses = take_part(&name, results, ARRAY_SIZE(results)) > 0;
    if (operation < 0)
        operation = take_part(&name, operations, ARRAY_SIZE(operations));
    operation = MAX(operation, PERF_COUNT_HW_CACHE_OP_READ);
    if (cache < 0 || *name || !is_meaningful(cache, operation))
        return false;
    CacheName canonical = cache_name(cache, operation, misses);
    event->stem = event_stem_of(arena, canonical.text);
    event->help = arena_printf(arena, "The kernel's cache event %s.", canonical.text);
    encoding->kind = PMU_CORE;
    encoding->spec.attr.type = PERF_TYPE_HW_CACHE;
    encoding->spec.attr.config =
        (uint32_t)cache | (uint32_t)operation << 8 | (uint32_t)misses << 16;
    return true;
}

bool generic_parse_raw(const char *name, uint64_t *config) {
    char number[24];
    if (name[0] != 'r' && name[0] != 'R')
        return false;
    const char *digits = text_after(name + 1, "0x") ?: name + 1;
    return digits[0] && snprintf(number, sizeof number, "0x%s", digits) < (int)sizeof number &&
           text_to_u64(number, config) == 0;
}

bool generic_find(Arena *arena, const char *name, Event *event, Encoding *encoding) {
    name = text_after(name, "perf::") ?: name;
    for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
        if (text_index(name, symbols[i].names) < 0 && strcasecmp(name, symbols[i].constant) != 0)
            continue;
        event->stem = event_stem_of(arena, symbols[i].names[0]);
        event->help = symbols[i].help;
        encoding->kind = symbols[i].type == PERF_TYPE_HARDWARE ? PMU_CORE : PMU_OTHER;
        encoding->spec.attr.type = symbols[i].type;
        encoding->spec.attr.config = symbols[i].config;
        if (perf_is_clock(&encoding->spec.attr)) {
            event->unit = "seconds";
            encoding->counts_per_unit = 1e9;
        }
        return true;
    }
    uint64_t raw = 0;
    if (!generic_parse_raw(name, &raw))
        return find_cache_event(arena, name, event, encoding);
    *encoding = (Encoding){.spec.attr = {.type = PERF_TYPE_RAW, .config = raw}, .kind = PMU_CORE};
    return true;
}

void generic_each_name(NameVisitor *visit, void *data) {
    for (size_t i = 0; i < ARRAY_SIZE(symbols); i++)
        if (symbols[i].type == PERF_TYPE_SOFTWARE)
            visit("software", symbols[i].names[0], data);
    for (size_t i = 0; i < ARRAY_SIZE(symbols); i++)
        if (symbols[i].type == PERF_TYPE_HARDWARE)
            visit(HARDWARE_SOURCE, symbols[i].names[0], data);
    for (int cache = 0; cache < (int)ARRAY_SIZE(caches); cache++) {
        for (int operation = 0; operation < (int)ARRAY_SIZE(operations); operation++) {
            if (!is_meaningful(cache, operation))
                continue;
            visit(HARDWARE_SOURCE, cache_name(cache, operation, false).text, data);
            visit(HARDWARE_SOURCE, cache_name(cache, operation, true).text, data);
        }
    }
}
