// Builds a collector's counters from its plan.
#include "base/text.h"
#include "collectors/core/counting/counters.h"
#include "collectors/core/counting/interrupts.h"
#include "collectors/core/counting/trial.h"

// A software event or tracepoint that stands by itself in the config.
typedef struct {
    PerfSpec spec;
    size_t column;
    bool is_placed;
} LoneEvent;

typedef struct {
    Counters *counters;
    Instance *owner;
    const CountersOrder *order;
    const EventGroup *group;
    size_t first_column; // of that group
    VECTOR(LoneEvent) lone;
    Arena scratch;
    Trial trial;
    Error *error;
} CountersBuilder;

static const Declared *declare(const Counters *counters, const Candidate *candidate,
                               const char *infix, const char *note) {
    Instance *owner = counters->owner;
    Arena *arena = &owner->arena;
    const Event *event = candidate->event;
    return instance_declare(
        owner,
        (FamilySpec){.name = arena_printf(arena, "perf_%s_%s", owner->type->section.name,
                                          event_name(arena, event, infix)),
                     .type = candidate->encoding->is_snapshot ? METRIC_GAUGE : METRIC_COUNTER,
                     .unit = event->unit,
                     .help = arena_printf(arena, "%s%s", event->help, note),
                     .split_by = counters->split_by});
}

// Instances of an uncore PMU share a label, and so a column, in which they are summed.
static const char *pmu_label(const CountersBuilder *builder, const Pmu *pmu) {
    bool is_labelled =
        pmu && (pmu->kind == PMU_UNCORE || builder->order->request.catalog->core_pmu_count > 1);
    return is_labelled ? pmu->family : NULL;
}

static bool uses_core_pmu(const Candidates *candidates) {
    FOR_EACH (candidate, *candidates)
        if (candidate->encoding->kind == PMU_CORE)
            return true;
    return false;
}

static size_t find_column(CountersBuilder *builder, const Candidate *candidate, const char *pmu,
                          bool reports_times) {
    Counters *counters = builder->counters;
    for (size_t i = builder->first_column; i < counters->columns.count; i++) {
        const Column *other = &counters->columns.items[i];
        if (!text_equal(other->pmu, pmu))
            continue;
        if (other->event == candidate->event)
            return i;
        reports_times = reports_times && !other->event_group;
    }

    Instance *owner = builder->owner;
    Column column = {.event = candidate->event,
                     .pmu = pmu,
                     .status = candidate->status,
                     .first_series = counters->series_per_row,
                     .counts_per_unit = candidate->encoding->counts_per_unit,
                     .is_level = candidate->encoding->is_snapshot};
    if (!candidate->event->is_input)
        column.scaled = declare(counters, candidate, "", "");
    if (column.scaled && config_of(owner)->raw)
        column.raw = declare(counters, candidate, "_raw", " Not scaled for multiplexing.");
    if (reports_times && !candidate->encoding->is_snapshot)
        column.event_group = builder->group->name;
    counters->series_per_row += (column.raw ? 2U : 1U) + (column.event_group ? 2 : 0);
    ARENA_APPEND(&owner->arena, counters->columns, column);
    return counters->columns.count - 1;
}

static void add_member(CounterGroup *group, PerfSpec spec, size_t column) {
    group->specs[group->count] = spec;
    group->columns[group->count++] = column;
}

// Equal groups of one collector are told apart by their number, since each was asked for.
static void add_group(CountersBuilder *builder, CounterGroup group) {
    Arena *arena = &builder->owner->arena;
    CLEANUP(buffer_free) Buffer key = {0};
    for (size_t i = 0; i < group.count; i++)
        pmu_add_key(&key, &group.specs[i]);
    buffer_add_char(&key, '#');
    size_t equals = 0;
    FOR_EACH (other, builder->counters->groups)
        if (text_after(other->key, buffer_string(&key)))
            equals++;
    group.key = arena_printf(arena, "%s%zu", buffer_string(&key), equals);
    group.kind = builder->order->trial_target.kind;
    arena->failed |= key.failed;
    ARENA_APPEND(arena, builder->counters->groups, group);
}

