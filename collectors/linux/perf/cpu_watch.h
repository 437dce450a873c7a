// Follows CPUs as they go offline and come back. One that the config excludes passes for offline,
// which is how all collectors stay off it.
#pragma once

#include <stdbool.h>

#include "base/cpuset.h"
#include "base/error.h"
#include "collectors/linux/host/paths.h"

typedef struct {
    // Tells one stay online from the next, since events don't survive the gap. 0 while offline.
    uint64_t generation;

    // An event that dies with the others, which shows a gap too short for the online mask to show.
    int sentinel_fd;
    uint64_t sentinel_lag_ns;
} CpuSlot;

typedef struct {
    const HostPaths *paths;
    CpuSet host_online; // with the excluded ones
    CpuSet excluded;    // may be changed before cpu_watch_update
    CpuSet online;
    CpuSlot *slots; // by CPU number, up to the highest possible one
    int slot_count;
    int seen_count;   // one more than the highest CPU that has been online
    uint64_t version; // rises with every change
} CpuWatch;

int cpu_watch_open(CpuWatch *cpus, const HostPaths *paths, const CpuSet *excluded, Error *error);

// Reads the online mask and, if `thoroughly`, each sentinel.
void cpu_watch_update(CpuWatch *cpus, bool thoroughly);
void cpu_watch_close(CpuWatch *cpus);

// The kernel's announcements of CPUs that come and go: a descriptor that becomes readable, or -1.
int uevents_open(void);

// Empties the queue; true if anything in it concerned a CPU, or was lost.
bool uevents_mention_cpu(int fd);
