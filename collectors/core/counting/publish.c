#include "collectors/core/counting/publish.h"

#include "base/clock.h"
#include "collectors/core/counting/trial.h"

// Works out a preset's events from those that were counted for it: top-down's slots and their
// parts. Each interval stands by itself, so no result can fall, and the parts sum to the whole.

// To the nearest count. Doubles from 2^52 up have no fraction.
static double whole_count(double value) {
    return value < 0x1p52 ? (double)(uint64_t)(value + 0.5) : value;
}

// Counters aren't read at quite the same moment, and the vendors' corrections are estimates. So a
// part may come out below 0, and their sum beside the whole.
static void fit_parts(double whole, double *parts, size_t count, double sum) {
    double rest = whole;
    double *largest = parts;
    for (size_t i = 0; i < count; i++) {
        parts[i] = sum > 0 ? whole_count(parts[i] / sum * whole) : 0;
        rest -= parts[i];
        if (parts[i] > *largest)
            largest = &parts[i];
    }
    *largest = MAX(*largest + rest, 0);
}

// Returns the sum of the parts before they were fitted.
static double run(const Derivation *derivation, double *values, double *results) {
    size_t count = derivation->results.count;
    formulas_run(derivation->formulas, values);
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        results[i] = MAX(values[derivation->places[i]], 0);
        sum += i > 0 ? results[i] : 0;
    }
    results[0] = whole_count(results[0]);
    fit_parts(results[0], results + 1, count - 1, sum);
    return sum;
}

// The inputs are one group, so they share their fate.
static void take_state(Total *result, const Total *input) {
    result->opened |= input->opened;
    result->was_enabled = input->was_enabled;
    result->has_run = input->has_run;
    result->starved = input->starved;
    result->mistimed = input->mistimed;
}

// Turns what the inputs of this row have counted into the totals of the results.
static void derive_row(Derivation *derivation, Total *row) {
    double scaled[FORMULA_MAX_VALUES] = {0};
    double raw[FORMULA_MAX_VALUES] = {0};
    for (size_t i = 0; i < derivation->inputs.count; i++) {
        Total *input = &row[derivation->inputs.items[i]];
        scaled[i] = input->scaled;
        raw[i] = input->raw;
        input->scaled = input->raw = 0;
    }
    double scaled_results[PRESET_MAX_EVENTS] = {0};
    double raw_results[PRESET_MAX_EVENTS] = {0};
    derivation->parts += run(derivation, scaled, scaled_results);
    derivation->whole += scaled_results[0];
    run(derivation, raw, raw_results);
    for (size_t i = 0; i < derivation->results.count; i++) {
        Total *result = &row[derivation->results.items[i]];
        take_state(result, &row[derivation->inputs.items[0]]);
        result->scaled += scaled_results[i];
        result->raw += raw_results[i];
    }
}

// Long enough for any common event to happen.
#define SILENCE_NS (10 * NS_PER_MS)
// Enough slots for the skew between the counters to vanish.
#define JUDGED_SLOTS 1e8
#define PARTS_TOLERANCE 0.25

typedef enum { PART_SCALED, PART_RAW, PART_ENABLED, PART_RUNNING, PART_KINDS } Part;

static Context *context_of(const Target *target) {
    return target->counters->owner->context;
}

// NULL where the column has no such series.
static Series **place_of(const Target *target, size_t row, const Column *column, Part part) {
    Series **first = target->series + row * target->counters->series_per_row + column->first_series;
    if (part == PART_SCALED)
        return first;
    if (part == PART_RAW)
        return column->raw ? first + 1 : NULL;
    if (!column->event_group)
        return NULL;
    Series **enabled = first + (column->raw ? 2 : 1);
    return part == PART_RUNNING ? enabled + 1 : enabled;
}

static Series *hold(const Target *target, size_t row, const Column *column, Part part,
                    bool may_create) {
    const Counters *counters = target->counters;
    const Declared *families[PART_KINDS] = {column->scaled, column->raw, counters->time_enabled,
                                            counters->time_running};
    char number[24];
    Label label = target->label;
    if (label.name && !label.value) {
        snprintf(number, sizeof number, "%ld",
                 target->row_numbers ? target->row_numbers[row] : (long)row);
        label.value = number;
    }
    LabelList labels = LABELS(label, {"pmu", column->pmu},
                              {"event_group", part >= PART_ENABLED ? column->event_group : NULL});
    Store *store = &context_of(target)->store;
    Family *family = families[part]->family;
    if (!may_create)
        return store_hold_existing(store, family, target->subject, labels);
    return store_hold(store, family, target->subject, labels, target->start_seconds);
}

void publish_resume_row(Target *target, size_t row) {
    if (target->subject && LIST_EMPTY(&target->subject->series))
        return;
    if (target_is_per_cpu(target) && cpuset_has(&context_of(target)->cpus.excluded, (int)row))
        return;
    Total *total = target_totals(target, row);
    FOR_EACH (column, target->counters->columns) {
        for (Part part = 0; part < PART_KINDS; part++) {
            Series **place = place_of(target, row, column, part);
            if (!place || *place || (column->event->is_hidden && part <= PART_RAW))
                continue;
            *place = hold(target, row, column, part, false);
            total->opened |= *place && part == PART_SCALED;
            column->has_counted |= *place && part == PART_SCALED && (*place)->count > 0;
        }
        total++;
    }
}

