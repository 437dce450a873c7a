// The host's CPUs, from sysfs and /proc.
#pragma once

#include "base/cpuset.h"
#include "collectors/linux/host/paths.h"

// `which` is "online" or "possible".
int cpus_read(const HostPaths *paths, const char *which, CpuSet *cpus);

typedef struct {
    long socket;
    long die;
} CpuPlace;

// Fails for a CPU that is offline.
int cpus_locate(const HostPaths *paths, int cpu, CpuPlace *place);

// Of all CPUs together, since the boot.
typedef struct {
    double busy_seconds;
    double stolen_seconds; // in which a CPU had work, and the hypervisor ran something else
} CpuTimes;

// Both are NAN if they can't be read.
CpuTimes cpus_read_times(const HostPaths *paths);
