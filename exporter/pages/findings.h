// What is known of one workload over the last minute, in lists with the largest first. The verdict
// and the tables below it are written from the same lists, so they can't disagree.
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
    const Workload *workload;
    const char *name;
    Usage usage;
    Steal steal;

    // In seconds a second.
    Ranking blocked; // by reason
    Ranking culprits;
    Ranking victims;

    // By the weights of the samples.
    const ProfileInfo *on_cpu; // NULL without such a profile, or if the client may not see it
    const ProfileInfo *off_cpu;
    uint64_t samples;
    double sampled_seconds;
    Ranking processes;
    Ranking functions;
} Findings;

// By its `cgroup` label; or NULL.
const Workload *findings_find_workload(Page *page, const char *cgroup);

Findings findings_gather(Page *page, const Workload *workload);

// Selects a workload's samples of the `length_ns` before `until_ns`, as far as they are retained.
// Returns the seconds that they cover.
double findings_select_samples(Page *page, const ProfileInfo *info, const char *cgroup,
                               uint64_t until_ns, uint64_t length_ns, StackRows *rows);