// A VM has no guests of its own, so what is counted only in those is rightly 0.
static bool may_be_filtered(const CountersBuilder *builder, const Candidate *candidate) {
    return builder->order->request.catalog->cpu.is_virtual &&
           candidate->encoding->kind == PMU_CORE && !candidate->spec.attr.exclude_host;
}

static void add_accepted(CountersBuilder *builder, const Pmu *pmu, const Candidates *accepted) {
    Counters *counters = builder->counters;
    CounterGroup group = {.pmu = pmu, .on_core_pmu = uses_core_pmu(accepted)};
    FOR_EACH (candidate, *accepted)
        group.multiplexed |= perf_can_multiplex(&candidate->spec.attr);

    bool reports_times = group.multiplexed || config_of(builder->owner)->raw;
    FOR_EACH (candidate, *accepted) {
        size_t column = find_column(builder, candidate, pmu_label(builder, pmu), reports_times);
        if (builder->owner->arena.failed)
            return;
        counters->columns.items[column].on_core_pmu = group.on_core_pmu;
        counters->columns.items[column].may_be_filtered = may_be_filtered(builder, candidate);
        if (candidate->encoding->recipe)
            status_note_preset(
                &builder->owner->statuses,
                (PresetUse){.preset = builder->group->name, .recipe = candidate->encoding->recipe});
        counters->needs_polling |= candidate->encoding->needs_slots;
        group.per_package |= candidate->encoding->per_package;
        group.snapshots |= (uint32_t)candidate->encoding->is_snapshot << group.count;
        add_member(&group, candidate->spec, column);
    }
    if (builder->group->events.count == 1 && !group.multiplexed && !pmu)
        ARENA_APPEND(
            &builder->scratch, builder->lone,
            (LoneEvent){.spec = group.specs[0], .column = group.columns[0], .is_placed = false});
    else
        add_group(builder, group);
}

// Forms a running group again, if all its members are still wanted.
static void keep_lone_group(CountersBuilder *builder, const CounterGroup *running) {
    LoneEvent *members[GROUP_MAX_EVENTS];
    CounterGroup group = {.holds_lone_events = true};
    for (size_t i = 0; i < running->count && group.count == i; i++) {
        FOR_EACH (lone, builder->lone) {
            if (lone->is_placed || !perf_spec_equal(&lone->spec, &running->specs[i]))
                continue;
            lone->is_placed = true;
            members[i] = lone;
            add_member(&group, lone->spec, lone->column);
            break;
        }
    }
    if (group.count == running->count)
        add_group(builder, group);
    else
        for (size_t i = 0; i < group.count; i++)
            members[i]->is_placed = false;
}

// Events that never leave the PMU lose nothing by sharing a group, and each group costs a read().
static void group_lone_events(CountersBuilder *builder) {
    const Counters *running = builder->order->running;
    for (size_t i = 0; running && i < running->groups.count; i++)
        if (running->groups.items[i].holds_lone_events)
            keep_lone_group(builder, &running->groups.items[i]);

    CounterGroup group = {.holds_lone_events = true};
    FOR_EACH (lone, builder->lone) {
        if (!lone->is_placed)
            add_member(&group, lone->spec, lone->column);
        if (group.count == GROUP_MAX_EVENTS) {
            add_group(builder, group);
            group.count = 0;
        }
    }
    if (group.count > 0)
        add_group(builder, group);
}

static bool is_running(const Counters *running, const Candidates *accepted) {
    FOR_EACH (group, running->groups) {
        size_t equal = 0;
        while (equal < group->count && equal < accepted->count &&
               perf_spec_equal(&group->specs[equal], &accepted->items[equal].spec))
            equal++;
        if (equal == group->count && equal == accepted->count)
            return true;
    }
    return false;
}

static void set_statuses(CountersBuilder *builder, const Candidates *accepted, EventState state,
                         const char *reason) {
    FOR_EACH (candidate, *accepted)
        status_set(&builder->owner->statuses, candidate->status, state, reason);
}

