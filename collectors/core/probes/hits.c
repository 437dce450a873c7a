#include "collectors/core/probes/hits.h"

#include "base/clock.h"
#include "collectors/core/counting/interrupts.h"
#include "collectors/core/probes/listed.h"
#include "collectors/linux/events/tracepoint.h"

#define DISTRUST_NS (60 * NS_PER_SECOND)

// It passes from each instance to the next.
typedef struct HitRecords {
    Stream stream;
    Sideband sideband;
} HitRecords;

static Instance *owner_of(const Hits *hits) {
    return hits->counters->owner;
}

static const Column *column_of(const CountedProbe *counted) {
    return &counted->hits->counters->columns.items[counted->column];
}

static void add_probe(Hits *hits, size_t column) {
    Instance *owner = owner_of(hits);
    const Event *event = hits->counters->columns.items[column].event;
    ProbeRequest request = {event->probe, probe_target(config_of(owner), event->probe),
                            event->encodings.items[0].spec, .cpus = hits->cpus};
    if (hits->scope != HITS_BY_CPU) {
        request.spec.attr.sample_period = 1;
        request.spec.attr.sample_type = RECORD_BASICS |
                                        (hits->scope == HITS_BY_CGROUP ? PERF_SAMPLE_CGROUP : 0) |
                                        (event->skips_interrupts ? PERF_SAMPLE_RAW : 0);
    }
    ARENA_APPEND(&owner->arena, hits->probes, (CountedProbe){hits, column, .request = request});
}

static void add_member_sets(Hits *hits) {
    Arena *arena = &owner_of(hits)->arena;
    FOR_EACH (target, config_of(owner_of(hits))->targets) {
        Members *members = arena_alloc(arena, sizeof *members);
        if (!members)
            return;
        members_init(members, target);
        ARENA_APPEND(arena, hits->search.sets, members);
    }
}

int hits_prepare(Hits *hits, const Preparation *preparation, const Hits *old, Error *error) {
    Instance *owner = owner_of(hits);
    const CgroupTree *tree = hits->scope == HITS_BY_CGROUP ? preparation->tree : NULL;
    FOR_EACH (column, hits->counters->columns) {
        if (!column->event->probe)
            continue;
        if (tree && !tree->hierarchy.carries_perf_event)
            status_set(&owner->statuses, column->status, STATE_UNSUPPORTED,
                       "a probe's hits name the cgroups of the v1 hierarchy with perf_event; give "
                       "that one as --path.cgroupfs");
        else
            add_probe(hits, (size_t)(column - hits->counters->columns.items));
    }
    if (hits->probes.count == 0 || hits->scope == HITS_BY_CPU)
        return 0;
    if (hits->scope == HITS_BY_PROCESS)
        add_member_sets(hits);
    TRY(sideband_plan(&hits->plan, &owner->setup->catalog, tree, hits->scope == HITS_BY_PROCESS,
                      false, error));
    if (old && old->probes.count > 0)
        return 0;

    if (!(hits->records = calloc(1, sizeof(HitRecords))))
        return FAIL_NO_MEMORY(error);
    sideband_init(&hits->records->sideband, &hits->records->stream);
    return stream_open(&hits->records->stream, owner->context, preparation->cpu_slots, error);
}

static void take_record(void *data, const struct perf_event_header *record, int cpu,
                        UNUSED double scale) {
    CountedProbe *counted = data;
    const Hits *hits = counted->hits;
    RawSample sample;
    if (record->type != PERF_RECORD_SAMPLE ||
        !record_decode_sample(record, counted->request.spec.attr.sample_type, &sample))
        return;
    counted->samples++;
    uint64_t flags = 0;
    if (field_read_number(COMMON_FLAGS, sample.raw, sample.raw_size, &flags) &&
        flags & TRACEPOINT_IN_INTERRUPT) {
        counted->samples_in_interrupts++;
        return;
    }
    Hit hit = {counted->column, cpu, .count = 1, .cgroup_id = sample.cgroup_id};
    if (hits->scope == HITS_BY_CGROUP)
        hits->charge(owner_of(hits), &hit);
    for (; hit.target < hits->search.sets.count; hit.target++)
        if (members_have(hits->search.sets.items[hit.target], sample.pid))
            hits->charge(owner_of(hits), &hit);
}

static void follow_task(void *data, TaskChange change) {
    Hits *hits = data;
    FOR_EACH (members, hits->search.sets)
        members_follow(*members, &hits->records->sideband.tasks, change);
}

static void do_nothing(UNUSED void *data) {
}

static void warn_of_interrupts(CountedProbe *counted) {
    if (counted->has_warned_of_interrupts)
        return;
    char who[64];
    snprintf(who, sizeof who, "%s collector", owner_of(counted->hits)->type->section.name);
    counted->has_warned_of_interrupts = interrupts_warn(
        who, column_of(counted)->event, counted->samples, counted->samples_in_interrupts);
}

static void drain(void *data) {
    stream_drain(&((Hits *)data)->records->stream);
}

static void open_rings(Hits *hits) {
    HitRecords *records = hits->records;
    sideband_add_sources(&records->sideband);
    FOR_EACH (counted, hits->probes)
        if (!counted->source)
            counted->source =
                stream_add(&records->stream, &(Source){RING_LARGE, false, stream_opens_nothing,
                                                       take_record, .data = counted});
    if (stream_sync(&records->stream, &hits->ring_problem) == 0)
        hits->ring_problem = (Error){""};
}

