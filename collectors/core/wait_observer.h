// How the scheduler collector tells the diagnosis what it counts: by workload and in full, where
// the series have only the names of a few culprits.
#pragma once

#include "collectors/core/workloads/workloads.h"
#include "collectors/linux/bpf/shared.h"

// A wait this long is more than the usual delay of a wake-up, or the short turn of a client.
#define LONG_WAIT_NS 500000

// Since the last call.
typedef struct {
    uint64_t waited_ns; // for a CPU
    uint64_t long_ns;   // the part of that in long waits, estimated from the histogram
    uint64_t behind_self_ns;
    uint64_t behind_system_ns;
    uint64_t throttled_ns;
    uint64_t blocked_ns[BLOCKED_REASONS];
    int64_t wakeups;        // below 0 for a task that was preempted and has yet to run again
    uint64_t timer_wakeups; // of those
} WaitTimes;

typedef struct WaitObserver {
    void (*add_times)(void *data, const Workload *workload, const WaitTimes *times);
    // For a part of `waited_ns`. The culprit's cgroup may be one that isn't selected.
    void (*add_delay)(void *data, const Workload *victim, const char *culprit_path,
                      const Labels *culprit_labels, uint64_t ns);
    void *data;
} WaitObserver;
