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

static size_t add_column(Counters *counters, const Candidate *candidate, bool multiplexed) {
    Column column = {
        .status = candidate->status,
        .scaled = family_of(counters, candidate->event, "", ""),
        .raw = family_of(counters, candidate->event, "_raw", " Not scaled for multiplexing."),
        .counts_per_unit = candidate->encoding->counts_per_unit,
        .multiplexed = multiplexed,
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
        group->columns[group->count++] = add_column(counters, candidate, multiplexed);
        counters->counter_count++;
    }
    if (leader < counters->columns.count && (multiplexed || counters->owner->context->config->raw))
        counters->columns.items[leader].time_labels =
            LABELS(&counters->arena, {"event_group", name});
}

static int build_group(Counters *counters, const EventGroup *group, PerfTarget probe,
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
    if (candidates.count > 0)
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
    FOR_EACH (group, *plan)
        TRY(build_group(counters, group, probe, error));
    return counters->arena.failed ? FAIL_NO_MEMORY(error) : 0;
}

bool counters_use_pmu(const Counters *counters) {
    FOR_EACH (group, counters->groups)
        if (group->multiplexed)
            return true;
    return false;
}

void counters_free(Counters *counters) {
    arena_free(&counters->arena);
}
