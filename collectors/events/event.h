// An event as this host encodes it.
#pragma once

#include "config/config.h"
#include "perf/group.h"

// How one PMU counts the event.
typedef struct {
    PerfSpec spec;
    double counts_per_unit;
    bool is_core; // on the CPU's own hardware PMU
} Encoding;

typedef struct {
    const char *text;   // as written
    const char *origin; // where it was written
    const char *stem;   // its name in metrics, without the unit
    const char *unit;   // seconds, bytes, joules, or NULL
    const char *help;
    VECTOR(Encoding) encodings;
    const char *missing; // why there are none
} Event;

typedef VECTOR(Event) EventList;

// Appends what `text` stands for. A well-formed event that this host lacks is no error: it comes
// back without encodings.
int event_parse(Arena *arena, Word text, EventList *events, Error *error);

// The <event> of the metric names: the stem, then `infix` such as "_raw", then the unit.
const char *event_name(Arena *arena, const Event *event, const char *infix);

// Lower case, with each run of other characters as one underscore.
const char *event_stem_of(Arena *arena, const char *text);
