#include "collectors/cgroup/bpf_engine.h"

#include "base/log.h"
#include "base/text.h"
#include "collectors/linux/bpf/counters.h"

typedef struct BpfEngine {
    BpfFeed feed;
    BpfCounters *programs; // NULL until it starts, if it keeps the running ones
    const CounterGroup *groups[MAX_BPF_COUNTERS]; // in the order in which the programs have them
    size_t group_count;
    uint64_t scheduler_id; // whose work the programs were offered, or 0
    Target cpus;           // holds the groups open, and has no totals
    uint64_t *generations; // of the CPUs, as the programs count on them
} BpfEngine;

static BpfEngine *engine_of(const Instance *self) {
    return self ? ((const CgroupCollector *)self->state)->bpf : NULL;
}

// A pinned group that has lost its place can't be read, and only user space can bring it back.
static void take_groups(BpfEngine *engine, Counters *counters) {
    FOR_EACH (group, counters->groups) {
        bool is_pinned = group->multiplexed && group->specs[0].attr.pinned;
        if (is_pinned || !bpf_counters_add_group(engine->programs, group->specs, group->count,
                                                 group->multiplexed)) {
            group->kind = TARGET_CGROUP;
            continue;
        }
        engine->groups[engine->group_count++] = group;
        for (size_t i = 0; i < group->count; i++)
            counters->columns.items[group->columns[i]].is_attributed = true;
    }
}

static bool have_same_programs(const BpfEngine *a, const BpfEngine *b) {
    for (size_t i = 0; i < a->group_count && i < b->group_count; i++)
        if (!text_equal(a->groups[i]->key, b->groups[i]->key))
            return false;
    return a->group_count == b->group_count && a->scheduler_id == b->scheduler_id;
}

int bpf_engine_can_scale(Error *error) {
    return bpf_counters_can_scale(error);
}

int bpf_engine_prepare(Instance *self, const Preparation *preparation, bool can_scale,
                       Error *error) {
    CgroupCollector *state = self->state;
    Counters *counters = &state->counters;
    BpfEngine *engine = state->bpf = arena_alloc(&self->arena, sizeof *engine);
    if (!engine)
        return FAIL_NO_MEMORY(error);
    state->feed = &engine->feed;
    engine->cpus = (Target){.counters = counters, .kind = TARGET_CPU, .row_count = 1};
    TAILQ_INIT(&engine->cpus.groups);
    engine->programs = calloc(1, sizeof *engine->programs);
    engine->generations = arena_alloc(&self->arena, preparation->cpu_slots * sizeof(uint64_t));
    if (!engine->programs || !engine->generations)
        return FAIL_NO_MEMORY(error);
    take_groups(engine, counters);
    if (engine->group_count == 0)
        return FAIL(error, -ENOTSUP, "BPF can read none of the events; drop their modifier D");

    TRY(feed_prepare(&engine->feed, preparation, error));
    const BpfScheduler *scheduler = preparation->switches->scheduler;
    engine->scheduler_id = scheduler ? scheduler->id : 0;
    const BpfEngine *running = engine_of(preparation->old);
    if (running && have_same_programs(engine, running)) {
        free(engine->programs);
        engine->programs = NULL;
    } else {
        TRY(bpf_counters_load(engine->programs, engine->feed.set, (int)preparation->cpu_slots,
                              can_scale, scheduler, error));
    }

    if (!can_scale)
        error_format(&self->fallback, "the kernel doesn't give BPF the times of a counter, so "
                                      "groups that take turns on the PMU are withheld");
    FOR_EACH (group, counters->groups)
        if (group->kind == TARGET_CGROUP)
            log_info(
                "the group of %s goes through the events engine: BPF reads %d counters at most, "
                "and none that is pinned",
                counters->columns.items[group->columns[0]].status->event, MAX_BPF_COUNTERS);
    return 0;
}

// Returns whether all groups are open there.
static bool list_descriptors(const BpfEngine *engine, int cpu, int fds[MAX_BPF_COUNTERS]) {
    bool is_complete = true;
    for (size_t i = 0; i < engine->group_count; i++) {
        const CounterGroup *plan = engine->groups[i];
        const OpenGroup *group = TAILQ_FIRST(&engine->cpus.groups);
        while (group && (group->plan != plan || group->place.cpu != cpu))
            group = TAILQ_NEXT(group, link);
        is_complete &= group || !counter_group_covers(plan, cpu);
        for (size_t member = 0; member < plan->count; member++)
            *fds++ = group ? group->perf->fds[member] : -1;
    }
    return is_complete;
}

