// What is counted: the machine, a cgroup, or a set of threads. A target has a collector's groups
// open, and sums what they read in rows of totals, which publish.h hands on to the store.
#pragma once

#include "collectors/core/counting/counters.h"

// One group, open on one CPU or thread.
typedef struct OpenGroup {
    TAILQ_ENTRY(OpenGroup) link;
    const CounterGroup *plan;
    PerfGroup *perf;
    PerfTarget place;
    uint64_t generation; // of its CPU
    Meter meters[];
} OpenGroup;

typedef TAILQ_HEAD(OpenGroups, OpenGroup) OpenGroups;

typedef struct {
    // Set before target_init.
    Counters *counters;
    TargetKind kind;
    Subject *subject;        // or NULL
    Label label;             // that tells rows apart; without a value, that is the row's number
    size_t row_count;        // 1; or with a label, one for each CPU
    const int *row_of_cpu;   // NULL where a CPU's row is its number
    const long *row_numbers; // for the label; NULL where they are the rows' indexes

    double start_seconds;
    OpenGroups groups;
    Total *totals;   // by row, then by column
    Series **series; // by row, then by a column's `first_series`
} Target;

int target_init(Target *target);

// Gives it at least that many rows.
int target_grow(Target *target, size_t row_count);

static inline bool target_is_per_cpu(const Target *target) {
    return target->label.name && !target->label.value && !target->row_of_cpu;
}

// The row that a CPU's readings go to.
size_t target_row(const Target *target, int cpu);

static inline Total *target_totals(const Target *target, size_t row) {
    return target->totals + row * target->counters->columns.count;
}

// Closes the groups of CPUs that have been offline or are not among `cpus`, and returns how many
// descriptors it would take to open what is missing.
size_t target_prune(Target *target, const CpuSet *cpus);

// Opens the missing groups on the online ones of `cpus`; on failure, as many as it can. An uncore
// total that then lacks one is marked as incomplete.
int target_open(Target *target, const CpuSet *cpus, int cgroup_fd);

// Whether all its groups are open on that CPU.
bool target_covers(const Target *target, int cpu);

// Adds what was counted since the last call to the totals. A group that can't be read is counted
// as an error and catches up next time.
int target_read(Target *target);

// The same for one group; with `readings` if they were taken elsewhere.
int target_read_group(Target *target, OpenGroup *group, const Reading *readings);

// Takes the final readings.
void target_close_groups(Target *target);

// Reads the old target, and takes over its groups that have a successor. They miss no event.
void target_take_over(Target *target, Target *old);

// For a list that belongs to no target yet. A worker may use these for threads.
int groups_open(OpenGroups *groups, PmuOwner *pmu, const CounterGroup *plan, PerfTarget place,
                uint64_t generation);
void groups_close(OpenGroups *groups, PmuOwner *pmu);

// Makes the group count from now on.
int group_restart(OpenGroup *group);
