// The bounds on whatever the host can multiply, and the record of what they turned away.
#pragma once

#include <stdint.h>

#include <stdatomic.h>

#include "collectors/core/store/store.h"

typedef enum {
    LIMIT_NONE,
    LIMIT_CGROUPS,
    LIMIT_SERIES,
    LIMIT_DESCRIPTORS,
    LIMIT_CONNECTIONS,
    LIMIT_BPF_MAP,
    LIMIT_KINDS,
} LimitKind;

typedef struct {
    struct {
        size_t holding; // things it keeps out right now
        uint64_t dropped;
    } kinds[LIMIT_KINDS];
    size_t descriptor_limit;
    size_t other_descriptors;             // open from the start
    size_t event_descriptors;             // the share of the limit that events may take
    atomic_size_t event_descriptors_used; // and how much of it they hold; workers open some
    size_t descriptors_lacking;           // for the cgroups that are kept out
    size_t max_connections;
} Limits;

void limits_raise_descriptors(void);

// Shares out the descriptors that are left, with a reserve for HTTP and files.
void limits_init(Limits *limits);

// Records which limit, or LIMIT_NONE, now keeps out the thing that owns `held_by`.
void limits_hold(Limits *limits, LimitKind *held_by, LimitKind kind);

static inline bool limits_have_descriptors(const Limits *limits, size_t count) {
    return limits->event_descriptors_used + count <= limits->event_descriptors;
}

// The RLIMIT_NOFILE under which `more` further event descriptors would fit.
size_t limits_descriptors_needed(const Limits *limits, size_t more);
void limits_describe(const Limits *limits, Store *facts);
