// What the cgroup collector shares with its engines.
#pragma once

#include "collectors/workloads.h"
#include "counting/tally.h"

// One cgroup's series.
typedef struct {
    Tally tally; // without totals until the series limit admits it
    double start_time_seconds;
    size_t series;
    bool attached; // counted on every CPU
    bool was_counted;
    LimitKind held_by;
    uint64_t retry_ns; // set after a failure
    uint64_t retry_delay_ns;
} Account;

typedef struct CgroupEngine {
    const char *name;
    // Starts counting, or completes it after CPUs changed. -ESTALE if the cgroup is gone, and
    // -EMFILE if it doesn't fit the descriptors.
    int (*attach)(Instance *owner, Workload *workload, Account *account);
    // Takes the final readings. Also called after a failed `attach`.
    void (*detach)(Instance *owner, Workload *workload, Account *account);
    // Brings the totals of all attached accounts up to date.
    int (*read)(Instance *owner);
} CgroupEngine;

typedef struct {
    Counters counters;
    const CgroupEngine *engine;
    Observer observer;
    size_t series;
    uint64_t cpus_version;
    bool has_unattached;
    int last_failure;
    size_t reported_holding[LIMIT_KINDS];
} CgroupCollector;

static inline Account *account_of(const Instance *owner, const Workload *workload) {
    return workload->data[((const CgroupCollector *)owner->state)->observer.slot];
}

extern const CgroupEngine events_engine;
