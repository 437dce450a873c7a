// Finds the kernel's file systems in the mount table.
#pragma once

#include <limits.h>

#include "base/error.h"
#include "collectors/linux/host/paths.h"

#include <stdbool.h>

// The cgroup hierarchy to measure.
typedef struct {
    char root[PATH_MAX];
    bool is_v1;
    int id;                  // as in /proc/self/cgroup; 0 for v2
    bool carries_perf_event; // false for v2 while v1 holds that controller
    bool is_partial;         // its root is some container's cgroup, not the host's
    dev_t device;
    ino_t root_id;
    bool knows_prefix;
    char prefix[PATH_MAX];         // of its root, in the paths that the kernel announces
    char namespace_root[PATH_MAX]; // see membership_find_namespace_root
} Hierarchy;

// Refuses a v1 mount without perf_event, whose inode numbers are not those of perf's cgroups.
int mounts_find_hierarchy(const HostPaths *paths, Hierarchy *hierarchy, Error *error);

// Whether the directory is some cgroup below the true root.
bool mounts_is_partial(const char *root, bool is_v1);

// Turns a path from the true root into one from the hierarchy's; NULL if it lies outside.
const char *hierarchy_relative_path(const Hierarchy *hierarchy, const char *kernel_path);

// -EACCES if it is there but closed to us.
int mounts_find_tracefs(const HostPaths *paths, char tracefs[PATH_MAX], Error *error);
