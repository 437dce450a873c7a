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

    // By the weights of the samples.
    const ProfileInfo *on_cpu; // NULL without such a profile, or if the client may not see it
    uint64_t samples;
    double sampled_seconds;
    Ranking processes;
    Ranking functions;
} Details;

Details details_gather(Page *page, const Track *track);

// Selects a workload's samples of the `length_ns` before `until_ns`, as far as they are retained.
// Returns the seconds that they cover.
double details_select_samples(Page *page, const ProfileInfo *info, const char *cgroup,
                              uint64_t until_ns, uint64_t length_ns, StackRows *rows);
