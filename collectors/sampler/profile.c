#include "collectors/sampler/profile.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/helper/frame.h"
#include "collectors/linux/bpf/off_cpu.h"
#include "collectors/linux/bpf/reasons.h"
#include "collectors/linux/events/probe_point.h"

struct Profile {
    ProfileInfo info;
    size_t users;           // its sampler, and each sample that waits for a stack
    const Sampler *sampler; // NULL once it is closed
    SamplerSeries *series;  // its sampler's
    uint64_t stacks[2];     // truncated and complete, that have yet to go to the store
};

typedef struct PendingSample {
    Awaited awaited;
    Profile *profile;
    LastingSleep *sleep; // or NULL
    StackSpan last_span; // of a sleep that has ended meanwhile
    bool is_by_function;
    uint64_t
        later_ns; // that the sleep has lasted meanwhile, if the series have to wait for its stack
    SampleFacts facts;
    size_t key_size;
    char bytes[]; // the start of a SampleKey, then the workload's path
} PendingSample;

static Stacks *stacks_of(const Profile *profile) {
    return profile->series->context->stacks;
}

static void release(Profile *profile) {
    if (--profile->users == 0)
        free(profile);
}

static const struct perf_event_attr *attr_of(const Sampler *sampler) {
    static const struct perf_event_attr none = {.type = PERF_TYPE_MAX};
    const Encoding *encoding = sampler->main.event.encodings.items;
    return encoding ? &encoding->spec.attr : &none;
}

// Such an event always fires in the same function of the kernel.
static bool has_fixed_place(const Sampler *sampler) {
    const Event *event = &sampler->main.event;
    const struct perf_event_attr *attr = attr_of(sampler);
    return sampler->off_cpu_rate || event->tracepoint || (event->probe && !event->probe->path) ||
           (attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
                                                 attr->config == PERF_COUNT_SW_CPU_MIGRATIONS));
}

// The innermost function, and in a language runtime the innermost of that language. For an event
// that always fires in the same place, it is the one that has called into the C library or the
// kernel.
static const char *function_of(const Sampler *sampler, const Unwound *stack) {
    if (stack->count == 0)
        return TRUNCATED_NAME;
    const Frame *own = frames_language_function(stack->frames, stack->count);
    if (own)
        return frame_name(own);
    if (!has_fixed_place(sampler))
        return frame_name(stack->frames[0]);
    const Frame *innermost = NULL;
    for (size_t i = 0; i < stack->count; i++) {
        if (stack->frames[i]->is_kernel)
            continue;
        if (!frame_is_in_c_library(stack->frames[i]))
            return frame_name(stack->frames[i]);
        innermost = innermost ?: stack->frames[i];
    }
    if (!innermost && !stack->is_complete)
        return TRUNCATED_NAME;
    return frame_name(innermost ?: stack->frames[0]);
}

static void add_to_series(Profile *profile, const PendingSample *pending, Workload *workload,
                          const Unwound *stack) {
    SampleKey key;
    memcpy(&key, pending->bytes, pending->key_size);
    Observation observation = {.amount = pending->facts.weight + pending->later_ns,
                               .function = function_of(profile->sampler, stack),
                               .now_ns = monotonic_ns()};
    series_observe(profile->series, &key, workload, &observation);
}

static double pprof_units_per_count(const Sampler *sampler) {
    return (text_equal(sampler->family.unit, "seconds") ? 1e9 : 1) / sampler->counts_per_unit;
}

static void keep_for_repeats(const Profile *profile, LastingSleep *sleep, const SampleFacts *facts,
                             const Unwound *stack) {
    stacks_open_span(stacks_of(profile), &sleep->span, facts, stack);
    if (profile->sampler->max_functions > 0)
        sleep->function = strdup(function_of(profile->sampler, stack));
    // A runtime that is still starting can look unsupported.
    bool may_get_names = stack->runtime_problem != RUNTIME_FINE &&
                         stack->runtime_problem != RUNTIME_UNKNOWN &&
                         stack->runtime_problem != RUNTIME_OFF;
    sleep->is_truncated = !stack->is_complete || !sleep->span.stack || may_get_names;
    sleep->profile_id = profile->info.id;
    sleep->workload = facts->workload;
}

static void take_stack(Awaited *awaited, const Unwound *stack) {
    PendingSample *pending = (PendingSample *)awaited;
    Profile *profile = pending->profile;
    if (pending->sleep)
        pending->sleep->pending = NULL;
    if (profile->sampler) {
        const char *path = pending->bytes + pending->key_size;
        Workload *workload =
            workloads_find(profile->series->context->workloads, path, strlen(path));
        bool has_lost_workload = profile->sampler->by_cgroup && path[0] && !workload;
        if (profile->sampler->max_functions > 0 && !has_lost_workload)
            add_to_series(profile, pending, workload, stack);
        SampleFacts facts = pending->facts;
        facts.workload = workload;
        facts.weight = (uint64_t)((double)facts.weight * pprof_units_per_count(profile->sampler));
        stacks_keep(stacks_of(profile), &facts, stack);
        runtime_feed_count_stack(&stacks_of(profile)->unwinding.runtimes, path, stack->runtime,
                                 stack->runtime_problem);
        if (pending->sleep)
            keep_for_repeats(profile, pending->sleep, &facts, stack);
        if (pending->last_span.sweeps > 0) {
            stacks_open_span(stacks_of(profile), &pending->last_span, &facts, stack);
            stacks_close_span(stacks_of(profile), &pending->last_span);
        }
        profile->stacks[stack->is_complete]++;
    }
    release(profile);
    free(pending);
}

