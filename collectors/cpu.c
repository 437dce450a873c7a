// The cpu collector: events on each CPU, whatever runs there.
#include "base/log.h"
#include "collectors/core/counting/publish.h"
#include "collectors/core/counting/readers.h"
#include "collectors/core/probes/hits.h"
#include "config/schema.h"

typedef struct {
    bool enabled;
    EventSelection selection;
    CpuSet cpus;
    bool per_cpu;
    ReadMethod read;
} CpuSettings;

static const char *const read_methods[] = {"auto", "syscall", "rdpmc", NULL};
static const Field fields[] = {
    FIELD("enabled", type_bool, CpuSettings, enabled),
    SELECTION_FIELDS(CpuSettings),
    FIELD("cpus", type_cpus, CpuSettings, cpus),
    FIELD("per_cpu", type_bool, CpuSettings, per_cpu),
    FIELD("read", type_choice, CpuSettings, read, .choices = read_methods),
    {0},
};

static void set_defaults(void *settings, UNUSED Arena *arena, bool is_sidecar) {
    *(CpuSettings *)settings =
        (CpuSettings){.enabled = !is_sidecar, .cpus = cpuset_all(), .per_cpu = true};
}

typedef struct {
    Counters counters;
    Hits hits;
    Target machine;
    Readers *readers; // NULL when reading with read()
    uint64_t cpus_version;
    bool has_told_method;
    LimitKind held_by;
    int open_error;
} CpuCollector;

extern const Collector cpu_collector;

static PlanRequest request_for(const Config *config, const Catalog *catalog) {
    static const char *const reserved[] = {COUNTERS_RESERVED_NAMES, NULL};
    const CpuSettings *settings = config_settings(config, &cpu_collector.section);
    CpuSet counted = cpuset_without(&settings->cpus, &config->excluded_cpus);
    return (PlanRequest){.catalog = catalog,
                         .selection = config_selection(config, &settings->selection),
                         .reserved = reserved,
                         .sums_all_cpus = !settings->per_cpu && cpuset_count(&counted) == MAX_CPUS};
}

static int cpu_check(const Config *config, const Catalog *catalog, Error *error) {
    PlanRequest request = request_for(config, catalog);
    return counters_check(&request, error);
}

static Capabilities cpu_needs(const Config *config, const Catalog *catalog, UNUSED bool at_start) {
    return counters_needs(catalog, request_for(config, catalog).selection.events);
}

static EntryList cpu_entries(const Config *config, UNUSED Arena *arena) {
    return request_for(config, NULL).selection.events;
}

static void charge_hit(Instance *self, const Hit *hit) {
    hit_add(&((CpuCollector *)self->state)->machine, hit);
}