static void update_status(CountedProbe *counted) {
    Hits *hits = counted->hits;
    const char *reason = "out of memory";
    EventState state = counted->probe ? probe_state(counted->probe, &reason) : STATE_FAILED;
    if (counted->source && counted->source->lost > 0) {
        counted->source->lost = 0;
        counted->trusted_ns = monotonic_ns() + DISTRUST_NS;
    }
    if (state == STATE_COUNTING && hits->ring_problem.message[0]) {
        state = STATE_FAILED;
        reason = hits->ring_problem.message;
    } else if (state == STATE_COUNTING && monotonic_ns() < counted->trusted_ns) {
        state = STATE_UNRELIABLE;
        reason = "hits came faster than they were read, so some are missing and the counts are "
                 "withheld for a minute; probe something rarer, or give the exporter more CPU";
    }
    status_set(&owner_of(hits)->statuses, column_of(counted)->status, state, reason);
}

static void follow_probes(Hits *hits, bool for_scrape) {
    if (hits->records)
        open_rings(hits);
    FOR_EACH (counted, hits->probes) {
        if (!counted->probe && (counted->source || !hits->records))
            counted->probe = probe_new(owner_of(hits)->context, &counted->request);
        if (counted->probe)
            probe_refresh(counted->probe, counted->source, for_scrape);
        update_status(counted);
    }
}

void hits_refresh(Hits *hits, bool for_scrape) {
    follow_probes(hits, for_scrape);
    if (hits->records) {
        drain(hits);
        sideband_refresh(&hits->records->sideband);
        member_search_refresh(&hits->search, for_scrape);
    }
}

static void take_over(CountedProbe *counted, Hits *old) {
    FOR_EACH (earlier, old->probes) {
        if (!earlier->probe || !probe_is_for(earlier->probe, &counted->request))
            continue;
        SWAP(counted->probe, earlier->probe);
        SWAP(counted->source, earlier->source);
        counted->trusted_ns = earlier->trusted_ns;
        if (counted->source)
            counted->source->data = counted;
        return;
    }
}

static void close_probes(Hits *hits, HitRecords *records) {
    FOR_EACH (counted, hits->probes) {
        probe_close(&counted->probe);
        if (records)
            stream_remove(&records->stream, &counted->source);
    }
}

static void start_records(Hits *hits, const Hits *old) {
    Context *context = owner_of(hits)->context;
    Sideband *sideband = &hits->records->sideband;
    FOR_EACH (members, hits->search.sets)
        for (size_t i = 0; old && i < old->search.sets.count; i++)
            members_take_over(*members, old->search.sets.items[i]);
    hits->search.owner = owner_of(hits);
    hits->search.stream = &hits->records->stream;
    hits->search.on_searched = do_nothing;
    sideband->on_tasks_known = do_nothing;
    sideband->on_task = follow_task;
    sideband->data = hits;
    sideband_apply(sideband, &hits->plan);
    hits->watch = (Watch){hits->records->stream.epoll_fd, 0, drain, hits};
    loop_add(context->loop, &hits->watch);
    if (hits->scope == HITS_BY_CGROUP) {
        // A cgroup's last hits must be in before it is found to be gone.
        hits->observer = (Observer){.data = hits, .needs_all_cgroups = true, .announce = drain};
        workloads_observe(context->workloads, &hits->observer);
    }
}

void hits_start(Hits *hits, Hits *old) {
    if (hits->probes.count == 0)
        return;
    if (old && !hits->records)
        SWAP(hits->records, old->records);
    FOR_EACH (counted, hits->probes) {
        counted->request.stream = hits->records ? &hits->records->stream : NULL;
        if (old)
            take_over(counted, old);
    }
    if (old)
        close_probes(old, hits->records);
    if (hits->records)
        start_records(hits, old);
    follow_probes(hits, false);
}

bool hits_are_busy(const Hits *hits) {
    FOR_EACH (counted, hits->probes)
        if (counted->probe && probe_is_busy(counted->probe))
            return true;
    return job_is_awaited(hits->search.job);
}

static void read_cpus(const CountedProbe *counted) {
    Instance *owner = owner_of(counted->hits);
    for (int cpu = 0; cpu < owner->context->cpus.slot_count; cpu++) {
        uint64_t count = probe_take_count(counted->probe, cpu);
        if (count > 0)
            counted->hits->charge(owner, &(Hit){counted->column, cpu, .count = count});
    }
}

void hits_read(Hits *hits) {
    if (hits->records) {
        drain(hits);
        stream_count_losses(&hits->records->stream);
    }
    FOR_EACH (counted, hits->probes) {
        if (counted->probe && hits->records)
            probe_count_losses(counted->probe);
        else if (counted->probe)
            read_cpus(counted);
        warn_of_interrupts(counted);
        update_status(counted);
    }
}

void hits_close(Hits *hits) {
    close_probes(hits, hits->records);
    FOR_EACH (members, hits->search.sets)
        members_free(*members);
    workloads_leave(&hits->observer);
    if (hits->watch.fire)
        loop_remove(owner_of(hits)->context->loop, &hits->watch);
    if (hits->records) {
        sideband_close(&hits->records->sideband);
        stream_close(&hits->records->stream);
    }
    free(hits->records);
    hits->records = NULL;
}

void hit_add(Target *target, const Hit *hit) {
    size_t row = target_row(target, hit->cpu);
    if (target_grow(target, row + 1) < 0) {
        target->counters->owner->read_errors++;
        return;
    }
    Total *total = &target_totals(target, row)[hit->column];
    total->scaled += (double)hit->count;
    total->raw += (double)hit->count;
    total->opened = true;
}
