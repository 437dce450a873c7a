// The events that the kernel names itself: hardware, software and cache.
#pragma once

#include "base/nearest.h"
#include "events/event.h"

// Fills in the event's name, help and unit, and the encoding's type and config.
bool generic_find(Arena *arena, const char *name, Event *event, Encoding *encoding);

typedef void NameVisitor(const char *name, void *data);
void generic_each_name(NameVisitor *visit, void *data);
