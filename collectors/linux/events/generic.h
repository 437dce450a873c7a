// The events that the kernel names itself: hardware, software, cache and raw.
#pragma once

#include "collectors/linux/events/event.h"

// Fills in the event's name, help and unit, and the encoding's type and config.
bool generic_find(Arena *arena, const char *name, Event *event, Encoding *encoding);

// rNNN, in hexadecimal.
bool generic_parse_raw(const char *name, uint64_t *config);

#define HARDWARE_SOURCE "hardware"

void generic_each_name(NameVisitor *visit, void *data);
