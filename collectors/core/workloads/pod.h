// The containers of the exporter's own pod.
#pragma once

#include "base/file.h"
#include "collectors/core/workloads/directories.h"
#include "collectors/core/workloads/identity.h"
#include "collectors/core/workloads/selection.h"
#include "collectors/linux/host/mounts.h"

typedef enum {
    POD_UNUSED,
    POD_IN_HIERARCHY, // the hierarchy shows the pod's cgroup, as a hostPath does
    POD_BY_PROCESSES, // it shows only our container; the others are reached through their processes
} PodView;

typedef struct {
    PodView view;
    char own_path[PATH_MAX]; // of our container's cgroup
    size_t path_length;      // of the part of that which is the pod's
    char uid[POD_UID_LENGTH + 1];
} Pod;

typedef struct {
    Arena arena;
    VECTOR(FoundCgroup) cgroups;
    bool was_denied; // it saw a container that it couldn't reach
    bool was_barred; // it saw one that AppArmor keeps from us
    NameList barred; // "PATH COMMAND" of each such one, and of the pause container
} PodScan;

int pod_locate(Pod *pod, const Hierarchy *hierarchy, Error *error);
Verdict pod_judge(const Pod *pod, const char *path);

// Finds the other containers, as "/../NAME", through their processes. Those that were `barred` at
// the last scan aren't tried again, since the node's log gets a denial for each try.
int pod_scan_processes(const Hierarchy *hierarchy, NameList barred, PodScan *scan);
