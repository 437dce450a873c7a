#include "collectors/sampler/running.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"

static Records *records_of(const Running *running) {
    return running->owner->context->records;
}

bool running_spec_for(void *data, int cpu, PerfSpec *spec) {
    const RunningEvent *event = data;
    return !event->sampled->event.probe &&
           sampler_spec(event->running->sampler, event->sampled, cpu, spec);
}

static ProbeRequest probe_request(const RunningEvent *event) {
    const Running *running = event->running;
    const ProbePoint *point = event->sampled->event.probe;
    ProbeRequest request = {.point = point,
                            .target = point->path ? running->sampler->process : NULL,
                            .cpus = cpuset_all(),
                            .is_sampled = true};
    sampler_spec(running->sampler, event->sampled, 0, &request.spec);
    return request;
}

static const char *key_of(Arena *arena, const Running *running) {
    const Sampler *sampler = running->sampler;
    CLEANUP(buffer_free) Buffer key = {0};
    FOR_EACH (event, running->events) {
        FOR_EACH (encoding, event->sampled->event.encodings)
            pmu_add_key(&key, &encoding->spec);
        buffer_printf(&key, " %" PRIx64 " ", event->sampled->sample_type);
    }
    buffer_printf(&key, "%" PRIu32 " %" PRIu64 " ", sampler->stack_size, sampler->off_cpu_rate);
    FOR_EACH (field, sampler->config->key)
        buffer_add_item(&key, field->text);
    arena->failed |= key.failed;
    return arena_printf(arena, "%s %s %" PRIu64 " %" PRIu64 " %d %d", sampler->config->name.text,
                        buffer_string(&key), sampler->frequency, sampler->period,
                        sampler->needs_comm, sampler->task.kind);
}

int running_prepare(Running *running, Instance *owner, const Sampler *sampler, Error *error) {
    Arena *arena = &owner->arena;
    FamilySpec spec = sampler->family;
    spec.layout = sampler->config->histogram ? &sampler->layout : NULL;
    *running = (Running){.sampler = sampler,
                         .owner = owner,
                         .declared = instance_declare(owner, spec),
                         .status = status_entry(&owner->statuses,
                                                event_name(arena, &sampler->main.event, ""),
                                                sampler->config->name.text)};
    pairs_init(&running->pairs);
    // The stream opens the source that was added last first. That must be the closing event, or a
    // start could miss its own end and meet a later one.
    if (sampler->since)
        ARENA_APPEND(arena, running->events,
                     (RunningEvent){.running = running, .sampled = sampler->since});
    ARENA_APPEND(arena, running->events,
                 (RunningEvent){.running = running, .sampled = &sampler->main});
    running->key = key_of(arena, running);
    return !running->status || arena->failed ? FAIL_NO_MEMORY(error) : 0;
}

static bool pairs_by_thread(const Sampler *sampler) {
    return sampler->since && sampler->config->key.count == 0;
}

bool running_needs_tasks(const Running *running) {
    const Sampler *sampler = running->sampler;
    return sampler->needs_comm || (sampler->task.kind && sampler->needs_cgroup) ||
           sampler->process || pairs_by_thread(sampler);
}

static SampleFate take_sample(const RunningEvent *event, const SampleOrigin *origin,
                              const RawSample *sample) {
    Running *running = event->running;
    const Sampler *sampler = running->sampler;
    if (event->sampled != sampler_first(sampler))
        return pairs_end(&running->pairs, origin, sample, &running->series);

    Charge charge;
    SampleKey key;
    if (!attribute_charge(origin, sampler, sample, &charge, &key.values))
        return SAMPLE_MALFORMED;
    running->hits++;
    if (charge.in_interrupt)
        running->hits_in_interrupts++;
    if (sampler->since)
        return pairs_start(&running->pairs, origin, sampler, sample, &charge, &key.values);
    Observation observation = {0};
    if (!attribute_weigh(origin, sampler, sample, &observation))
        return SAMPLE_MALFORMED;
    return attribute_add(origin, &charge, &key, &observation, &running->series);
}

static SampleOrigin origin_of(const Running *running, const RawSample *sample, int cpu,
                              double scale) {
    Records *records = records_of(running);
    return (SampleOrigin){.stream = &records->stream,
                          .tasks = &records->tasks,
                          .requests = running->requests,
                          .members = running->target.members,
                          .cpu = cpu,
                          .scale = scale,
                          .profile = running->profile,
                          .sample = sample};
}

