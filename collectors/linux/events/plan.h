// Resolves a collector's presets and events into groups whose metric names are all distinct.
#pragma once

#include "collectors/linux/events/event.h"

typedef struct {
    const char *name; // the event_group label
    const char *origin;
    bool is_preset;
    EventList events;
} EventGroup;

typedef VECTOR(EventGroup) Plan;

typedef struct {
    const Catalog *catalog;
    EventSelection selection;
    EventSelection uncore_only; // further entries, of which only the uncore events are taken
    // What follows perf_<scope>_ in the collector's own families; NULL-terminated.
    const char *const *reserved;
    bool sums_all_cpus; // into one series, so that it holds both threads of each core
} PlanRequest;

int plan_build(Arena *arena, const PlanRequest *request, Plan *plan, Error *error);
