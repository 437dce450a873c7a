// The uncore collector: memory controllers, shared caches, energy and any other PMU with a
// cpumask, summed per socket.
#include "base/log.h"
#include "collectors/core/counting/publish.h"
#include "collectors/linux/host/cpus.h"
#include "config/schema.h"

typedef struct {
    bool enabled;
    EventSelection selection;
} UncoreSettings;

static const Field fields[] = {
    FIELD("enabled", type_bool, UncoreSettings, enabled),
    SELECTION_FIELDS(UncoreSettings),
    {0},
};

static void set_defaults(void *settings, Arena *arena, bool is_sidecar) {
    WordList names = config_default_words(arena, (const char *const[]){"energy", "memory", NULL});
    *(UncoreSettings *)settings = (UncoreSettings){
        .enabled = !is_sidecar, .selection = {.presets = names, .events.given = true}};
}

typedef struct {
    Counters counters;
    Target machine; // with a row for each socket
    int *row_of_cpu;
    VECTOR(long) sockets;
    uint64_t cpus_version;
    int open_error;
} UncoreCollector;

extern const Collector uncore_collector;

// No other collector can count an uncore event, so one given at the top level or with -e comes
// here.
static PlanRequest request_for(const Config *config, const Catalog *catalog) {
    static const char *const reserved[] = {COUNTERS_RESERVED_NAMES, NULL};
    const UncoreSettings *settings = config_settings(config, &uncore_collector.section);
    return (PlanRequest){.catalog = catalog,
                         .selection = settings->selection,
                         .uncore_only = config->selection,
                         .reserved = reserved};
}

static int uncore_check(const Config *config, const Catalog *catalog, Error *error) {
    PlanRequest request = request_for(config, catalog);
    return counters_check(&request, error);
}

static int uncore_prepare(Instance *self, const Preparation *preparation, Error *error) {
    UncoreCollector *state = self->state;
    CountersOrder order = {.request = request_for(config_of(self), &self->setup->catalog),
                           .trial_target = WHOLE_CPU(0),
                           .preparation = preparation};
    state->counters.is_uncore = true;
    TRY(counters_build(&state->counters, self, &order, error));

    state->row_of_cpu = arena_alloc(&self->arena, preparation->cpu_slots * sizeof(int));
    state->sockets.items = arena_alloc(&self->arena, preparation->cpu_slots * sizeof(long));
    state->machine = (Target){.counters = &state->counters,
                              .kind = TARGET_CPU,
                              .label.name = "socket",
                              .row_count = preparation->cpu_slots,
                              .row_of_cpu = state->row_of_cpu,
                              .row_numbers = state->sockets.items};
    return target_init(&state->machine) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

static int find_row(UncoreCollector *state, long socket) {
    FOR_EACH (known, state->sockets)
        if (*known == socket)
            return (int)(known - state->sockets.items);
    if (state->sockets.count == state->machine.row_count)
        return -ENOSPC;
    state->sockets.items[state->sockets.count] = socket;
    publish_resume_row(&state->machine, state->sockets.count);
    return (int)state->sockets.count++;
}

static int place_cpus(Instance *self) {
    UncoreCollector *state = self->state;
    FOR_EACH_CPU (cpu, &self->context->cpus.online) {
        CpuPlace place = {0};
        if (counters_on_cpu(&state->counters, TARGET_CPU, cpu) == 0)
            continue;
        cpus_locate(self->context->paths, cpu, &place);
        int row = find_row(state, place.socket);
        TRY(row);
        state->row_of_cpu[cpu] = row;
    }
    return 0;
}

static int open_missing(Instance *self) {
    UncoreCollector *state = self->state;
    const CpuSet *online = &self->context->cpus.online;
    int result = place_cpus(self);
    for (size_t i = 0; i < state->sockets.count * state->counters.columns.count; i++)
        state->machine.totals[i].is_incomplete = result < 0;
    TRY(result);
    return target_prune(&state->machine, online) > 0 ? target_open(&state->machine, online, -1) : 0;
}

// The kernel moves these events when their CPU leaves, but not back once a whole socket has gone.
// Opening all anew on the current masks is right in either case.
static void uncore_refresh(Instance *self, UNUSED bool for_scrape) {
    UncoreCollector *state = self->state;
    if (state->cpus_version != self->context->cpus.version)
        target_close_groups(&state->machine);
    else if (state->open_error == 0)
        return;
    state->cpus_version = self->context->cpus.version;
    int result = open_missing(self);
    if (result < 0 && result != state->open_error)
        log_warn("uncore collector: can't open all events: %s; trying again", strerror(-result));
    state->open_error = result;
}

static void uncore_start(Instance *self, Instance *old) {
    UncoreCollector *state = self->state;
    if (old) {
        UncoreCollector *before = old->state;
        FOR_EACH (socket, before->sockets)
            find_row(state, *socket);
        memcpy(state->row_of_cpu, before->row_of_cpu, state->machine.row_count * sizeof(int));
        state->cpus_version = before->cpus_version;
        counters_succeed(&state->counters, &before->counters);
        target_take_over(&state->machine, &before->machine);
    }
    state->open_error = -EAGAIN;
    uncore_refresh(self, false);
}

static int uncore_read(Instance *self) {
    UncoreCollector *state = self->state;
    int result = target_read(&state->machine);
    for (size_t row = 0; row < state->sockets.count; row++)
        result = publish_row(&state->machine, row, ROW_LIVE) ?: result;
    publish_states(&state->counters);
    return result ?: state->open_error;
}

static void uncore_close(Instance *self) {
    publish_end(&((UncoreCollector *)self->state)->machine);
}

const Collector uncore_collector = {
    .section = {"uncore", fields, sizeof(UncoreSettings), set_defaults},
    .state_size = sizeof(UncoreCollector),
    .check = uncore_check,
    .prepare = uncore_prepare,
    .start = uncore_start,
    .refresh = uncore_refresh,
    .read = uncore_read,
    .close = uncore_close,
};
