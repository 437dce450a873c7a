// The sampler collector: turns the stream's samples into weighted totals and histograms.
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/core/counting/counters.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/core/registry.h"
#include "collectors/sampler/checks.h"
#include "collectors/sampler/resolve.h"
#include "collectors/sampler/running.h"
#include "config/schema.h"

typedef struct {
    bool enabled;
} SamplerSettings;

static const Field fields[] = {FIELD("enabled", type_bool, SamplerSettings, enabled), {0}};

static void set_defaults(void *settings, UNUSED Arena *arena, UNUSED bool is_sidecar) {
    ((SamplerSettings *)settings)->enabled = true;
}

typedef struct {
    VECTOR(Running) running;
    Placing placing;
    BlockRequestsPlan requests_plan;
    BlockRequests *requests; // passes from each instance to the next
    RecordsObserver records_observer;
    Observer observer;
    const Declared *stats[STAT_KINDS];
    const Declared *malformed;
    const Declared *stacks; // NULL unless a sampler has them
    uint64_t stacks_ticket; // that a scrape waits for
} SamplerCollector;

static bool sampler_runs(const Config *config, bool is_enabled) {
    return is_enabled && config_sampler_at(config, 0);
}

static bool sampler_uses_workloads(const Config *config) {
    const SamplerConfig *sampler = NULL;
    for (size_t i = 0; (sampler = config_sampler_at(config, i)); i++)
        if (sampler_is_by(sampler, "cgroup") || sampler_has_stacks(sampler))
            return true;
    return config_includes(&config->workloads, "pod");
}

static int sampler_check(const Config *config, const Catalog *catalog, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    Samplers samplers = {0};
    TRY(samplers_resolve(&arena, config, catalog, &samplers, error));
    FOR_EACH (sampler, samplers)
        FOR_EACH (warning, sampler->warnings)
            log_warn("%s", *warning);
    return 0;
}

static Capabilities sampler_needs(const Config *config, const Catalog *catalog, bool at_start) {
    Capabilities needs = CAPABILITY(CAP_IPC_LOCK) | processes_needs(catalog->paths->procfs);
    const SamplerConfig *sampler = NULL;
    for (size_t i = 0; (sampler = config_sampler_at(config, i)); i++) {
        EventEntry entries[] = {{.event = sampler->event}, {.event = sampler->since}};
        // BPF reads the frames of Python and node.
        if (sampler_is_off_cpu(sampler) ||
            (sampler_has_stacks(sampler) && config->stacks.runtimes.count > 0))
            needs |= CAPABILITY(CAP_BPF);
        needs |= counters_needs(catalog, (EntryList){entries, ARRAY_SIZE(entries), true});
        if (sampler->process.text)
            needs |= process_targets_needs(config, at_start);
    }
    return needs;
}

static EntryList sampler_entries(const Config *config, Arena *arena) {
    EntryList entries = {0};
    const SamplerConfig *sampler = NULL;
    for (size_t i = 0; (sampler = config_sampler_at(config, i)); i++) {
        ARENA_APPEND(arena, entries, sampler_entry(sampler, true));
        ARENA_APPEND(arena, entries, sampler_entry(sampler, false));
    }
    return entries;
}

static bool needs_placing(const Running *running) {
    return !running_is_refused(running) && running->sampler->needs_cgroup &&
           running->sampler->task.kind;
}

static int plan_records(Instance *self, const Preparation *preparation, Error *error) {
    SamplerCollector *state = self->state;
    RecordsObserver *observer = &state->records_observer;
    FOR_EACH (running, state->running) {
        if (running_is_refused(running))
            continue;
        observer->follows_cgroups |= running->sampler->needs_cgroup || running->sampler->stack_size;
        observer->follows_tasks |= running_needs_tasks(running);
        // A short-lived process's files are best found soon.
        observer->is_impatient |= running->sampler->stack_size > 0;
        if (needs_placing(running))
            observer->placing = &state->placing;
    }
    int result = observer->placing ? placing_prepare(&state->placing, self, preparation, error) : 0;
    if (result == 0)
        return 0;
    observer->placing = NULL;
    FOR_EACH (running, state->running)
        if (needs_placing(running))
            checks_refuse(running, status_of_problem(result), error->message);
    return refusal_is_transient(result) ? result : 0;
}

