// An event as a sampler takes it: what its records must carry, and where their fields are.
#pragma once

#include "collectors/linux/events/fields.h"

typedef struct {
    Event event; // without encodings if it can't run here
    uint64_t sample_type;

    // For pairing. Without a key the thread pairs, and then these two may help.
    VECTOR(TraceField) key;
    bool is_block_request;
    TraceField host_tid; // for threads outside our pid namespace
    TraceField call;     // the system call's number, which both records must have alike
} SampledEvent;

// Resolves one event with its filter, of which the text may be NULL.
int sampled_event_resolve(Arena *arena, const Catalog *catalog, const EventEntry *entry,
                          SampledEvent *sampled, Error *error);

// Whether it happens now and then, so that every hit can be had.
bool sampled_event_is_discrete(const SampledEvent *sampled);

// Fails if the event has no fields on any host. `user` is what asks for one, if anything does.
int sampled_event_check_fields(const SampledEvent *sampled, Word user, Error *error);

bool sampled_event_has_field(const SampledEvent *sampled, const char *name);

// Fields differ between kernels, so a missing one only keeps the event from running here. The field
// is then absent, as it is for a NULL name.
TraceField sampled_event_use_field(Arena *arena, SampledEvent *sampled, const char *name,
                                   bool as_number);
