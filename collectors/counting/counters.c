#include "counting/counters.h"

#include "base/text.h"
#include "counting/probe.h"

int counters_check(EventSelection selection, const char *const *reserved, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    Plan plan;
    return plan_build(&arena, selection, reserved, &plan, error);
}

static FamilySpec family_of(Counters *counters, const Event *event, const char *infix,
                            const char *note) {
    Arena *arena = &counters->arena;
    return (FamilySpec){arena_printf(arena, "perf_%s_%s", counters->owner->type->name,
                                     event_name(arena, event, infix)),
                        METRIC_COUNTER, event->unit,
                        arena_printf(arena, "%s%s", event->help, note)};
}

static size_t add_column(Counters *counters, const Candidate *candidate, bool on_core_pmu) {
    Column column = {
        .status = candidate->status,
        .scaled = family_of(counters, candidate->event, "", ""),
        .raw = family_of(counters, candidate->event, "_raw", " Not scaled for multiplexing."),
        .counts_per_unit = candidate->encoding->counts_per_unit,
        .on_core_pmu = on_core_pmu,
    };
    ARENA_APPEND(&counters->arena, counters->columns, column);
    return counters->columns.count - 1;
}

// Events that never leave the PMU lose nothing by sharing a group, and each group costs a read().
static CounterGroup *group_to_fill(Counters *counters, size_t count, bool multiplexed) {
    CounterGroup *last =
        counters->groups.count > 0 ? &counters->groups.items[counters->groups.count - 1] : NULL;
    if (last && !last->multiplexed && !multiplexed && last->count + count <= GROUP_MAX_EVENTS)
        return last;
    CounterGroup *group = ARENA_PUSH(&counters->arena, counters->groups);
    if (group)
        *group = (CounterGroup){.first = counters->counter_count, .multiplexed = multiplexed};
    return group;
}

static bool uses_core_pmu(const Candidates *candidates) {
    FOR_EACH (candidate, *candidates)
        if (candidate->encoding->is_core)
            return true;
    return false;
}

static void add_group(Counters *counters, const char *name, const Candidates *accepted) {
    bool multiplexed = false;
    FOR_EACH (candidate, *accepted)
        multiplexed |= perf_can_multiplex(&candidate->spec.attr);
    CounterGroup *group = group_to_fill(counters, accepted->count, multiplexed);
    if (!group)
        return;
    size_t leader = counters->columns.count;
    FOR_EACH (candidate, *accepted) {
        group->specs[group->count] = candidate->spec;
        group->columns[group->count++] = add_column(counters, candidate, uses_core_pmu(accepted));
        counters->counter_count++;
    }
    if (leader < counters->columns.count && (multiplexed || counters->owner->context->config->raw))
        counters->columns.items[leader].time_labels =
            LABELS(&counters->arena, {"event_group", name});
}

// Runs the group for a moment; false if it is to be dropped.
static bool passes_trial(Counters *counters, const EventGroup *group, const Candidates *accepted,
                         Trial *trial, int cpu) {
    if (cpu < 0 || !uses_core_pmu(accepted))
        return true;
    bool must_fit = counters->presets_must_fit && group->is_preset;
    if (!must_fit)
        trial_end(trial);
    bool has_rivals = trial->count > 0;
    Placement placement = trial_add(trial, accepted, cpu);
    bool is_crowded_out = has_rivals && (placement == PLACED_IN_TURNS || placement == PLACED_NEVER);
    StatusBoard *board = &counters->owner->context->statuses;
    FOR_EACH (candidate, *accepted) {
        if (is_crowded_out)
            status_set(board, candidate->status, STATE_UNSUPPORTED,
                       "the PMU has no room beside the other default presets, and this kernel "
                       "mis-times cgroup events that take turns; use 'engine: bpf'");
        else if (placement == PLACED_NEVER)
            status_set(board, candidate->status, STATE_STARVED, STARVED_REASON);
    }
    return !is_crowded_out;
}

static int build_group(Counters *counters, const EventGroup *group, PerfTarget probe, Trial *trial,
                       Error *error) {
    Context *context = counters->owner->context;
    CLEANUP(arena_free) Arena scratch = {0};
    Candidates candidates = {0};
    FOR_EACH (event, group->events) {
        const char *name = event_name(&scratch, event, "");
        EventStatus *status =
            scratch.failed
                ? NULL
                : status_entry(&context->statuses, counters->owner->type->name, name, group->name);
        if (!status)
            return FAIL_NO_MEMORY(error);
        const Encoding *encoding = &event->encodings.items[0];
        ARENA_APPEND(&scratch, candidates, (Candidate){event, encoding, status, encoding->spec});
    }
    if (scratch.failed)
        return FAIL_NO_MEMORY(error);
    TRY(probe_group(context, &candidates, probe, error));
    if (candidates.count > 0 && passes_trial(counters, group, &candidates, trial, probe.cpu))
        add_group(counters, group->name, &candidates);
    return 0;
}

static FamilySpec time_family(Counters *counters, const char *which, const char *help) {
    return (FamilySpec){arena_printf(&counters->arena, "perf_%s_time_%s_seconds",
                                     counters->owner->type->name, which),
                        METRIC_COUNTER, "seconds", help};
}

int counters_build(Counters *counters, Instance *owner, const Plan *plan, PerfTarget probe,
                   Error *error) {
    counters->owner = owner;
    counters->time_enabled =
        time_family(counters, "enabled", "Time during which the event group should have counted.");
    counters->time_running =
        time_family(counters, "running", "Time during which the event group was on the PMU.");
    CLEANUP(trial_end) Trial trial = {0};
    FOR_EACH (group, *plan)
        TRY(build_group(counters, group, probe, &trial, error));
    return counters->arena.failed ? FAIL_NO_MEMORY(error) : 0;
}

bool counters_use_pmu(const Counters *counters) {
    FOR_EACH (column, counters->columns)
        if (column->on_core_pmu)
            return true;
    return false;
}

void counters_free(Counters *counters) {
    arena_free(&counters->arena);
}
