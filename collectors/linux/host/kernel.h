// Kernel faults that no trial can find.
#pragma once

#include <stdbool.h>

#include "collectors/linux/host/paths.h"

// Since 6.2, a cgroup event that is multiplexed while its cgroup has a CPU to itself gets a wrong
// time_running. Showing that would take a cgroup of our own, so this goes by the version.
bool kernel_mistimes_cgroup_events(const HostPaths *paths);

// On x86-64 since 6.11, a function with a return probe returns through a system call. Until 6.14
// and its backports, the program's seccomp filter could refuse that call, which kills the program.
bool kernel_filters_return_probes(const HostPaths *paths);
