// Encodes the terms of pmu/term=value,alias/ by the PMU's own description in sysfs.
#pragma once

#include "collectors/linux/events/event.h"

typedef struct {
    const char *key;
    const char *value; // NULL for a flag or an alias
} Term;

typedef VECTOR(Term) Terms;

Terms terms_split(Arena *arena, const char *text);

// The name, and sampling settings that perf and sysfs put among the terms.
bool terms_is_ignored(Term term);

// Adds the PMU's encoding to the event, with its unit. -ENOENT if the PMU lacks the alias, and
// -EINVAL if the terms don't fit its format.
int terms_encode(Arena *arena, const Catalog *catalog, const Pmu *pmu, Terms terms, Event *event,
                 Error *error);
