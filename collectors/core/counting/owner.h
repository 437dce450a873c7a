// The one owner of the PMU's counters. Every event that stays open is opened through it: those of
// counting collectors, of samplers, and of the exporter's own cost.
//
// Equal groups on one CPU are opened once and shared, also between the old and the new config. And
// since it knows all that competes for the counters, it can tell when groups have had to take
// turns.
#pragma once

#include "base/buffer.h"
#include "collectors/core/store/limits.h"
#include "collectors/linux/perf/group.h"
#include "collectors/linux/perf/self_check.h"

// What collectors are told, and tell each other, while a config is prepared.
typedef struct PmuPlan {
    SelfCheck self_check;
    bool is_in_use;             // by the running config, so a trial would disturb it
    bool cgroups_take_counters; // each cgroup has hardware events of its own
} PmuPlan;

typedef struct {
    size_t count;
    const PerfSpec *specs;
    const char *key; // equal for groups that may be shared
    bool on_core_pmu;
    bool multiplexed;
} GroupRequest;

// A group's descriptors on one target.
typedef struct PerfGroup {
    LIST_ENTRY(PerfGroup) link; // among the rivals, if it is one
    size_t users;
    char *shared_as;
    bool is_counted;    // in `core_groups`
    bool is_rival;      // of cgroup events: it is on the core PMU, for a whole CPU
    bool counts_losses; // a sampler that was opened with PERF_FORMAT_LOST
    Reading times;      // as the owner last saw them
    Reading last_run;   // of a sampler: its times when it was last seen to have run
    uint32_t dummies;   // a bit for each member that switch_count.h stands in for
    uint32_t switches_seen;
    uint64_t switches;
    size_t count;
    int fds[];
} PerfGroup;

typedef struct PmuOwner {
    Limits *limits;
    PmuPlan plan; // of the running config
    Table shared;
    LIST_HEAD(, PerfGroup) rivals;
    size_t core_groups; // of CPUs and cgroups
    bool took_turns;
} PmuOwner;

// Runs the self-check.
void pmu_owner_init(PmuOwner *owner, Limits *limits);
void pmu_owner_free(PmuOwner *owner);

// The plan that a reload starts from; and the one that it ended with.
PmuPlan pmu_begin_plan(const PmuOwner *owner);
void pmu_commit_plan(PmuOwner *owner, const PmuPlan *plan);

// Opens and starts the group, or joins an equal one that has been open during this `generation`
// of the CPU; then it has `users` above 1. -EMFILE also when the descriptors set aside for events
// run out. Workers may open and close a thread's groups.
int pmu_open_group(PmuOwner *owner, GroupRequest request, PerfTarget target, uint64_t generation,
                   PerfGroup **group);

// Completes a reading of such a group.
void pmu_fill_in_dummies(PerfGroup *group, int cpu, Reading *readings);

// Opens one sampling event on the CPU, as the spec has it; before Linux 6.0, without
// PERF_FORMAT_LOST.
int pmu_open_sampler(PmuOwner *owner, const PerfSpec *spec, bool on_core_pmu, int cpu,
                     PerfGroup **group);

// Whether a sampler on the core PMU has waited long for a counter. False for any other, and NULL.
bool pmu_sampler_is_starved(PerfGroup *sampler);

// Takes NULL.
void pmu_close(PmuOwner *owner, PerfGroup **group);

// Whether a per-CPU event has been on the PMU for only part of the time, under this config.
bool pmu_took_turns(PmuOwner *owner);

// Appends text that is the same for equal specs only.
void pmu_add_key(Buffer *key, const PerfSpec *spec);
