// What a workload's page shows of its last minute, in lists with the largest first.
#pragma once

#include "exporter/pages/page.h"

enum { MAX_ROWS = 10 }; // that a page shows of a list

typedef struct {
    const char *part; // of the template: what this is called, or how a name is shown
    const char *name;
    const char *detail; // a workload's cgroup, or a process's pid
    double amount;
} Ranked;

typedef struct {
    Ranked *items;
    size_t count;
    double sum;
} Ranking;

typedef struct {
    const Track *track;
    Usage usage;
    Steal steal;

    // In seconds a second.
    Ranking blocked; // by reason
    Ranking culprits;
    Ranking victims;

    // Shares of the exact counter, in CPUs, if `has_cpus`; else the weights of the samples.
    bool has_cpus;
    const ProfileInfo *on_cpu; // NULL without such a profile, or if the client may not see it
    uint64_t samples;
    double sampled_seconds;
    Ranking processes;
    Ranking functions;
} Details;

Details details_gather(Page *page, const Track *track);

// A workload's samples of some time, as far as they are retained. Times are the timeline's.
typedef struct {
    double from;
    double until;
    uint64_t count;
    StackRows rows;
} Samples;

Samples details_select_samples(Page *page, const ProfileInfo *info, const char *cgroup, double from,
                               double until);

// Their weights by the program's own innermost function, which stands for what the kernel and the
// libraries do for it.
Ranking details_own_functions(Page *page, StackRows rows);
