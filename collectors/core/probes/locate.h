// Finds the files that a probe's path stands for: the host's, or one in the root of each of a
// target's processes. It opens them, so that later steps can't be led to another. For a worker.
#pragma once

#include "collectors/linux/events/probe_point.h"
#include "collectors/linux/host/process_scan.h"

enum { MAX_FILES = 16 };

// A process target, as a search has found it. All zeros for a probe that has none.
typedef struct {
    const char *name;
    ProcessList processes; // with their descendants
    int problem;
} ProbedTarget;

typedef struct {
    const char *procfs;
    ProbedTarget target;
    Arena arena;
    int fds[MAX_FILES]; // of different files; one that is taken becomes -1
    size_t count;
} Located;

// A target without processes has no files. Call located_free either way.
int locate_files(const HostPaths *paths, const ProbePoint *point, ProbedTarget target,
                 Located *located, Error *error);
void located_free(Located *located);

// Whether a probe in one of them is also hit through the other.
bool files_are_same(int a_fd, int b_fd);

// A process that may be running the file; 0 if there is none, and negative if it can't look. It
// looks among the target's processes, or without a target among all, and at `likely` first.
pid_t locate_user(Located *located, int fd, pid_t likely);
