// Resolves a preset to the events that this CPU offers.
#pragma once

#include "collectors/linux/events/event.h"
#include "collectors/linux/events/preset_table.h"

typedef struct {
    const Catalog *catalog;
    const Preset *preset;
    const char *origin;
    bool sums_all_cpus; // see PlanRequest
} PresetRequest;

// Appends the inputs of its formulas, if it has any, and then its own events.
int preset_resolve(Arena *arena, PresetRequest request, EventList *events, Error *error);
