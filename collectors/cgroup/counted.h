// The state of the cgroup collector, and what it does with one cgroup, under either engine.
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
    BpfFeed *feed;         // of that engine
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

// For the BPF engine's feed.
extern const FeedHandlers counted_handlers;

// NULL when memory runs out. It serves the series that the workload has already.
CountedCgroup *counted_new(Instance *self, Workload *workload);

// Starts counting, or completes it after the CPUs have changed. A cgroup is counted on all CPUs or
// not at all, since a part would be a wrong number.
void counted_attach(Instance *self, CountedCgroup *cgroup);

// Moves the start time to now, and leaves the one before to `former`, which may be NULL.
void counted_restart(Instance *self, CountedCgroup *cgroup, Subject *former);

// Reads its cgroup events, and hands its totals on to the store.
int counted_publish(Instance *self, CountedCgroup *cgroup);

// After publishing: whether only BPF feeds it and nothing is amiss, so that it needs no further
// look until it runs again.
bool counted_can_rest(const CountedCgroup *cgroup);

// For a workload that vanishes: frees the cgroup, once BPF has delivered its last counts.
void counted_end(Instance *self, CountedCgroup *cgroup);

// Publishes its final values and frees it. Takes NULL.
void counted_free(Instance *self, CountedCgroup *cgroup);
