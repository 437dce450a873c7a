// The host's CPUs, from sysfs.
#pragma once

#include "base/cpuset.h"
#include "host/paths.h"

// `which` is "online" or "possible".
int cpus_read(const HostPaths *paths, const char *which, CpuSet *cpus);