// Runs the group for a moment; false if it is to be dropped. A trial would push running groups off
// the PMU, so at a reload there is one only where nothing else can tell.
static bool passes_trial(CountersBuilder *builder, const Candidates *accepted, int cpu) {
    const Counters *running = builder->order->running;
    bool must_fit = builder->counters->presets_must_fit && builder->group->is_preset;
    bool is_in_use = builder->order->preparation->pmu->is_in_use;
    if (cpu < 0 || !uses_core_pmu(accepted) || (is_in_use && !must_fit))
        return true;

    bool is_crowded_out = false;
    if (must_fit && running && running->presets_must_fit) {
        is_crowded_out = !is_running(running, accepted);
    } else {
        Trial *trial = &builder->trial;
        if (!must_fit)
            trial_end(trial);
        bool has_rivals = trial->count > 0;
        Placement placement = trial_add(trial, accepted, cpu, is_in_use);
        is_crowded_out = has_rivals && (placement == PLACED_IN_TURNS || placement == PLACED_NEVER);
        if (placement == PLACED_NEVER)
            set_statuses(builder, accepted, STATE_STARVED, STARVED_REASON);
    }
    if (is_crowded_out)
        set_statuses(builder, accepted, STATE_UNSUPPORTED,
                     "the PMU has no room beside the other default presets, and this kernel "
                     "mis-times cgroup events that take turns; use 'engine: bpf'");
    return !is_crowded_out;
}

// That of a formula's input is on no board; the results report for it.
static EventStatus *unlisted_status(const CountersBuilder *builder, const Event *event) {
    EventStatus *status = arena_alloc(&builder->owner->arena, sizeof *status);
    if (status)
        *status = (EventStatus){.event = event->stem, .group = builder->group->name, .reason = ""};
    return status;
}

static EventStatus *status_of(const CountersBuilder *builder, const Event *event) {
    if (event->is_input)
        return unlisted_status(builder, event);
    CLEANUP(arena_free) Arena scratch = {0};
    const char *name = event_name(&scratch, event, "");
    EventStatus *status =
        scratch.failed ? NULL : status_entry(&builder->owner->statuses, name, builder->group->name);
    if (status)
        status->is_default = text_equal(event->origin, CONFIG_DEFAULT_ORIGIN);
    return status;
}

// Events that need no particular PMU, such as software ones, go along on each. A sum has several
// encodings on one PMU.
static const Encoding *encoding_on(const Event *event, const Pmu *pmu, size_t nth) {
    FOR_EACH (encoding, event->encodings)
        if ((encoding->kind == PMU_OTHER || encoding->pmu == pmu) && nth-- == 0)
            return encoding;
    return NULL;
}

static bool is_in_scope(const CountersBuilder *builder, const Event *event) {
    return event->encodings.count > 0 && event_is_uncore(event) == builder->counters->is_uncore;
}

// What a group has on one PMU: events to open, and the results of formulas over them.
typedef struct {
    const Pmu *pmu;
    Candidates opened;
    Candidates results;
} PmuShare;

static int find_share(CountersBuilder *builder, const Pmu *pmu, size_t nth, PmuShare *share) {
    *share = (PmuShare){.pmu = pmu};
    FOR_EACH (event, builder->group->events) {
        const Encoding *encoding = encoding_on(event, pmu, nth);
        if (!encoding || !is_in_scope(builder, event) || event->probe)
            continue;
        Candidate candidate = {.event = event,
                               .encoding = encoding,
                               .status = status_of(builder, event),
                               .spec = encoding->spec};
        if (!candidate.status)
            return FAIL_NO_MEMORY(builder->error);
        candidate.spec.attr.inherit = builder->counters->follows_threads;
        if (event->tracepoint)
            instance_hold_tracepoint(builder->owner, builder->order->preparation,
                                     candidate.spec.attr.config);
        if (builder->counters->charges_tasks && event->skips_interrupts)
            interrupts_leave_out(&builder->owner->arena, &candidate.spec);
        Candidates *list = encoding->formulas ? &share->results : &share->opened;
        ARENA_APPEND(&builder->scratch, *list, candidate);
    }
    return builder->scratch.failed ? FAIL_NO_MEMORY(builder->error) : 0;
}

