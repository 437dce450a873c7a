// Finds out which members of a group the kernel accepts, so that one refusal spares the others.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/linux/events/event.h"

typedef struct {
    const Event *event;
    const Encoding *encoding;
    EventStatus *status;
    PerfSpec spec; // the encoding's, as adjusted to what the kernel takes
} Candidate;

typedef VECTOR(Candidate) Candidates;

// Removes the refused candidates and sets every status. Fails only when the cause may pass.
int trial_open(Instance *owner, const SelfCheck *check, Candidates *candidates, PerfTarget target,
               Error *error);

// Whether they all open as one group. It sets no status.
bool trial_fits(const Candidates *candidates, PerfTarget target);

typedef enum { PLACED_UNKNOWN, PLACED_AT_ONCE, PLACED_IN_TURNS, PLACED_NEVER } Placement;

// Groups that are kept running on one CPU, to see whether they get on the PMU. That a group opens
// says nothing of it: the kernel checks it against an empty PMU.
typedef struct {
    int fds[2 * GROUP_MAX_EVENTS];
    size_t count;
} Trial;

// A pinned trial isn't misled by our running groups, since it goes before them.
Placement trial_add(Trial *trial, const Candidates *candidates, int cpu, bool is_pinned);
void trial_end(Trial *trial);

#define STARVED_REASON                                                                             \
    "the group opened but gets no time on the PMU; split it, or free a counter ('sysctl -w "       \
    "kernel.nmi_watchdog=0', or stop a program that pins events)"
