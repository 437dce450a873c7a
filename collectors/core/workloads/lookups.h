// What the workloads need from the host's files, looked up by jobs: the names of containers, and a
// sidecar's neighbours. At most one job of each kind runs.
#pragma once

#include "base/dict.h"
#include "base/job.h"
#include "collectors/core/workloads/naming.h"

typedef struct {
    void (*on_name)(void *data, const char *path, ContainerName name, bool is_final);
    void (*on_pod)(void *data, const PodScan *scan);
    void *data;
} LookupListener;

typedef struct {
    const CgroupTree *tree;
    Loop *loop;
    LookupListener listener;
    Watch timer;
    Dict wanted; // by path
    Dict late;   // likewise, for cgroups that are served without their whole name
    uint64_t late_due_ns;
    Chore names;
    Chore pod;
    PodScan last_scan; // only the runs of `pod` use it
} Lookups;

// No job may be running when it is closed.
void lookups_open(Lookups *lookups, const CgroupTree *tree, Loop *loop, LookupListener listener);
void lookups_close(Lookups *lookups);

// `on_name` comes once, at the latest after NAME_WAIT_NS, unless the name is unwanted by then.
//
// `is_late` is for a cgroup that is served without its whole name. `on_name` then comes with each
// search, until the name is final or unwanted. No scrape starts these searches.
int lookups_want_name(Lookups *lookups, FoundCgroup cgroup, bool is_late);
void lookups_unwant_name(Lookups *lookups, const char *path);

// Starts the jobs at once, where they would otherwise wait for their time.
void lookups_hurry(Lookups *lookups);

// Whether a job runs that is worth waiting for.
bool lookups_are_busy(const Lookups *lookups);
