// A tracepoint that fires in an interrupt has nothing to do with the task that happens to run, so
// counters of cgroups and processes leave such hits out. For some events that is nearly all hits,
// which must not pass in silence: each is counted both ways on every CPU, until that is clear.
#pragma once

#include "collectors/core/counting/counters.h"

// Adds to the spec's filter.
void interrupts_leave_out(Arena *arena, PerfSpec *spec);

// Warns if most of the hits were in interrupts, and returns whether it did. `who` starts the line.
bool interrupts_warn(const char *who, const Event *event, uint64_t hits, uint64_t in_interrupts);

enum { MAX_WATCHED_EVENTS = 16 }; // at a time

typedef struct {
    const Counters *counters;
    size_t next_column;
    struct WatchedEvent {
        const Event *event; // NULL while the place is free
        PerfGroup **groups; // by CPU slot
    } watched[MAX_WATCHED_EVENTS];
} InterruptWatch;

void interrupts_watch(InterruptWatch *watch, const Counters *counters);

// Reads what is watched, which interrupts every CPU. Takes a watch that never began.
void interrupts_judge(InterruptWatch *watch);
void interrupts_close(InterruptWatch *watch); // takes one that never began