static int cpu_prepare(Instance *self, const Preparation *preparation, Error *error) {
    static Word software = {.text = "software", .origin = CONFIG_DEFAULT_ORIGIN};
    CpuCollector *state = self->state;
    const CpuSettings *settings = self->settings;
    CpuSet cpus = cpuset_both(&settings->cpus, &preparation->online);
    if (cpuset_count(&cpus) == 0)
        return FAIL(
            error, -ENODEV,
            "no CPU of collectors.cpu.cpus is online and outside exclude_cpus; correct the list");

    const CpuCollector *old = preparation->old ? preparation->old->state : NULL;
    CountersOrder order = {.request = request_for(config_of(self), &self->setup->catalog),
                           .trial_target = WHOLE_CPU(cpuset_next(&cpus, 0)),
                           .preparation = preparation,
                           .running = old ? &old->counters : NULL};
    // A second set of the same events would take as many counters again and force multiplexing.
    if (preparation->pmu->cgroups_take_counters &&
        config_inherits_default_presets(config_of(self), &settings->selection)) {
        order.request.selection.presets = (WordList){.items = &software, .count = 1, .given = true};
        log_info(
            "the cpu collector leaves the presets ipc and cache to the cgroup collector, since "
            "hardware counters are few; list them in collectors.cpu.presets to count both");
    }
    TRY(counters_build(&state->counters, self, &order, error));
    state->hits = (Hits){.counters = &state->counters,
                         .scope = HITS_BY_CPU,
                         .cpus = settings->cpus,
                         .charge = charge_hit};
    hits_prepare(&state->hits, preparation);

    state->machine = (Target){.counters = &state->counters, .kind = TARGET_CPU, .row_count = 1};
    if (settings->per_cpu) {
        state->machine.label.name = "cpu";
        state->machine.row_count = preparation->cpu_slots;
    }
    return target_init(&state->machine) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

static void choose_read_method(Instance *self) {
    CpuCollector *state = self->state;
    ReadMethod wanted = ((const CpuSettings *)self->settings)->read;
    Error reason;
    state->readers = read_method_choose(&state->machine, wanted, &reason);
    bool matters = wanted == READ_RDPMC || counters_use_pmu(&state->counters);
    log_message(matters && !state->has_told_method ? LEVEL_INFO : LEVEL_DEBUG,
                "the cpu collector reads with %s", reason.message);
    state->has_told_method = true;
}

static void cpu_refresh(Instance *self, bool for_scrape) {
    CpuCollector *state = self->state;
    Limits *limits = &self->context->limits;
    const CpuSet *cpus = &((const CpuSettings *)self->settings)->cpus;
    hits_refresh(&state->hits, for_scrape);
    if (state->counters.needs_polling && !for_scrape)
        target_read(&state->machine);
    if (state->cpus_version == self->context->cpus.version && state->open_error == 0)
        return;

    state->cpus_version = self->context->cpus.version;
    readers_stop(&state->readers);
    size_t needed = target_prune(&state->machine, cpus);
    size_t limit_needed = limits_descriptors_needed(limits, needed);
    int result = needed > 0 ? target_open(&state->machine, cpus, -1) : 0;
    limits_hold(limits, &state->held_by, result == -EMFILE ? LIMIT_DESCRIPTORS : LIMIT_NONE);
    if (result == -EMFILE && result != state->open_error)
        log_warn("cpu collector: some CPUs are not counted for lack of file descriptors; raise "
                 "the limit from %zu to %zu (ulimit -n, LimitNOFILE=)",
                 limits->descriptor_limit, limit_needed);
    else if (result < 0 && result != state->open_error)
        log_warn("cpu collector: some CPUs are not counted: %s; trying again", strerror(-result));
    state->open_error = result;
    if (result == 0)
        choose_read_method(self);
}

static void cpu_start(Instance *self, Instance *old) {
    CpuCollector *state = self->state;
    const CpuSettings *settings = self->settings;
    if (old) {
        CpuCollector *before = old->state;
        readers_stop(&before->readers);
        target_prune(&before->machine, &settings->cpus);
        counters_succeed(&state->counters, &before->counters);
        target_take_over(&state->machine, &before->machine);
    }
    for (size_t row = 0; row < state->machine.row_count; row++)
        if (!settings->per_cpu || cpuset_has(&settings->cpus, (int)row))
            publish_resume_row(&state->machine, row);
    hits_start(&state->hits, old ? &((CpuCollector *)old->state)->hits : NULL);
    cpu_refresh(self, false);
}

static bool cpu_is_busy(const Instance *self) {
    return hits_are_busy(&((const CpuCollector *)self->state)->hits);
}

static RowState state_of_row(const Instance *self, size_t row) {
    const CpuCollector *state = self->state;
    bool is_per_cpu = state->machine.label.name;
    const CpuSet *cpus = &((const CpuSettings *)self->settings)->cpus;
    if (is_per_cpu && (!self->context->cpus.slots[row].generation || !cpuset_has(cpus, (int)row)))
        return ROW_ENDED;
    bool is_complete =
        state->open_error == 0 || (is_per_cpu && target_covers(&state->machine, (int)row));
    return is_complete ? ROW_LIVE : ROW_INCOMPLETE;
}

static int cpu_read(Instance *self) {
    CpuCollector *state = self->state;
    int result = state->readers ? readers_read(state->readers) : target_read(&state->machine);
    hits_read(&state->hits);
    self->read = readers_use_rdpmc(state->readers) ? "rdpmc" : "syscall";
    for (size_t row = 0; row < state->machine.row_count; row++)
        result = publish_row(&state->machine, row, state_of_row(self, row)) ?: result;
    publish_states(&state->counters);
    return result ?: state->open_error;
}

static void cpu_close(Instance *self) {
    CpuCollector *state = self->state;
    limits_hold(&self->context->limits, &state->held_by, LIMIT_NONE);
    readers_stop(&state->readers);
    hits_close(&state->hits);
    publish_end(&state->machine);
}

const Collector cpu_collector = {
    .section = {"cpu", fields, sizeof(CpuSettings), set_defaults},
    .state_size = sizeof(CpuCollector),
    .check = cpu_check,
    .needs = cpu_needs,
    .entries = cpu_entries,
    .prepare = cpu_prepare,
    .start = cpu_start,
    .refresh = cpu_refresh,
    .is_busy = cpu_is_busy,
    .read = cpu_read,
    .close = cpu_close,
};
