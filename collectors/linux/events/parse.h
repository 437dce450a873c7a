// perf's syntax for one event.
#pragma once

#include "collectors/linux/events/event.h"

// Appends what `text` stands for: one event, or several for a tracepoint wildcard. Only what is
// wrong on every host is an error; an event that this host lacks comes back without encodings.
int event_parse(Arena *arena, const Catalog *catalog, Word text, EventList *events, Error *error);
