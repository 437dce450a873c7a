// Resolves a collector's presets and events into groups whose metric names are all distinct.
#pragma once

#include "events/event.h"

typedef struct {
    const char *name; // the event_group label
    const char *origin;
    bool is_preset;
    EventList events;
} EventGroup;

typedef VECTOR(EventGroup) Plan;

// `reserved` lists, NULL-terminated, what follows perf_<scope>_ in the collector's own families.
int plan_build(Arena *arena, EventSelection selection, const char *const *reserved, Plan *plan,
               Error *error);
