// Gives a cgroup its labels: from its path, and for a container from the host's files.
#pragma once

#include "collectors/core/store/labels.h"
#include "collectors/core/workloads/cgroup_tree.h"
#include "collectors/core/workloads/container_names.h"

// The kubelet links a container's log a moment after the runtime has made its cgroup.
#define NAME_WAIT_NS (10 * NS_PER_SECOND)

#define PAUSE_CONTAINER "POD"

Identity naming_identity(const CgroupTree *tree, const char *path);

// Otherwise its path tells all.
bool naming_needs_files(const CgroupTree *tree, const Identity *identity);

typedef struct {
    FoundCgroup cgroup;
    uint64_t deadline_ns; // of the wait for its name; 0 until the first search sets it
    bool is_late;         // it is served meanwhile, under what is known so far
    bool is_settled;      // the name is found, or isn't worth waiting for
    bool is_final;        // no better one can come
    ContainerName name;   // in the cache's memory
} NameSearch;

// Reads files, so it is for a worker.
void naming_search(const CgroupTree *tree, NameCache *cache, NameSearch *search);

// For free(); NULL when memory runs out.
Labels *naming_labels(const CgroupTree *tree, const char *path, ContainerName name);

// The one name that a workload goes by wherever it is shown: namespace/pod/container, or else its
// container, job, unit or path. It lies in `text`, which must be empty. NULL when memory runs out.
const char *naming_short_name(const Labels *labels, Buffer *text);
