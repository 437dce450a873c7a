// Cgroups as the file system shows them, and which of them a task is in.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/file.h"
#include "collectors/linux/host/mounts.h"

typedef struct {
    const char *path; // from the hierarchy's root, which is "/"
    uint64_t id;      // the inode number, which is how the kernel names a cgroup
    pid_t via;        // a process in it, if it can be reached only through that one's mounts
} FoundCgroup;

int cgroup_directory_of(const Hierarchy *hierarchy, FoundCgroup cgroup, char directory[PATH_MAX]);

// Whether its files can be opened by path. Cgroups can be nested deeper than that. A path in a perf
// record is cut 9 bytes short of PATH_MAX, so one that was cut never passes.
bool cgroup_is_in_reach(const Hierarchy *hierarchy, const char *path);

// A descriptor for the cgroup; -ESTALE if it is gone, or another one has taken its path.
int cgroup_open_directory(const Hierarchy *hierarchy, FoundCgroup cgroup);

typedef VECTOR(FoundCgroup) FoundCgroups;

// Appends the cgroups right below `parent`, so a walk is a loop over a list that grows. One that
// has just been removed has none. -EACCES if we may not list it.
int cgroup_list(Arena *arena, const Hierarchy *hierarchy, const char *parent, FoundCgroups *found);

// A task's cgroup as /proc has it: from the root of our cgroup namespace, which in a container is
// not the root of the hierarchy that we see. Pid 0 is this process.
int membership_read(const HostPaths *paths, bool is_v1, pid_t pid, char path[PATH_MAX]);

// Finds this process in the hierarchy, and gives its cgroup's path there.
int membership_locate_self(const Hierarchy *hierarchy, char path[PATH_MAX]);

// Sets the hierarchy's `namespace_root`; it stays empty where that is out of sight.
void membership_find_namespace_root(const HostPaths *paths, Hierarchy *hierarchy);

// 0 if unknown.
uint64_t membership_cgroup_id(const HostPaths *paths, const Hierarchy *hierarchy, pid_t pid);
