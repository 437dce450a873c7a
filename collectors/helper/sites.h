// Finds the places of a probe in an ELF file, and refuses those that would harm the program.
//
// The file is a workload's, so nothing in it is trusted. It is read and never mapped, since a
// mapping faults when the file is cut short, and what it can make us read has a limit. For a
// worker.
#pragma once

#include "base/nearest.h"
#include "collectors/linux/events/probe_point.h"

enum { MAX_SITES = 32 };

// Both are offsets in the file.
typedef struct {
    uint64_t offset;
    uint32_t semaphore; // which the kernel raises in each process while the probe is set, or 0
} Site;

typedef struct {
    Site items[MAX_SITES];
    size_t count;
    Nearest nearest; // what the file has instead, if it lacks the name
} Sites;

// -ENOENT if the file lacks the name, and -EINVAL if it is unfit.
int binary_find_sites(int fd, const ProbePoint *point, Sites *sites, Error *error);
