// What is missing, and why. The overview, `doctor`, `once` and the readiness check all print from
// this one list, so they agree.
#pragma once

#include "collectors/core/runner.h"

// One reason, with all that it applies to in the same way. Its texts may hold any bytes.
typedef struct {
    NameList where;  // collectors; or "cgroups", "pod", "descriptors" or "limits"
    NameList events; // none if it isn't about single events
    const char *state;
    const char *reason; // the cause and the remedy
    Severity severity;
    bool still_counts; // in user mode only, or on a lesser engine
    bool is_refusal;   // of events, by the kernel
} Missing;

typedef VECTOR(Missing *) MissingList;

// Valid until the loop runs again. Incomplete if the arena has failed.
MissingList missing_list(const Runner *runner, Arena *arena);

// The collector's events that count in full, each once.
NameList counting_events(const Instance *instance, Arena *arena);

// With commas between them.
const char *names_join(NameList names, Arena *arena);
