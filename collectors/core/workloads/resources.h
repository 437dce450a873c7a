// What a workload's cgroups say of its memory and of its limits on I/O, on cgroup v2 and v1.
//
// On v1 each controller has a tree of its own. The workload may have a cgroup of another name
// there, or share one with others. Reading memory.stat can take long, so all this is for a worker.
#pragma once

#include "collectors/core/workloads/cgroup_tree.h"

enum { MAX_MEMORY_LIMITS = 4, MAX_IO_LIMITS = 8 };

// The workload's own limit, or that of a cgroup above it.
typedef struct {
    double bytes;
    double hits; // so far
    bool is_full;
    uint32_t levels_up;
} MemoryLimit;

typedef struct {
    uint64_t disk; // as in a StallKey
    bool is_for_writes;
    bool is_in_bytes; // else in requests
    double rate;
    double used; // so far
} IoLimit;

// Counts are totals so far.
typedef struct {
    bool has_memory; // else its memory cgroup can't be read
    bool is_shared;  // that cgroup has other workloads too
    char *memory_directory;
    double memory_bytes;
    double refaults; // pages that it had, lost and needed again
    double swap_ins; // a part of those
    double major_faults;
    size_t memory_limit_count;
    MemoryLimit memory_limits[MAX_MEMORY_LIMITS]; // the innermost first

    size_t io_limit_count;
    IoLimit io_limits[MAX_IO_LIMITS]; // of the innermost cgroup that has any
} Resources;

// `path` is the workload's. The caller frees `memory_directory`.
Resources resources_read(const CgroupTree *tree, const char *path);

// Only `memory_directory`, `is_shared` and `memory_bytes`, which are cheap to read.
Resources resources_read_size(const CgroupTree *tree, const char *path);

// Whether the other workload's memory counts against that limit of this one.
bool resources_share_limit(const Resources *own, const MemoryLimit *limit, const Resources *other);

typedef struct {
    double bytes;
    double shortages; // so far: how often the kernel began to reclaim for lack of free memory
} NodeMemory;

NodeMemory resources_read_node(const HostPaths *paths);
