// Names whoever held the CPU that a workload waited for.
#pragma once

#include "collectors/core/workloads/workloads.h"

typedef struct {
    bool is_self;     // a part of the workload that waited
    const char *name; // NULL if it can't or may not be named
} Culprit;

// `holder` is the id of a cgroup, and `counted` its workload if the collector has it. The name may
// lie in `text`.
Culprit culprit_find(const Workload *victim, uint64_t holder, const Workload *counted,
                     Buffer *text);
