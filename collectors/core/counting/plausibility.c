#include "collectors/core/counting/plausibility.h"

#include "base/clock.h"

// Long enough for any common event to happen.
#define SILENCE_NS (10 * NS_PER_MS)
// Enough slots for the skew between the counters to vanish.
#define JUDGED_SLOTS 1e8
#define PARTS_TOLERANCE 0.25

void plausibility_note(Column *column, const Total *total) {
    column->has_counted |= total->raw > 0;
    if (!column->has_counted)
        column->silent_ns += total->running_ns;
}

static bool pmu_is_seen_to_work(const Counters *counters) {
    FOR_EACH (column, counters->columns)
        if (column->may_be_filtered && column->has_counted)
            return true;
    return counters->owner->context->pmu->plan.self_check.verdict == PMU_PLAUSIBLE;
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

const char *plausibility_doubt(const Counters *counters, const Column *column) {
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