static int follow_cpu(BpfEngine *engine, int cpu, uint64_t generation,
                      const BpfCounters *replaced) {
    int fds[MAX_BPF_COUNTERS];
    if (generation && list_descriptors(engine, cpu, fds)) {
        TRY(bpf_counters_start_cpu(engine->programs, cpu, fds, replaced));
        engine->generations[cpu] = generation;
    } else {
        bpf_counters_stop_cpu(engine->programs, cpu);
        engine->generations[cpu] = 0;
    }
    return 0;
}

static void follow_cpus(Instance *self, const BpfCounters *replaced) {
    CgroupCollector *state = self->state;
    BpfEngine *engine = state->bpf;
    const CpuWatch *cpus = &self->context->cpus;
    int failure = 0;
    if (target_prune(&engine->cpus, &cpus->online) > 0)
        failure = target_open(&engine->cpus, &cpus->online, -1);
    for (int cpu = 0; cpu < cpus->slot_count; cpu++) {
        uint64_t generation = cpus->slots[cpu].generation;
        // One that was excluded while offline could not be stopped then.
        if (generation == engine->generations[cpu] && !cpuset_has(&cpus->excluded, cpu))
            continue;
        int result = follow_cpu(engine, cpu, generation, replaced);
        if (result < 0 && result != -ENXIO) // the CPU has just gone offline
            failure = result;
    }
    if (failure < 0 && failure != state->cpus_error)
        log_warn("cgroup collector: some CPUs are not counted: %s; trying again",
                 strerror(-failure));
    state->cpus_error = failure;
}

void bpf_engine_refresh(Instance *self, bool for_scrape) {
    follow_cpus(self, NULL);
    bpf_counters_relieve_scheduler(engine_of(self)->programs);
    if (!for_scrape)
        feed_refresh(&engine_of(self)->feed);
}

static void on_count(void *data, uint64_t cgroup_id, int cpu, size_t index, const Reading *deltas) {
    Instance *self = data;
    const BpfEngine *engine = engine_of(self);
    const CounterGroup *group = engine->groups[index];
    CountedCgroup *cgroup = feed_find(&engine->feed, cgroup_id);
    if (!cgroup || !counter_group_covers(group, cpu))
        return;
    size_t row = target_row(&cgroup->target, cpu);
    if (target_grow(&cgroup->target, row + 1) < 0) {
        self->read_errors++;
        return;
    }
    for (size_t member = 0; member < group->count; member++) {
        Total *total = &target_totals(&cgroup->target, row)[group->columns[member]];
        total_add(total, deltas[member], group->multiplexed);
        total->mistimed |= engine->programs->groups[index].is_unscalable;
    }
    if (cgroup->is_attached)
        note_change(self->state, cgroup);
}

static void check_groups(Instance *self) {
    bpf_counters_check(engine_of(self)->programs);
}

// The programs that are replaced count on until each CPU has been taken from them.
static void take_over(Instance *self, Instance *old) {
    BpfEngine *engine = engine_of(self);
    BpfEngine *before = engine_of(old);
    int cpu_count = self->context->cpus.slot_count;
    if (!engine->programs) {
        feed_stop(&before->feed);
        target_take_over(&engine->cpus, &before->cpus);
        SWAP(engine->programs, before->programs);
        memcpy(engine->generations, before->generations, (size_t)cpu_count * sizeof(uint64_t));
        follow_cpus(self, NULL);
        return;
    }
    feed_drain(&before->feed); // while its groups can still be checked
    target_take_over(&engine->cpus, &before->cpus);
    follow_cpus(self, before->programs);
    for (int cpu = 0; cpu < cpu_count; cpu++)
        bpf_counters_stop_cpu(before->programs, cpu);
}

void bpf_engine_start(Instance *self, Instance *old, const FeedHandlers *handlers) {
    BpfEngine *engine = engine_of(self);
    if (engine_of(old)) {
        take_over(self, old);
        bpf_counters_relieve_scheduler(engine->programs);
        bpf_engine_close(old);
    } else {
        follow_cpus(self, NULL);
    }
    engine->programs->on_count = on_count;
    engine->programs->data = self;
    engine->feed.before_drain = check_groups;
    feed_start(&engine->feed, self, handlers, &engine->programs->map);
}

void bpf_engine_close(Instance *self) {
    BpfEngine *engine = engine_of(self);
    feed_stop(&engine->feed);
    if (engine->programs)
        bpf_counters_close(engine->programs);
    free(engine->programs);
    feed_close(&engine->feed);
    target_close_groups(&engine->cpus);
    ((CgroupCollector *)self->state)->bpf = NULL;
}

int bpf_engine_read(Instance *self) {
    BpfEngine *engine = engine_of(self);
    int result = feed_drain(&engine->feed);
    self->read_errors += CGROUP_MAP_TAKE(&engine->programs->map, read_errors);
    return result;
}
