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

// Sets the bits that a format such as "config:0-7,32-35" names, low to high. -ERANGE if the value
// is too wide, and `bits` then says how wide it may be; -EINVAL if the format is malformed.
int terms_apply_format(const char *format, uint64_t value, struct perf_event_attr *attr,
                       unsigned *bits);

// Adds the PMU's encoding to the event, with its unit. -ENOENT if the PMU lacks the alias, and
// -EINVAL if the terms don't fit its format.
int terms_encode(Arena *arena, const Catalog *catalog, const Pmu *pmu, Terms terms, Event *event,
                 Error *error);