// -1 if none of the PMU's CPUs is online. A socket may lack a unit that the others have.
static int choose_trial_cpu(const CountersBuilder *builder, const PmuShare *share) {
    int cpu = builder->order->trial_target.cpu;
    CpuSet usable = cpuset_both(&share->pmu->cpus, &builder->order->preparation->online);
    if (share->pmu->kind == PMU_UNCORE)
        FOR_EACH_CPU (other, &usable)
            if (trial_fits(&(Candidates){share->opened.items, 1}, WHOLE_CPU(other)))
                return other;
    return cpuset_has(&usable, cpu) ? cpu : cpuset_next(&usable, 0);
}

// The results are as well off as the worst of their inputs.
static void report_results(CountersBuilder *builder, const PmuShare *share,
                           const Candidates *inputs) {
    const Candidate *worst = inputs->items;
    FOR_EACH (input, *inputs)
        if (input->status->was_refused && !worst->status->was_refused)
            worst = input;
    const EventStatus *status = worst->status;
    const char *reason = status->reason;
    if (status->state == STATE_UNSUPPORTED && status->was_refused)
        reason = arena_printf(&builder->scratch, "it needs %s: %s", worst->event->text, reason);
    FOR_EACH (result, share->results) {
        if (result->status->was_refused)
            continue;
        result->status->is_user_only = status->is_user_only;
        result->status->was_refused = status->was_refused;
        status_set(&builder->owner->statuses, result->status, status->state, reason);
    }
}

static void add_results(CountersBuilder *builder, const PmuShare *share) {
    Arena *arena = &builder->owner->arena;
    const char *pmu = pmu_label(builder, share->pmu);
    Derivation *derivation = arena_alloc(arena, sizeof *derivation);
    if (!derivation)
        return;
    derivation->formulas = share->results.items[0].encoding->formulas;
    FOR_EACH (input, share->opened)
        if (input->event->is_input)
            ARENA_APPEND(arena, derivation->inputs, find_column(builder, input, pmu, false));
    FOR_EACH (result, share->results) {
        size_t column = find_column(builder, result, pmu, false);
        if (arena->failed)
            return;
        builder->counters->columns.items[column].derivation = derivation;
        derivation->places[derivation->results.count] =
            (size_t)formulas_find(derivation->formulas, result->event->stem);
        ARENA_APPEND(arena, derivation->results, column);
    }
}

static Candidates inputs_among(CountersBuilder *builder, const Candidates *candidates) {
    Candidates inputs = {0};
    FOR_EACH (candidate, *candidates)
        if (candidate->event->is_input)
            ARENA_APPEND(&builder->scratch, inputs, *candidate);
    return inputs;
}

static int build_share(CountersBuilder *builder, PmuShare share, PerfTarget target) {
    Candidates inputs = inputs_among(builder, &share.opened);
    TRY(trial_open(builder->owner, &builder->order->preparation->pmu->self_check, &share.opened,
                   target, builder->error));
    size_t accepted_inputs = inputs_among(builder, &share.opened).count;
    if (builder->scratch.failed)
        return FAIL_NO_MEMORY(builder->error);
    bool can_derive = share.results.count > 0 && accepted_inputs == inputs.count;
    bool is_of_use = can_derive || share.opened.count > accepted_inputs;
    if (is_of_use && passes_trial(builder, &share.opened, target.cpu)) {
        add_accepted(builder, share.pmu, &share.opened);
        if (can_derive)
            add_results(builder, &share);
    }
    if (inputs.items)
        report_results(builder, &share, &inputs);
    return 0;
}

// With the modifier W, a group that doesn't fit falls apart.
static bool falls_apart(const PmuShare *share, PerfTarget target) {
    const Candidate *leader = share->opened.items;
    return leader->event->modifiers && strchr(leader->event->modifiers, 'W') &&
           !trial_fits(&share->opened, target);
}

