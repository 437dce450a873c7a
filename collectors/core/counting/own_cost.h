// Counts the instructions and cycles that the exporter spends on scrapes. The events belong to
// its own thread, so the kernel gives them counters only after those of CPUs and cgroups.
#pragma once

#include "collectors/core/counting/owner.h"
#include "collectors/linux/perf/mapped_group.h"

enum { OWN_EVENTS = 2 };

typedef struct {
    PmuOwner *pmu;
    PerfGroup *perf;
    MappedGroup group; // empty without a usable PMU
    bool user_only;
    bool has_started;
    bool has_told_starvation;
    Reading at_start[OWN_EVENTS];
    Reading spent[OWN_EVENTS]; // as if the events were enabled only during scrapes
    Meter meters[OWN_EVENTS];
    Total totals[OWN_EVENTS];
} OwnCost;

void own_cost_open(OwnCost *cost, PmuOwner *pmu);
void own_cost_close(OwnCost *cost);
void own_cost_start(OwnCost *cost);
void own_cost_stop(OwnCost *cost);

// What the scrapes before this one took, and the events' states.
void own_cost_describe(const OwnCost *cost, Store *facts);
