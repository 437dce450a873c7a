// Named groups of events.
#pragma once

#include <stddef.h>

typedef struct {
    const char *name;
    const char *events[6]; // NULL-terminated
} Preset;

// Ends with an entry without a name.
extern const Preset presets[];