static void count_sample(Running *running, SampleFate fate) {
    if (fate == SAMPLE_MALFORMED)
        records_of(running)->stream.malformed++;
    else
        running->stats[STAT_SAMPLES]++;
    if (fate == SAMPLE_UNRESOLVED)
        running->stats[STAT_UNRESOLVED]++;
}

static void take_record(void *data, const struct perf_event_header *record, int cpu, double scale) {
    const RunningEvent *event = data;
    Running *running = event->running;
    if (record->type == PERF_RECORD_THROTTLE)
        running->recent_throttles++;
    if (record->type != PERF_RECORD_SAMPLE)
        return;
    RawSample sample;
    SampleOrigin origin = origin_of(running, &sample, cpu, scale);
    SampleFate fate = SAMPLE_MALFORMED;
    if (record_decode_sample(record, event->sampled->sample_type, &sample))
        fate = take_sample(event, &origin, &sample);
    count_sample(running, fate);
}

static void take_sleep(void *data, const RawSample *sample, int cpu, LastingSleep *sleep) {
    Running *running = data;
    SampleOrigin origin = origin_of(running, sample, cpu, 1);
    origin.sleep = sleep;
    SampleFate fate = take_sample(&running->events.items[0], &origin, sample);
    if (!sleep || !sleep->is_repeat)
        count_sample(running, fate);
}

void running_follow_task(Running *running, TaskRecord record) {
    if (record.kind == TASK_EXITED && pairs_by_thread(running->sampler))
        pairs_forget_thread(&running->pairs, record.id.tid);
}

void running_start(Running *running, BlockRequests *requests) {
    running->requests = requests;
    series_init(&running->series, running->sampler, running->owner, running->declared->family);
}

// Their attrs are alike wherever they are set.
static bool has_same_probes(const Running *running, const Running *earlier) {
    for (size_t i = 0; i < running->events.count; i++) {
        const RunningEvent *event = &running->events.items[i];
        if (!event->sampled->event.probe)
            continue;
        ProbeRequest request = probe_request(event);
        const Probe *before = earlier->events.items[i].probe;
        if (!before || !probe_is_for(before, &request))
            return false;
    }
    return true;
}

static bool knows_members(const Running *running) {
    const Members *members = running->target.members;
    return !running->sampler->process || (members && members->was_searched);
}

void running_observe_target(Running *running) {
    if (running->sampler->process && !running_is_refused(running))
        process_targets_observe(running->owner->context->targets, &running->target,
                                running->sampler->process);
}

void running_take_over(Running *running, Running *earlier) {
    const Sampler *sampler = running->sampler;
    series_take_over(&running->series, &earlier->series);
    if (!text_equal(running->key, earlier->key) || !knows_members(running) ||
        !has_same_probes(running, earlier))
        return;
    for (size_t i = 0; i < running->events.count; i++) {
        RunningEvent *event = &running->events.items[i];
        SWAP(event->source, earlier->events.items[i].source);
        SWAP(event->probe, earlier->events.items[i].probe);
        if (event->source)
            event->source->data = event;
    }
    running->unreliable_until_ns = earlier->unreliable_until_ns;
    if (earlier->off_cpu && running->off_cpu) // it knows of the sleeps that are going on
        SWAP(running->off_cpu, earlier->off_cpu);
    // A start holds the values of its labels, unless it was left out, and a sleep its profile.
    if (!dimensions_equal(sampler->dimensions, earlier->sampler->dimensions) ||
        !sampler->process != !earlier->sampler->process)
        return;
    pairs_take_over(&running->pairs, &earlier->pairs);
    if (earlier->sleepers && running->sleepers &&
        sampler->by_cgroup == earlier->sampler->by_cgroup) {
        SWAP(running->sleepers, earlier->sleepers);
        sleepers_follow(running->sleepers, running->owner, take_sleep, running);
    }
}

void running_open_profile(Running *running, Running *earlier) {
    if (running->sampler->stack_size && !running->profile)
        running->profile = profile_open(&running->series, running->status,
                                        earlier ? &earlier->profile : &(Profile *){NULL});
}

