// Shares out per-CPU perf groups among cgroups, with counters.bpf.c. The groups' descriptors are
// the caller's. When one BpfCounters replaces another, the events that both read miss nothing.
#pragma once

#include "collectors/linux/bpf/scheduler.h"
#include "collectors/linux/perf/group.h"

typedef struct {
    size_t size;
    bool can_multiplex;
    // It has taken turns on the PMU between the last two checks, on a kernel that doesn't give BPF
    // its times. Its deltas are then too low, by an amount that nothing tells.
    bool is_unscalable;

    size_t first_counter;
    size_t first_word;
    bool is_timed;
} BpfGroup;

// What one group counted for a cgroup on a CPU since the last call: a delta for each member. They
// mean nothing for a group that the CPU lacks.
typedef void CountListener(void *data, uint64_t cgroup_id, int cpu, size_t group,
                           const Reading *deltas);

typedef struct {
    CountListener *on_count;
    void *data;
    BpfGroup groups[MAX_BPF_COUNTERS];
    size_t group_count;

    CgroupMap map;
    size_t counter_count;
    uint64_t plain_counters;
    uint64_t clock_counters;
    uint64_t switch_counters;
    uint64_t scheduler_id; // whose work it does at a switch, or 0
    bool is_relieving;     // and has said so
    uint64_t generation;
    int cpu_count;
    struct BpfEvent **events; // by CPU, then by counter; NULL for a CPU that isn't counted
} BpfCounters;

// 1 if the kernel gives BPF the times of a counter, which scaling takes, and 0 if it doesn't.
int bpf_counters_can_scale(Error *error);

// Appends a group to a zeroed BpfCounters; false if that would make too many counters.
bool bpf_counters_add_group(BpfCounters *counters, const PerfSpec *specs, size_t size,
                            bool can_multiplex);

// On any thread. `cpu_count` is one more than the highest CPU. If it can, it also does the
// work of `scheduler`, which may be NULL. Call bpf_counters_close either way.
int bpf_counters_load(BpfCounters *counters, CgroupSet *set, int cpu_count, bool can_scale,
                      const BpfScheduler *scheduler, Error *error);
void bpf_counters_close(BpfCounters *counters);

// On the loop, and as often as it likes: lets a scheduler that runs detach its own program.
void bpf_counters_relieve_scheduler(BpfCounters *counters);

// Counts on a CPU with these descriptors: one for each member of each group, or -1 for a group that
// the CPU lacks. They must stay open until the CPU is stopped or started anew. `replaced` may be
// NULL; it stops counting there, and still has to be drained. -ENXIO if the CPU is offline.
int bpf_counters_start_cpu(BpfCounters *counters, int cpu, const int *fds,
                           const BpfCounters *replaced);
void bpf_counters_stop_cpu(BpfCounters *counters, int cpu);

// To be called before each drain of the map: brings `is_unscalable` up to date.
void bpf_counters_check(BpfCounters *counters);