static int publish_part(Target *target, size_t row, const Column *column, Part part, double count,
                        bool is_withheld) {
    Series **place = place_of(target, row, column, part);
    if (!place)
        return 0;
    if (!*place && !(*place = hold(target, row, column, part, true)))
        return -ENOMEM;
    if (column->is_level)
        series_set(*place, count / column->counts_per_unit);
    else
        series_add(*place, count, part >= PART_ENABLED ? 1e9 : column->counts_per_unit);
    (*place)->is_withheld = is_withheld;
    return 0;
}

static bool is_counting_probe(const Column *column) {
    return column->event->probe && column->status->state == STATE_COUNTING;
}

static int publish_column(Target *target, size_t row, const Column *column, Total *total,
                          RowState state) {
    bool is_incomplete = state == ROW_INCOMPLETE || total->is_incomplete;
    // So is a socket's sum that lacks one of the PMU's instances.
    bool is_withheld = is_incomplete || total->starved || total->mistimed ||
                       total_never_ran(total) ||
                       (column->event->probe && !is_counting_probe(column)) ||
                       (target->counters->is_uncore && column->status->was_refused);
    if (!column->event->is_hidden) {
        // What was scaled by wrong times never reaches the store.
        TRY(publish_part(target, row, column, PART_SCALED, total->mistimed ? 0 : total->scaled,
                         is_withheld));
        if (!column->is_level)
            total->scaled = 0;
        TRY(publish_part(target, row, column, PART_RAW, total->raw, is_withheld));
        if (!column->is_level)
            total->raw = 0;
    }
    TRY(publish_part(target, row, column, PART_ENABLED, (double)total->enabled_ns, is_incomplete));
    total->enabled_ns = 0;
    TRY(publish_part(target, row, column, PART_RUNNING, (double)total->running_ns, is_incomplete));
    total->running_ns = 0;
    return 0;
}

static bool is_cgroup_hardware(const Column *column) {
    return column->on_core_pmu && !column->is_attributed;
}

// A mis-timed group can look as if it always ran, so any group that took turns condemns the row.
// One that never got on the PMU took no turns.
static bool is_row_mistimed(const Target *target, const Total *row) {
    const Counters *counters = target->counters;
    for (size_t i = 0; counters->distrusts_shared_times && i < counters->columns.count; i++) {
        const Column *column = &counters->columns.items[i];
        bool is_stuck = column->status->state == STATE_STARVED && !row[i].has_run;
        if (is_cgroup_hardware(column) && !is_stuck && row[i].enabled_ns > 0 &&
            (row[i].shared || context_of(target)->pmu->took_turns))
            return true;
    }
    return false;
}

int publish_row(Target *target, size_t row, RowState state) {
    Total *totals = target_totals(target, row);
    bool is_mistimed = is_row_mistimed(target, totals);
    int failure = 0;
    for (size_t i = 0; i < target->counters->columns.count; i++) {
        Column *column = &target->counters->columns.items[i];
        Total *total = &totals[i];
        // Results come after their inputs, whose state is settled by now.
        if (column->derivation && column->derivation->results.items[0] == i)
            derive_row(column->derivation, totals);
        total->opened |= state == ROW_LIVE && is_counting_probe(column);
        if (!total->opened)
            continue;
        total_settle(total);
        column->has_counted |= total->raw > 0;
        if (!column->has_counted)
            column->silent_ns += total->running_ns;
        total->mistimed |= is_mistimed && is_cgroup_hardware(column);
        column->evidence.any_mistimed |= total->mistimed;
        column->evidence.any_starved |= state == ROW_LIVE && total->starved;
        column->evidence.any_never_ran |= state == ROW_LIVE && total_never_ran(total);
        column->evidence.any_ran |= total->has_run;
        failure = publish_column(target, row, column, total, state) ?: failure;
    }
    return failure;
}

int publish_target(Target *target, RowState state) {
    const CpuSlot *slots = context_of(target)->cpus.slots;
    int failure = 0;
    for (size_t row = 0; row < target->row_count; row++) {
        bool is_offline = target_is_per_cpu(target) && !slots[row].generation;
        failure = publish_row(target, row, is_offline ? ROW_ENDED : state) ?: failure;
    }
    return failure;
}

void publish_end(Target *target) {
    if (!target->counters)
        return;
    target_close_groups(target);
    if (!target->totals)
        return;
    publish_target(target, ROW_ENDED);
    for (size_t i = 0; i < target->row_count * target->counters->series_per_row; i++)
        store_leave(&context_of(target)->store, &target->series[i]);
    free(target->totals);
    target->totals = NULL;
}

