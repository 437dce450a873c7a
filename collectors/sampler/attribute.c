#include "collectors/sampler/attribute.h"

#include "collectors/linux/events/tracepoint.h"

static bool read_number(TraceField field, const RawSample *sample, uint64_t *value) {
    return field_read_number(field, sample->raw, sample->raw_size, value);
}

bool attribute_weigh(const SampleOrigin *origin, const Sampler *sampler, const RawSample *sample,
                     Observation *observation) {
    uint64_t period =
        sampler->main.sample_type & PERF_SAMPLE_PERIOD ? sample->period : sampler->period;
    observation->weight = observation->amount = period;
    if (sampler->weight.kind) {
        uint64_t value = 0;
        if (!read_number(sampler->weight, sample, &value))
            return false;
        // A negative field is an error code, not an amount.
        observation->weight =
            sampler->weight.kind == FIELD_SIGNED && (int64_t)value < 0 ? 0 : value;
        observation->amount = observation->weight * (sampler->period == 1 ? 1 : period);
    }
    if (origin->scale != 1)
        observation->amount = (uint64_t)((double)observation->amount * origin->scale);
    return true;
}

// The task that a field names is often not the running one, whose cgroup the sample has.
static bool charge_named_task(const SampleOrigin *origin, const Sampler *sampler,
                              const RawSample *sample, Charge *charge, uint32_t *tid) {
    uint64_t named = 0;
    if (!read_number(sampler->task, sample, &named))
        return false;
    *tid = (uint32_t)named;
    if (*tid != sample->tid) {
        charge->pid = tasks_pid(origin->tasks, *tid) ?: *tid;
        charge->cgroup_id = sampler->needs_cgroup ? tasks_cgroup(origin->tasks, *tid) : 0;
    } else if (sampler->needs_cgroup) {
        tasks_seen_in(origin->tasks, *tid, sample->cgroup_id, sample->time_ns);
    }
    return true;
}

// False if it is no request, or its owner is unknown.
static bool charge_request(const SampleOrigin *origin, const Sampler *sampler,
                           const RawSample *sample, Charge *charge, uint32_t *tid) {
    RequestId id;
    RequestOwner owner;
    if (!read_number(sampler->request_device, sample, &id.device) ||
        !read_number(sampler->request_sector, sample, &id.sector) ||
        !block_requests_find_owner(origin->requests, id, &owner))
        return false;
    charge->cgroup_id = owner.cgroup_id;
    charge->pid = owner.task.pid;
    *tid = owner.task.tid;
    return true;
}

static const char *name_of(const SampleOrigin *origin, const Charge *charge, uint32_t tid) {
    if (charge->in_interrupt)
        return INTERRUPT_LABEL;
    return tasks_comm(origin->tasks, tid) ?: "__unknown__";
}

static bool find_comm(const SampleOrigin *origin, const Sampler *sampler, const RawSample *sample,
                      Charge *charge, uint32_t tid) {
    const char *comm = NULL;
    size_t length = 0;
    if (!sampler->task_comm.kind) {
        comm = name_of(origin, charge, tid);
        length = strlen(comm);
    } else if (!field_read_text(sampler->task_comm, sample->raw, sample->raw_size, &comm, &length))
        return false;
    memcpy(charge->comm, comm, MIN(length, COMM_SIZE - 1));
    return true;
}

