// The state of the cgroup collector, which its three files share: cgroup.c has the collector,
// counted.c what it keeps for one cgroup, and bpf_engine.c the BPF engine.
#pragma once

#include "collectors/core/bpf_feed.h"
#include "collectors/core/counting/interrupts.h"
#include "collectors/core/counting/publish.h"
#include "collectors/core/probes/hits.h"

// One life of a workload. The groups that BPF doesn't read are open in its target, as cgroup
// events.
typedef struct CountedCgroup {
    CgroupRecord record;
    LIST_ENTRY(CountedCgroup) changed; // linked while it has something new to publish
    Target target;
    Series *start_time;
    Series *info;
    bool is_attached; // counted on every CPU
    bool was_counted;
    LimitKind held_by;
    uint64_t reading;  // the last in which it was published
    uint64_t retry_ns; // set after a failure
    uint64_t retry_delay_ns;
} CountedCgroup;

typedef struct {
    Counters counters;
    Hits hits;
    struct BpfEngine *bpf; // NULL under the events engine
    Observer observer;
    LIST_HEAD(, CountedCgroup) changed;
    bool reads_all; // else only those that have changed
    uint64_t readings;
    InterruptWatch interrupts;
    const Declared *start_time;
    const Declared *info;
    uint64_t cpus_version;
    bool has_unattached;
    int cpus_error; // why BPF misses some CPUs, or 0
    int last_failure;
    size_t reported_holding;
} CgroupCollector;

// Has the next reading publish it.
static inline void note_change(CgroupCollector *state, CountedCgroup *cgroup) {
    if (!cgroup->changed.le_prev)
        LIST_INSERT_HEAD(&state->changed, cgroup, changed);
}

// False at compile time in a build without BPF, which then needs nothing of the engine.
#define USES_BPF(instance) (HAVE_BPF && ((const CgroupCollector *)(instance)->state)->bpf)
