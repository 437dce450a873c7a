// The syntax of probes. It only takes the text apart: files and functions come and go while the
// exporter runs, so collectors/core/probes looks them up.
#pragma once

#include "collectors/linux/events/event.h"

// What the PMUs' formats call `retprobe` and `ref_ctr_offset`, both in an attr's `config`.
enum { CONFIG_RETURN = 1, SEMAPHORE_SHIFT = 32 };

typedef struct ProbePoint {
    const char *text;     // as written
    const char *path;     // NULL for a probe in the kernel
    const char *provider; // NULL unless it is a USDT probe
    const char *name;     // of the function, or of the USDT probe
    bool is_return;
    bool is_unsafe; // the entry accepts that a return probe may abort the program
    Word process;   // the target in whose root the path lies, if any
} ProbePoint;

// These go by the prefix of an event's text, which may be NULL.
bool probe_point_is_meant(const char *text);
bool probe_point_names_a_file(const char *text);

// Gives the event its `probe`, and an encoding that lacks only the place.
int probe_point_parse(Arena *arena, const Catalog *catalog, Event *event, Error *error);

// Applies an entry's `process` and `unsafe`, to any event.
int probe_point_configure(Event *event, const EventEntry *entry, Error *error);

// Both may be NULL.
bool probe_point_equal(const ProbePoint *a, const ProbePoint *b);