static bool needs_requests(const Running *running) {
    return !running_is_refused(running) && running->sampler->request_device.kind;
}

static int plan_requests(Instance *self, const Preparation *preparation, Error *error) {
    SamplerCollector *state = self->state;
    bool is_needed = false;
    bool follows_writeback = false;
    FOR_EACH (running, state->running) {
        is_needed |= needs_requests(running);
        follows_writeback |= needs_requests(running) && running->sampler->needs_cgroup &&
                             !preparation->tree->hierarchy.is_v1;
    }
    if (!is_needed)
        return 0;
    BlockRequestsPlan *plan = &state->requests_plan;
    int result = block_requests_plan(plan, &self->setup->catalog, follows_writeback, error);
    FOR_EACH (running, state->running)
        if (result < 0 && needs_requests(running))
            checks_refuse(running, status_of_problem(result), error->message);
    for (RequestStep step = 0; step < REQUEST_STEPS; step++)
        if (plan->steps[step].is_wanted)
            instance_hold_tracepoint(self, preparation, plan->steps[step].spec.attr.config);
    return refusal_is_transient(result) ? result : 0;
}

static void declare_stats(Instance *self) {
    static const FamilySpec stats[STAT_KINDS] = {
        {"perf_sampler_samples", METRIC_COUNTER,
         .help = "Samples read, also those outside the selected cgroups."},
        {"perf_sampler_lost", METRIC_COUNTER,
         .help = "Samples that the kernel dropped because a ring was full."},
        {"perf_sampler_throttles", METRIC_COUNTER,
         .help = "Times that the kernel paused the event for sampling too fast."},
        {"perf_sampler_unresolved", METRIC_COUNTER,
         .help = "Samples whose cgroup could not be found out."},
        {"perf_sampler_unpaired", METRIC_COUNTER,
         .help = "Starts without an end and ends without a start, which were not timed."},
    };
    SamplerCollector *state = self->state;
    for (size_t stat = 0; stat < STAT_KINDS; stat++)
        state->stats[stat] = instance_declare(self, stats[stat]);
    state->malformed = instance_declare(
        self, (FamilySpec){"perf_sampler_malformed", METRIC_COUNTER,
                           .help = "Records that could not be decoded and were skipped."});
    if (config_has_stacks(config_of(self)))
        state->stacks = instance_declare(
            self, (FamilySpec){"perf_sampler_stacks", METRIC_COUNTER,
                               .help = "Stacks taken, by whether they reach the outermost frame."});
}

static int sampler_prepare(Instance *self, const Preparation *preparation, Error *error) {
    SamplerCollector *state = self->state;
    self->read = "ring";
    declare_stats(self);
    Samplers samplers = {0};
    TRY(samplers_resolve(&self->arena, config_of(self), &self->setup->catalog, &samplers, error));
    if (!(state->running.items = arena_alloc(&self->arena, samplers.count * sizeof(Running))))
        return FAIL_NO_MEMORY(error);
    FOR_EACH (sampler, samplers) {
        Running *running = &state->running.items[state->running.count++];
        TRY(running_prepare(running, self, sampler, error));
        TRY(checks_try(running, preparation, error));
    }
    TRY(plan_requests(self, preparation, error));
    TRY(plan_records(self, preparation, error));
    if (!preparation->old && !(state->requests = calloc(1, sizeof(BlockRequests))))
        return FAIL_NO_MEMORY(error);
    return 0;
}

static void open_missing(void *data) {
    Instance *self = data;
    SamplerCollector *state = self->state;
    FOR_EACH (running, state->running) {
        running_observe_target(running);
        running_open_profile(running, NULL);
        running_add_sources(running);
    }
    block_requests_add_sources(state->requests);
    records_sync(self->context->records);
    FOR_EACH (running, state->running)
        running_follow_probes(running, false);
}

static void follow_task(void *self, TaskRecord record) {
    FOR_EACH (running, ((SamplerCollector *)((Instance *)self)->state)->running)
        running_follow_task(running, record);
}