// The terms of a sum go into separate groups, which can take turns on the counters.
static int build_on_pmu(CountersBuilder *builder, const Pmu *pmu) {
    for (size_t nth = 0;; nth++) {
        PmuShare share;
        TRY(find_share(builder, pmu, nth, &share));
        if (share.opened.count == 0)
            return 0;
        PerfTarget target = builder->order->trial_target;
        if (pmu && target.cpu >= 0 && (target.cpu = choose_trial_cpu(builder, &share)) < 0)
            return 0;
        if (!falls_apart(&share, target)) {
            TRY(build_share(builder, share, target));
            continue;
        }
        FOR_EACH (member, share.opened)
            TRY(build_share(builder, (PmuShare){.pmu = pmu, .opened = {member, 1}}, target));
    }
}

// The state until a trial says better.
static int set_first_status(const CountersBuilder *builder, const Event *event) {
    EventStatus *status = status_of(builder, event);
    if (!status)
        return FAIL_NO_MEMORY(builder->error);
    const char *reason = "none of the CPUs of its PMU is online";
    if (event->reason)
        reason = event->reason;
    else if (!is_in_scope(builder, event) && builder->counters->is_uncore)
        reason = "it is no uncore event; list it at the top level";
    else if (!is_in_scope(builder, event))
        reason = "it counts a whole socket, so only the uncore collector can have it";
    status->is_missing_tracepoint = event->is_missing_tracepoint;
    status_set(&builder->owner->statuses, status, status_of_problem(event->problem), reason);
    return 0;
}

static bool is_first_use(const CountersBuilder *builder, const Encoding *wanted) {
    FOR_EACH (event, builder->group->events)
        FOR_EACH (encoding, event->encodings)
            if (encoding->kind != PMU_OTHER && encoding->pmu == wanted->pmu)
                return encoding == wanted;
    return false;
}

// Its sites come and go with their files, so it is in no group; see probes/hits.h.
static void add_probe(CountersBuilder *builder, const Event *event) {
    Candidate candidate = {
        .event = event, .encoding = event->encodings.items, .status = status_of(builder, event)};
    status_set(&builder->owner->statuses, candidate.status, STATE_COUNTING, "");
    find_column(builder, &candidate, NULL, false);
}

// A group is opened once for each hardware PMU that its events resolve to.
static int build_group(CountersBuilder *builder, const EventGroup *group) {
    bool has_hardware = false;
    builder->group = group;
    builder->first_column = builder->counters->columns.count;
    FOR_EACH (event, group->events)
        TRY(set_first_status(builder, event));
    FOR_EACH (event, group->events) {
        if (event->probe && is_in_scope(builder, event))
            add_probe(builder, event);
        FOR_EACH (encoding, event->encodings) {
            if (encoding->kind == PMU_OTHER || !is_in_scope(builder, event))
                continue;
            has_hardware = true;
            if (is_first_use(builder, encoding))
                TRY(build_on_pmu(builder, encoding->pmu));
        }
    }
    return has_hardware ? 0 : build_on_pmu(builder, NULL);
}

static const Declared *declare_time(const Counters *counters, const char *which, const char *help) {
    Instance *owner = counters->owner;
    const char *name =
        arena_printf(&owner->arena, "perf_%s_time_%s_seconds", owner->type->section.name, which);
    return instance_declare(owner, (FamilySpec){.name = name,
                                                .type = METRIC_COUNTER,
                                                .unit = "seconds",
                                                .help = help,
                                                .split_by = counters->split_by});
}

int counters_build(Counters *counters, Instance *owner, const CountersOrder *order, Error *error) {
    counters->owner = owner;
    Plan plan;
    TRY(plan_build(&owner->arena, &order->request, &plan, error));
    CountersBuilder builder = {
        .counters = counters, .owner = owner, .order = order, .error = error};
    int result = 0;
    FOR_EACH (group, plan)
        if (result == 0)
            result = build_group(&builder, group);
    trial_end(&builder.trial);
    group_lone_events(&builder);
    counters->time_enabled =
        declare_time(counters, "enabled", "Time during which the event group should have counted.");
    counters->time_running =
        declare_time(counters, "running", "Time during which the event group was on the PMU.");
    owner->arena.failed |= builder.scratch.failed;
    arena_free(&builder.scratch);
    return owner->arena.failed ? FAIL_NO_MEMORY(error) : result;
}