void running_add_sources(Running *running) {
    const Sampler *sampler = running->sampler;
    Records *records = records_of(running);
    if (running_is_refused(running) || (running_needs_tasks(running) && !records->knows_tasks) ||
        !knows_members(running) ||
        (sampler->stack_size &&
         !(running->profile && stacks_are_ready(running->owner->context->stacks))))
        return;
    if (running->sleepers) {
        sleepers_follow(running->sleepers, running->owner, take_sleep, running);
        return;
    }
    RingKind ring = sampler->period || sampler->frequency > 1000 ? RING_LARGE : RING_SMALL;
    if (sampler->stack_size && !sampler->since) // pairs watch the large rings for gaps
        ring = RING_STACKS;
    FOR_EACH (event, running->events) {
        bool on_core_pmu = event->sampled->event.encodings.items[0].kind == PMU_CORE;
        if (!event->source)
            event->source = stream_add(&records->stream, &(Source){.ring = ring,
                                                                   .on_core_pmu = on_core_pmu,
                                                                   .spec_for = running_spec_for,
                                                                   .take = take_record,
                                                                   .data = event});
    }
}

void running_remove_sources(Running *running) {
    FOR_EACH (event, running->events) {
        probe_close(&event->probe);
        if (event->source)
            stream_remove(&records_of(running)->stream, &event->source);
    }
}

static void route_off_cpu(const Running *running) {
    Source *source = running->events.items[0].source;
    FOR_EACH_CPU (cpu, &running->owner->context->cpus.online) {
        const SourceEvent *event = source ? &source->events[cpu] : NULL;
        if (event && event->perf && !source->error)
            source->error = off_cpu_route(running->off_cpu, cpu, event->perf->fds[0], event->id);
    }
}

void running_follow_probes(Running *running, bool for_scrape) {
    if (running->off_cpu)
        route_off_cpu(running);
    FOR_EACH (event, running->events) {
        if (event->sampled->event.probe && event->source && !event->probe) {
            ProbeRequest request = probe_request(event);
            event->probe = probe_new(running->owner->context, &request);
        }
        if (event->probe)
            probe_refresh(event->probe, event->source, for_scrape);
    }
}

bool running_is_busy(const Running *running) {
    FOR_EACH (event, running->events)
        if (event->probe && probe_is_busy(event->probe))
            return true;
    return running->target.members && process_targets_are_busy(running->owner->context->targets);
}

void running_refresh(Running *running) {
    if (running_is_refused(running))
        return;
    series_expire(&running->series);
    series_settle_if_unscraped(&running->series);
    if (running->events.items[0].source || running->sleepers)
        series_add_zeros(&running->series);
    if (running->sleepers && running->profile)
        profile_set_warm(running->profile, sleepers_warm_ns(running->sleepers));
}

// A sampler that is missing on some CPU would give a wrong number.
void running_publish(Running *running, const Declared *const *stats) {
    FOR_EACH (event, running->events)
        if (event->probe)
            probe_count_losses(event->probe);
    if (running->sleepers) {
        sleepers_settle(running->sleepers);
        running->stats[STAT_LOST] += sleepers_take_lost(running->sleepers);
    }
    series_settle(&running->series);
    EventState state = running->status->state;
    running->declared->family->is_withheld = state != STATE_COUNTING;
    FOR_EACH (event, running->events) {
        if (!event->source)
            continue;
        running->stats[STAT_LOST] += event->source->lost;
        running->stats[STAT_THROTTLES] += event->source->throttles;
        event->source->lost = event->source->throttles = 0;
    }
    if (running->off_cpu)
        running->stats[STAT_LOST] += off_cpu_take_lost(running->off_cpu);
    running->stats[STAT_UNPAIRED] += pairs_take_unpaired(&running->pairs);

    LabelList labels = LABELS({"sampler", running->sampler->config->name.text});
    for (size_t stat = 0; stat < (running->sampler->since ? STAT_KINDS : STAT_UNPAIRED); stat++) {
        Series *series = instance_count(running->owner, stats[stat], labels, &running->stats[stat]);
        if (series)
            series->is_withheld = state != STATE_COUNTING && state != STATE_UNRELIABLE;
    }
}

void running_close(Running *running) {
    running_remove_sources(running);
    sleepers_close(&running->sleepers);
    off_cpu_close(&running->off_cpu);
    profile_close(&running->profile);
    series_free(&running->series);
    pairs_free(&running->pairs);
    process_targets_leave(&running->target);
    dimensions_close(running->sampler->dimensions);
}