static void publish(Instance *self) {
    SamplerCollector *state = self->state;
    FOR_EACH (running, state->running) {
        checks_refresh_probes(running);
        running_publish(running, state->stats);
        if (running->profile)
            profile_publish(running->profile, self, state->stacks);
    }
    instance_count(self, state->malformed, NO_LABELS, &self->context->records->stream.malformed);
}

static Running *find_by_name(SamplerCollector *before, const Running *running) {
    FOR_EACH (earlier, before->running)
        if (text_equal(earlier->sampler->config->name.text, running->sampler->config->name.text))
            return earlier;
    return NULL;
}

static void take_over(SamplerCollector *state, SamplerCollector *before) {
    FOR_EACH (running, state->running)
        FOR_EACH (earlier, before->running)
            if (!running_is_refused(running))
                running_take_over(running, earlier);
    FOR_EACH (running, state->running)
        running_open_profile(running, find_by_name(before, running));
    FOR_EACH (earlier, before->running) {
        running_remove_sources(earlier);
        profile_close(&earlier->profile);
    }
}

static void sampler_start(Instance *self, Instance *old) {
    SamplerCollector *state = self->state;
    SamplerCollector *before = old ? old->state : NULL;
    Context *context = self->context;
    if (before)
        SWAP(state->requests, before->requests);
    else
        block_requests_init(state->requests, &context->records->stream);
    state->records_observer.on_tasks_known = open_missing;
    state->records_observer.on_task = follow_task;
    state->records_observer.data = self;
    records_observe(context->records, &state->records_observer);
    if (state->records_observer.follows_cgroups) {
        state->observer = (Observer){.data = self, .needs_all_cgroups = true};
        workloads_observe(context->workloads, &state->observer);
    }

    FOR_EACH (running, state->running) {
        running_start(running, state->requests);
        running->target =
            (TargetObserver){.needs_members = true, .on_searched = open_missing, .data = self};
        running_observe_target(running);
    }
    if (before)
        take_over(state, before);
    context->stacks->unwinding.on_settled = open_missing;
    context->stacks->unwinding.data = self;
    block_requests_apply(state->requests, &state->requests_plan);
    open_missing(self);
    publish(self);
}

static void sampler_refresh(Instance *self, bool for_scrape) {
    SamplerCollector *state = self->state;
    open_missing(self);
    records_refresh(self->context->records);
    uint64_t ticket = stacks_flush(self->context->stacks);
    if (for_scrape) {
        state->stacks_ticket = ticket;
        stacks_hurry_batches(self->context->stacks);
    }
    FOR_EACH (running, state->running) {
        if (for_scrape && running->target.members)
            process_targets_search(self->context->targets);
        if (for_scrape)
            running_follow_probes(running, true);
        checks_refresh(running);
        running_refresh(running);
    }
}

static bool sampler_is_busy(const Instance *self) {
    const SamplerCollector *state = self->state;
    FOR_EACH (running, state->running)
        if (running_is_busy(running))
            return true;
    return records_are_busy(self->context->records) ||
           !stacks_have_served(self->context->stacks, state->stacks_ticket);
}

static int sampler_read(Instance *self) {
    Records *records = self->context->records;
    records_drain(records);
    stream_count_losses(&records->stream);
    publish(self);
    return records->error;
}

static void sampler_close(Instance *self) {
    SamplerCollector *state = self->state;
    FOR_EACH (running, state->running)
        running_close(running);
    Unwinding *unwinding = &self->context->stacks->unwinding;
    if (unwinding->data == self)
        unwinding->on_settled = NULL;
    workloads_leave(&state->observer);
    if (state->requests && self->is_running)
        block_requests_close(state->requests);
    free(state->requests);
    records_leave(&state->records_observer);
}

const Collector sampler_collector = {
    .section = {"sampler", fields, sizeof(SamplerSettings), set_defaults},
    .state_size = sizeof(SamplerCollector),
    .runs = sampler_runs,
    .uses_workloads = sampler_uses_workloads,
    .check = sampler_check,
    .needs = sampler_needs,
    .entries = sampler_entries,
    .prepare = sampler_prepare,
    .start = sampler_start,
    .refresh = sampler_refresh,
    .is_busy = sampler_is_busy,
    .read = sampler_read,
    .close = sampler_close,
};