bool attribute_charge(const SampleOrigin *origin, const Sampler *sampler, const RawSample *sample,
                      Charge *charge, PackedValues *values) {
    *charge = (Charge){.cgroup_id = sample->cgroup_id, .pid = sample->pid};
    uint32_t tid = sample->tid;
    uint64_t flags = 0;
    if (sampler->task.kind) {
        if (!charge_named_task(origin, sampler, sample, charge, &tid))
            return false;
    } else if (!charge_request(origin, sampler, sample, charge, &tid) &&
               sampler->skips_interrupts && read_number(COMMON_FLAGS, sample, &flags) &&
               flags & TRACEPOINT_IN_INTERRUPT) {
        *charge = (Charge){.in_interrupt = true};
    }
    charge->tid = tid;
    values->size = 0;
    charge->is_left_out = sampler->process && !members_have(origin->members, charge->pid);
    if (charge->is_left_out)
        return true;

    if (sampler->needs_comm && !find_comm(origin, sampler, sample, charge, tid))
        return false;
    SampleContext context = {.cpu = origin->cpu, .comm = charge->comm};
    if (dimensions_have(sampler->dimensions, BY_PROCESS))
        context.process = name_of(origin, charge, charge->pid);
    return dimensions_pack(sampler->dimensions, false, sample, &context, values);
}

// A sample that counts for this workload, which may be NULL, and for those around it. The series by
// function have to wait for its stack.
static void observe(const SampleOrigin *origin, const Charge *charge, Workload *owner,
                    SamplerSeries *set, SampleKey *key, const Observation *observation) {
    if (origin->profile && origin->sleep && origin->sleep->is_repeat) {
        profile_repeat(origin->profile, origin->sleep, owner, key, observation);
    } else if (origin->profile) {
        SampleFacts facts = {.weight = observation->amount, .pid = charge->pid, .workload = owner};
        memcpy(facts.comm, charge->comm, COMM_SIZE);
        const char *process = charge->tid == charge->pid ? charge->comm : NULL;
        if (!process && set->sampler->needs_comm && !set->sampler->task_comm.kind)
            process = tasks_comm(origin->tasks, charge->pid);
        if (process)
            memcpy(facts.process, process, strnlen(process, COMM_SIZE - 1));
        profile_add(origin->profile, origin->sample, &facts, key,
                    !charge->in_interrupt && charge->tid == origin->sample->tid, origin->sleep);
    }
    if (!set->sampler->by_function)
        series_observe(set, key, owner, observation);
}

// One outside a hierarchy of which we see only a part belongs to no workload.
static SampleFate observe_in_cgroup(const SampleOrigin *origin, const Charge *charge,
                                    SamplerSeries *set, SampleKey *key,
                                    const Observation *observation) {
    const Sampler *sampler = set->sampler;
    uint64_t id = charge->cgroup_id;
    const Workloads *workloads = set->context->workloads;
    Cgroup *cgroup = index_find(&workloads->index, id);
    if (!cgroup && sampler->needs_cgroup && !(id && workloads->tree.hierarchy.is_partial))
        return SAMPLE_UNRESOLVED;
    Workload *owner = cgroup ? workloads_owner(workloads, cgroup) : NULL;
    // A process target was asked for by name, so it counts outside the selection too.
    if (owner || !sampler->needs_cgroup || (sampler->process && !sampler->keeps_to_pod))
        observe(origin, charge, owner, set, key, observation);
    return SAMPLE_TAKEN;
}

SampleFate attribute_add(const SampleOrigin *origin, const Charge *charge, SampleKey *key,
                         Observation *observation, SamplerSeries *set) {
    const Sampler *sampler = set->sampler;
    if (charge->is_left_out || (charge->in_interrupt && sampler->keeps_to_pod))
        return SAMPLE_TAKEN;
    observation->now_ns = origin->stream->drain_ns;
    if (sampler->config->histogram) {
        observation->exemplar =
            (Exemplar){.time_seconds = origin->stream->drain_seconds, .pid = charge->pid};
        memcpy(observation->exemplar.comm, charge->comm, COMM_SIZE);
    }
    key->workload = NULL;
    key->in_interrupt = charge->in_interrupt && sampler->by_cgroup;
    if ((sampler->needs_cgroup || origin->profile) && !charge->in_interrupt)
        return observe_in_cgroup(origin, charge, set, key, observation);
    observe(origin, charge, NULL, set, key, observation);
    return SAMPLE_TAKEN;
}
