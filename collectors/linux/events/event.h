// An event as this host encodes it.
#pragma once

#include "collectors/linux/events/catalog.h"
#include "collectors/linux/events/formula.h"
#include "collectors/linux/perf/group.h"
#include "config/config.h"

#define NO_PMU_REASON                                                                              \
    "this machine has no hardware PMU, as is usual in a VM; enable the hypervisor's virtual PMU "  \
    "or use an instance type that has one"

// How one PMU counts the event. Several for one uncore PMU are summed.
typedef struct {
    PerfSpec spec;
    const Pmu *pmu; // NULL where sysfs doesn't describe it
    PmuKind kind;
    double counts_per_unit;
    bool per_package;   // every CPU of a package sees the same count
    bool is_snapshot;   // a level, not a count
    bool needs_slots;   // a top-down event, which only counts in a group led by `slots`
    const char *recipe; // of the preset that it comes from, or NULL
    // Set where the event isn't opened, but is the value under its stem. The formulas' inputs are
    // the events of its group that have `is_input`, in their order.
    const Formulas *formulas;
} Encoding;

typedef struct {
    const char *text;   // as written
    const char *origin; // where it was written
    const char *stem;   // its name in metrics, without the unit
    const char *unit;   // seconds, bytes, joules, or NULL
    const char *help;
    const char *modifiers;
    const char *tracepoint;   // its directory in tracefs, if it is one
    const char *filter;       // as written, or NULL
    struct ProbePoint *probe; // if it is one
    VECTOR(Encoding) encodings;
    // Why there are none: -ENOENT if the host lacks it, -EACCES if we may not look, and -EINVAL
    // if it doesn't fit the PMU's description.
    int problem;
    const char *reason;
    bool is_missing_tracepoint;
    bool skips_interrupts; // a hit in an interrupt is not charged to the task that it interrupts
    bool is_hidden; // opened but not exported: an input, or a leader that another group exports
    bool is_input;
} Event;

typedef VECTOR(Event) EventList;

// The <event> of the metric names: the stem, then `infix` such as "_raw", then the unit.
const char *event_name(Arena *arena, const Event *event, const char *infix);

// Lower case, with each run of other characters as one underscore.
const char *event_stem_of(Arena *arena, const char *text);

// Drops the encodings and records why.
void event_set_problem(Arena *arena, Event *event, int problem, const char *reason);

// Adds the encoding; one for the core goes to each kind of core that the machine has.
void event_add_encoding(Arena *arena, const Catalog *catalog, Event *event, Encoding encoding);

static inline bool event_is_uncore(const Event *event) {
    return event->encodings.count > 0 && event->encodings.items[0].kind == PMU_UNCORE;
}

static inline bool event_is_derived(const Event *event) {
    return event->encodings.count > 0 && event->encodings.items[0].formulas;
}

const char *encoding_pmu_name(const Encoding *encoding);
