// The profile collector: keeps the stacks of the last minutes, for profiles of any window.
//
// It runs whenever some sampler has stacks. Its key `enabled` stands for two such samplers, which
// the sampler collector runs like any other.
#pragma once

#include "collectors/core/runner.h"
#include "collectors/profile/history.h"

// It passes from each instance to the next.
typedef struct {
    Stacks *stacks;
    uint64_t retention_ns;
    StackHistory history;
} Profiler;

extern const Collector profile_collector;

// NULL while no sampler has stacks.
const Profiler *profiler_of(const Runner *runner);

// The one that speaks for the machine's time on the CPU, or off it: one that works and samples all
// tasks, if there is such a one. NULL if there is none at all.
const ProfileInfo *profiler_main(const Profiler *profiler, bool is_on_cpu);

// By the sampler's name; "profile" is the main one for time on the CPU. Or NULL.
const ProfileInfo *profiler_find(const Profiler *profiler, const char *name);
