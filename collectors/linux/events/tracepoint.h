// Tracepoints, from tracefs.
#pragma once

#include "collectors/linux/events/event.h"

#define TRACEPOINT_SOURCE "tracepoint"

// The bits of a record's common_flags for a hard interrupt, a soft one and an NMI.
enum { TRACEPOINT_IN_INTERRUPT = 0x08 | 0x10 | 0x40 };

// Appends a copy of `base` for each tracepoint that matches subsystem:name, which may hold
// wildcards, and returns how many there were.
size_t tracepoint_find(Arena *arena, const Catalog *catalog, const char *pattern, const Event *base,
                       EventList *events);
void tracepoint_each_name(const Catalog *catalog, NameVisitor *visit, void *data);
