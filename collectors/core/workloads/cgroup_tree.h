// Where the cgroups are, which of them are measured, and where the exporter and the other
// containers of its pod are among them. A CgroupTree is found once and never changes, so jobs may
// read it.
#pragma once

#include "base/file.h"
#include "base/table.h"
#include "collectors/core/store/labels.h"
#include "collectors/core/workloads/directories.h"
#include "collectors/core/workloads/identity.h"
#include "collectors/linux/host/mounts.h"
#include "collectors/linux/host/self.h"
#include "config/config.h"

typedef struct {
    bool selected;
    bool may_hold_selected;   // worth walking into and watching
    bool may_hold_containers; // a workload or a part of one, until a container turns up in it
    bool is_nested;           // such a container
    bool needs_name;          // selected only if it has a name that is included
} Selection;

// `path` runs from the hierarchy's root, which is "/". `parents` has the paths in which containers
// have turned up, and may be NULL.
Selection selection_judge(const WorkloadConfig *config, const Table *parents, const char *path);

bool selection_excludes(const WorkloadConfig *config, const char *path);

// Whether the cgroup is one that `workloads` always walks through.
bool selection_only_groups(const char *path);

// Whether any of the patterns is a LABEL=GLOB that the labels match.
bool selection_has_name(WordList patterns, const Labels *labels);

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
    FoundCgroups cgroups;
    bool was_denied; // it saw a container that it couldn't reach
    bool was_barred; // it saw one that AppArmor keeps from us
    NameList barred; // "PATH COMMAND" of each such one, and of the pause container
} PodScan;

// Finds the other containers, as "/../NAME", through their processes. Those that were `barred` at
// the last scan aren't tried again, since the node's log gets a denial for each try.
int pod_scan_processes(const Hierarchy *hierarchy, NameList barred, PodScan *scan);

typedef struct {
    const HostPaths *paths;
    Hierarchy hierarchy;
    Pod pod;
    bool is_kubernetes_node;
} CgroupTree;

int cgroup_tree_locate(CgroupTree *tree, const HostPaths *paths, const WorkloadConfig *config,
                       Error *error);

// Or is that cgroup itself. A sidecar's "/../NAME" lies beside its root.
bool cgroup_lies_within(const char *path, const char *ancestor);

// selection_judge, with the keyword `pod` too.
Selection cgroup_tree_judge(const CgroupTree *tree, const WorkloadConfig *config,
                            const Table *parents, const char *path);

// The capabilities that it takes to find and name the selected cgroups. Only at the start does it
// walk the tree for directories that are closed.
Capabilities cgroup_tree_needs(const HostPaths *paths, const WorkloadConfig *config, bool at_start);
