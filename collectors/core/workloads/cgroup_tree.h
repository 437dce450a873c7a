// Where the cgroups are, and where the exporter is among them. It is found once and never changes,
// so jobs may read it.
#pragma once

#include "collectors/core/workloads/pod.h"
#include "collectors/linux/host/self.h"

typedef struct {
    const HostPaths *paths;
    Hierarchy hierarchy;
    Pod pod;
    bool is_kubernetes_node;
} CgroupTree;

int cgroup_tree_locate(CgroupTree *tree, const HostPaths *paths, const WorkloadConfig *config,
                       Error *error);

// selection_judge, with the keyword `pod` too.
Verdict cgroup_tree_judge(const CgroupTree *tree, const WorkloadConfig *config,
                          const Table *parents, const char *path);

// The capabilities that it takes to find and name the selected cgroups. Only at the start does it
// walk the tree for directories that are closed.
Capabilities cgroup_tree_needs(const HostPaths *paths, const WorkloadConfig *config, bool at_start);