// Without evidence either way, the state stays what it was.
static EventState state_of(const Evidence *evidence, EventState before) {
    if (evidence->any_mistimed)
        return STATE_UNRELIABLE;
    if (evidence->any_starved || (evidence->any_never_ran && !evidence->any_ran))
        return STATE_STARVED;
    bool has_recovered = before == STATE_UNRELIABLE || before == STATE_IMPLAUSIBLE ||
                         (before == STATE_STARVED && evidence->any_ran);
    return has_recovered ? STATE_COUNTING : before;
}

// An event has a column for each kind of core, and one state.
static Evidence evidence_for(const Counters *counters, const Column *column) {
    Evidence all = column->evidence;
    for (size_t i = 0; column->pmu && i < counters->columns.count; i++) {
        const Column *other = &counters->columns.items[i];
        if (other->status != column->status)
            continue;
        all.any_mistimed |= other->evidence.any_mistimed;
        all.any_starved |= state_of(&other->evidence, STATE_COUNTING) == STATE_STARVED;
        all.any_ran |= other->evidence.any_ran;
    }
    return all;
}

static bool pmu_is_seen_to_work(const Counters *counters) {
    FOR_EACH (column, counters->columns)
        if (column->may_be_filtered && column->has_counted)
            return true;
    return counters->owner->context->pmu->plan.self_check.outcome == PMU_PLAUSIBLE;
}

// Nothing tells a filtered event from one that has yet to happen, so both wait for a first count.
static bool seems_filtered(const Counters *counters, const Column *column) {
    return column->may_be_filtered && !column->has_counted && column->silent_ns >= SILENCE_NS &&
           pmu_is_seen_to_work(counters);
}

static bool misses_whole(Derivation *derivation) {
    if (derivation->whole >= JUDGED_SLOTS) {
        double ratio = derivation->parts / derivation->whole;
        derivation->misses_whole = ratio < 1 - PARTS_TOLERANCE || ratio > 1 + PARTS_TOLERANCE;
        derivation->whole = derivation->parts = 0;
    }
    return derivation->misses_whole;
}

// Why the column's counts can't be right, though its event opens and runs; or NULL.
static const char *plausibility_doubt(const Counters *counters, const Column *column) {
    if (!column->derivation)
        return seems_filtered(counters, column)
                   ? "it has read only 0 while other events count, and hypervisors filter events "
                     "that way; it is withheld until it counts. If it should have by now, use an "
                     "instance type with a fuller virtual PMU"
                   : NULL;
    FOR_EACH (input, column->derivation->inputs)
        if (seems_filtered(counters, &counters->columns.items[*input]))
            return "one of the events behind it has read only 0, and hypervisors filter events "
                   "that way; use an instance type with a fuller virtual PMU";
    if (misses_whole(column->derivation))
        return "its parts are more than a quarter off the slots, so the recipe doesn't hold on "
               "this CPU or hypervisor; see 'perf_event_exporter doctor' and 'explain topdown'";
    return NULL;
}

static const char *doubt_about(const Counters *counters, const Column *column) {
    const char *doubt = plausibility_doubt(counters, column);
    for (size_t i = 0; !doubt && column->pmu && i < counters->columns.count; i++)
        if (counters->columns.items[i].status == column->status)
            doubt = plausibility_doubt(counters, &counters->columns.items[i]);
    return doubt;
}

static const char *reason_for(const Counters *counters, const Column *column, EventState state) {
    if (column->derivation)
        column = &counters->columns.items[column->derivation->inputs.items[0]];
    if (state == STATE_UNRELIABLE && column->is_attributed)
        return "this kernel doesn't give BPF the times that scale events which take turns on the "
               "PMU, so the counts of such cgroups are withheld; count no more events than there "
               "are counters, and reload";
    if (state == STATE_UNRELIABLE)
        return "kernels since 6.2 mis-time cgroup events that take turns on the PMU, so the counts "
               "of such cgroups are withheld; use 'engine: bpf', or count no more events than "
               "there are counters and reload";
    return state == STATE_STARVED ? STARVED_REASON : "";
}

void publish_states(Counters *counters) {
    FOR_EACH (column, counters->columns) {
        EventStatus *status = column->status;
        Evidence evidence = evidence_for(counters, column);
        EventState state = state_of(&evidence, status->state);
        const char *doubt = doubt_about(counters, column);
        if (doubt && state != STATE_UNRELIABLE && state != STATE_STARVED)
            state = STATE_IMPLAUSIBLE;
        if (state != status->state && !status->was_refused && !column->event->probe)
            status_set(&counters->owner->statuses, status, state,
                       state == STATE_IMPLAUSIBLE ? doubt : reason_for(counters, column, state));
        // All of the family, since rows that stood still are not looked at.
        if (!column->event->is_hidden)
            column->scaled->family->is_withheld = doubt;
        if (!column->event->is_hidden && column->raw)
            column->raw->family->is_withheld = doubt;
    }
    FOR_EACH (column, counters->columns)
        column->evidence = (Evidence){0};
}
