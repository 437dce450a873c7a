// perf's syntax for one event, the sources of the names in it, and a config's entry around it.
#pragma once

#include "collectors/linux/events/event.h"

// Appends what `text` stands for: one event, or several for a tracepoint wildcard. Only what is
// wrong on every host is an error; an event that this host lacks comes back without encodings.
int event_parse(Arena *arena, const Catalog *catalog, Word text, EventList *events, Error *error);

// Visits every event name that some source knows; the PMU of generic ones is "hardware".
void event_each_name(const Catalog *catalog, NameVisitor *visit, void *data);

// The entries and members whose `when` holds. Of those with a `when` and the same name, the first.
int entries_for_host(Arena *arena, const CpuModel *cpu, EntryList entries, EntryList *taken,
                     Error *error);

// Appends the entry's events, with its name, help and filter.
int entry_resolve(Arena *arena, const Catalog *catalog, const EventEntry *entry, EventList *events,
                  Error *error);
