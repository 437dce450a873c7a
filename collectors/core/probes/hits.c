#include "collectors/core/probes/hits.h"

#include "base/clock.h"
#include "collectors/core/counting/interrupts.h"
#include "collectors/core/probes/listed.h"
#include "collectors/linux/events/tracepoint.h"

#define DISTRUST_NS (60 * NS_PER_SECOND)

static Instance *owner_of(const Hits *hits) {
    return hits->counters->owner;
}

// NULL unless hits are sampled.
static Records *records_of(const Hits *hits) {
    return hits->records_observer.records;
}

static const Column *column_of(const CountedProbe *counted) {
    return &counted->hits->counters->columns.items[counted->column];
}

static void add_probe(Hits *hits, size_t column) {
    Instance *owner = owner_of(hits);
    const Event *event = hits->counters->columns.items[column].event;
    ProbeRequest request = {.point = event->probe,
                            .target = probe_target(config_of(owner), event->probe),
                            .spec = event->encodings.items[0].spec,
                            .cpus = hits->cpus,
                            .is_sampled = hits->scope != HITS_BY_CPU};
    if (request.is_sampled) {
        request.spec.attr.sample_period = 1;
        request.spec.attr.sample_type = RECORD_BASICS |
                                        (hits->scope == HITS_BY_CGROUP ? PERF_SAMPLE_CGROUP : 0) |
                                        (event->skips_interrupts ? PERF_SAMPLE_RAW : 0);
    }
    ARENA_APPEND(&owner->arena, hits->probes,
                 (CountedProbe){.hits = hits, .column = column, .request = request});
}

void hits_prepare(Hits *hits, const Preparation *preparation) {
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
    if (hits->probes.count == 0 || hits->scope != HITS_BY_PROCESS)
        return;
    for (size_t i = 0; i < config_of(owner)->targets.count; i++)
        ARENA_APPEND(&owner->arena, hits->targets, (TargetObserver){.needs_members = true});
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
    Hit hit = {.column = counted->column, .cpu = cpu, .count = 1, .cgroup_id = sample.cgroup_id};
    if (hits->scope == HITS_BY_CGROUP)
        hits->charge(owner_of(hits), &hit);
    for (; hit.target < hits->targets.count; hit.target++)
        if (members_have(hits->targets.items[hit.target].members, sample.pid))
            hits->charge(owner_of(hits), &hit);
}

static void warn_of_interrupts(CountedProbe *counted) {
    if (counted->has_warned_of_interrupts)
        return;
    char who[64];
    snprintf(who, sizeof who, "%s collector", owner_of(counted->hits)->type->section.name);
    counted->has_warned_of_interrupts = interrupts_warn(
        who, column_of(counted)->event, counted->samples, counted->samples_in_interrupts);
}

static void open_rings(Hits *hits) {
    const Instance *owner = owner_of(hits);
    for (size_t i = 0; i < hits->targets.count; i++)
        process_targets_observe(owner->context->targets, &hits->targets.items[i],
                                &config_of(owner)->targets.items[i]);
    FOR_EACH (counted, hits->probes)
        if (!counted->source)
            counted->source =
                stream_add(&records_of(hits)->stream,
                           &(Source){.ring = RING_LARGE, .take = take_record, .data = counted});
    records_sync(records_of(hits));
}

static bool lacks_records(const CountedProbe *counted) {
    SideKind side = counted->hits->scope == HITS_BY_CGROUP ? SIDE_CGROUPS : SIDE_TASKS;
    return counted->source &&
           (counted->source->error || records_side_error(records_of(counted->hits), side));
}

static void update_status(CountedProbe *counted) {
    Hits *hits = counted->hits;
    const char *reason = "out of memory";
    EventState state = counted->probe ? probe_state(counted->probe, &reason) : STATE_FAILED;
    if (counted->source && (counted->source->lost > 0 || counted->source->may_have_lost)) {
        counted->source->lost = 0;
        counted->source->may_have_lost = false;
        counted->trusted_ns = monotonic_ns() + DISTRUST_NS;
    }
    if (state == STATE_COUNTING && lacks_records(counted)) {
        state = STATE_FAILED;
        reason = records_of(hits)->problem.message;
    } else if (state == STATE_COUNTING && monotonic_ns() < counted->trusted_ns) {
        state = STATE_UNRELIABLE;
        reason = "hits came faster than they were read, so some are missing and the counts are "
                 "withheld for a minute; probe something rarer, or give the exporter more CPU";
    }
    status_set(&owner_of(hits)->statuses, column_of(counted)->status, state, reason);
}

static void follow_probes(Hits *hits, bool for_scrape) {
    if (records_of(hits))
        open_rings(hits);
    FOR_EACH (counted, hits->probes) {
        if (!counted->probe && (counted->source || !records_of(hits)))
            counted->probe = probe_new(owner_of(hits)->context, &counted->request);
        if (counted->probe)
            probe_refresh(counted->probe, counted->source, for_scrape);
        update_status(counted);
    }
}

void hits_refresh(Hits *hits, bool for_scrape) {
    follow_probes(hits, for_scrape);
    if (records_of(hits))
        records_refresh(records_of(hits));
    if (hits->targets.count > 0 && for_scrape)
        process_targets_search(owner_of(hits)->context->targets);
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

static void close_probes(Hits *hits) {
    FOR_EACH (counted, hits->probes) {
        probe_close(&counted->probe);
        stream_remove(&owner_of(hits)->context->records->stream, &counted->source);
    }
}

static void drain(void *stream) {
    stream_drain(stream);
}

void hits_start(Hits *hits, Hits *old) {
    if (hits->probes.count == 0)
        return;
    Context *context = owner_of(hits)->context;
    if (old) {
        FOR_EACH (counted, hits->probes)
            take_over(counted, old);
        close_probes(old);
    }
    if (hits->scope == HITS_BY_CGROUP) {
        hits->records_observer.follows_cgroups = true;
        // A cgroup's last hits must be in before it is found to be gone.
        hits->observer = (Observer){
            .data = &context->records->stream, .needs_all_cgroups = true, .announce = drain};
        workloads_observe(context->workloads, &hits->observer);
    }
    if (hits->scope != HITS_BY_CPU)
        records_observe(context->records, &hits->records_observer);
    follow_probes(hits, false);
}

bool hits_are_busy(const Hits *hits) {
    FOR_EACH (counted, hits->probes)
        if (counted->probe && probe_is_busy(counted->probe))
            return true;
    return hits->targets.count > 0 && process_targets_are_busy(owner_of(hits)->context->targets);
}

static void read_cpus(const CountedProbe *counted) {
    Instance *owner = owner_of(counted->hits);
    for (int cpu = 0; cpu < owner->context->cpus.slot_count; cpu++) {
        uint64_t count = probe_take_count(counted->probe, cpu);
        if (count > 0)
            counted->hits->charge(owner,
                                  &(Hit){.column = counted->column, .cpu = cpu, .count = count});
    }
}

void hits_read(Hits *hits) {
    if (records_of(hits)) {
        records_drain(records_of(hits));
        stream_count_losses(&records_of(hits)->stream);
    }
    FOR_EACH (counted, hits->probes) {
        if (counted->probe && records_of(hits))
            probe_count_losses(counted->probe);
        else if (counted->probe)
            read_cpus(counted);
        warn_of_interrupts(counted);
        update_status(counted);
    }
}

void hits_close(Hits *hits) {
    close_probes(hits);
    FOR_EACH (observer, hits->targets)
        process_targets_leave(observer);
    workloads_leave(&hits->observer);
    records_leave(&hits->records_observer);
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
