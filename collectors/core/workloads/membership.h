// Which cgroup a task is in. /proc gives its path from the root of our cgroup namespace, which in
// a container is not the root of the hierarchy that we see.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "collectors/linux/host/mounts.h"

// The path as /proc has it; pid 0 is this process.
int membership_read(const HostPaths *paths, bool is_v1, pid_t pid, char path[PATH_MAX]);

// Finds this process in the hierarchy, and gives its cgroup's path there.
int membership_locate_self(const Hierarchy *hierarchy, char path[PATH_MAX]);

// Sets the hierarchy's `namespace_root`; it stays empty where that is out of sight.
void membership_find_namespace_root(const HostPaths *paths, Hierarchy *hierarchy);

// 0 if unknown.
uint64_t membership_cgroup_id(const HostPaths *paths, const Hierarchy *hierarchy, pid_t pid);
