// Finds out which members of a group the kernel accepts, so that one refusal spares the others.
#pragma once

#include "collectors/collector.h"
#include "events/event.h"

typedef struct {
    const Event *event;
    const Encoding *encoding;
    EventStatus *status;
    PerfSpec spec; // the encoding's, as adjusted to what the kernel takes
} Candidate;

typedef VECTOR(Candidate) Candidates;

// Removes the refused candidates and sets every status. Fails only when the cause may pass.
int probe_group(Context *context, Candidates *candidates, PerfTarget target, Error *error);