static const char *reason_in(const RawSample *sample) {
    OffCpuSample raw = {0};
    memcpy(&raw, sample->raw, MIN(sample->raw_size, sizeof raw));
    return reason_names[raw.reason < BLOCKED_REASONS ? raw.reason : BLOCKED_OTHER];
}

void profile_add(Profile *profile, const RawSample *sample, const SampleFacts *facts,
                 const SampleKey *key, bool is_of_task, LastingSleep *sleep) {
    const Workload *workload = facts->workload;
    const char *path = workload ? workload->path : "";
    size_t key_size = sample_key_size(key);
    PendingSample *pending = malloc(sizeof *pending + key_size + strlen(path) + 1);
    if (!pending)
        return;
    *pending = (PendingSample){.awaited.take = take_stack,
                               .profile = profile,
                               .sleep = sleep,
                               .is_by_function = profile->sampler->by_function,
                               .facts = *facts,
                               .key_size = key_size};
    pending->facts.profile_id = profile->info.id;
    pending->facts.time_ns = sample->time_ns;
    if (profile->info.is_off_cpu)
        pending->facts.reason = reason_in(sample);
    if (sleep)
        sleep->pending = pending;
    memcpy(pending->bytes, key, key_size);
    memcpy(pending->bytes + key_size, path, strlen(path) + 1);
    profile->users++;
    SampleMessage head = {.is_kernel_only = !is_of_task, .is_from_bpf = profile->info.is_off_cpu};
    stacks_unwind(stacks_of(profile), sample, head, &pending->awaited);
}

uint64_t lasting_sleep_extend(LastingSleep *sleep, uint64_t from_ns, uint64_t until_ns) {
    uint64_t weight_ns = until_ns - from_ns;
    sleep->span.weight_ns += weight_ns;
    sleep->span.until_ns = until_ns;
    sleep->span.sweeps++;
    if (!sleep->pending || !sleep->pending->is_by_function)
        return weight_ns;
    sleep->pending->later_ns += weight_ns;
    return 0;
}

void lasting_sleep_end(LastingSleep *sleep, const Stacks *stacks) {
    if (sleep->pending) {
        sleep->pending->last_span = sleep->span;
        sleep->pending->sleep = NULL;
    }
    stacks_close_span(stacks, &sleep->span);
    free(sleep->function);
}

void profile_repeat(Profile *profile, LastingSleep *sleep, Workload *workload, SampleKey *key,
                    const Observation *observation) {
    sleep->is_misplaced =
        !sleep->pending && (sleep->profile_id != profile->info.id || sleep->workload != workload);
    if (profile->sampler->max_functions == 0)
        return;
    Observation named = *observation;
    named.function = sleep->function ?: TRUNCATED_NAME;
    series_observe(profile->series, key, workload, &named);
}

void profile_set_warm(Profile *profile, uint64_t warm_ns) {
    profile->info.warm_ns = warm_ns;
}

static void describe(ProfileInfo *info, const Sampler *sampler) {
    const struct perf_event_attr *attr = attr_of(sampler);
    bool is_clock = perf_is_clock(attr);
    bool is_cycles =
        attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES;
    info->name = sampler->config->name.text;
    info->is_on_cpu = is_clock || is_cycles;
    info->is_off_cpu = sampler->off_cpu_rate > 0;
    info->is_of_all = sampler->by_cgroup && !sampler->process && !attr->exclude_user;
    info->type = is_clock ? "cpu" : info->name;
    info->unit = sampler->family.unit ?: "count";
    if (text_equal(info->unit, "seconds"))
        info->unit = "nanoseconds";
    info->period = MAX(sampler->period, 1);
    if (is_clock && sampler->frequency)
        info->period = NS_PER_SECOND / sampler->frequency;
}

static bool measures_alike(const Profile *earlier, const Sampler *sampler, const Family *family) {
    return earlier && earlier->series->family == family &&
           text_equal(earlier->sampler->main.event.text, sampler->main.event.text) &&
           earlier->sampler->by_cgroup == sampler->by_cgroup &&
           dimensions_equal(earlier->sampler->dimensions, sampler->dimensions);
}

Profile *profile_open(SamplerSeries *series, const EventStatus *status, Profile **earlier) {
    static uint64_t ids;
    const Sampler *sampler = series->sampler;
    Profile *profile = NULL;
    if (measures_alike(*earlier, sampler, series->family)) {
        SWAP(profile, *earlier);
        TAILQ_REMOVE(&series->context->stacks->profiles, &profile->info, link);
    } else if ((profile = calloc(1, sizeof *profile))) {
        *profile = (Profile){.info = {.id = ++ids, .since_ns = kernel_monotonic_ns()}, .users = 1};
    } else {
        return NULL;
    }
    profile->sampler = sampler;
    profile->series = series;
    profile->info.status = status;
    describe(&profile->info, sampler);
    TAILQ_INSERT_TAIL(&series->context->stacks->profiles, &profile->info, link);
    return profile;
}

void profile_close(Profile **profile) {
    Profile *self = *profile;
    if (!self)
        return;
    TAILQ_REMOVE(&stacks_of(self)->profiles, &self->info, link);
    self->sampler = NULL;
    release(self);
    *profile = NULL;
}

void profile_publish(Profile *profile, Instance *owner, const Declared *stacks) {
    static const char *const results[] = {"truncated", "complete"};
    for (size_t i = 0; i < ARRAY_SIZE(results); i++)
        instance_count(owner, stacks,
                       LABELS({"sampler", profile->info.name}, {"result", results[i]}),
                       &profile->stacks[i]);
}
