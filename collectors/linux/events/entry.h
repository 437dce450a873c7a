// One entry of a config file's `events`: whether it is for this host, and what it resolves to.
#pragma once

#include "collectors/linux/events/event.h"

// The entries and members whose `when` holds. Of those with a `when` and the same name, the first.
int entries_for_host(Arena *arena, const CpuModel *cpu, EntryList entries, EntryList *taken,
                     Error *error);

// Appends the entry's events, with its name, help and filter.
int entry_resolve(Arena *arena, const Catalog *catalog, const EventEntry *entry, EventList *events,
                  Error *error);
