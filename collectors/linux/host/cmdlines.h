// Matches the processes' command lines against the `cmdline` of all targets. Each is read once,
// however many targets there are, and is matched again only when it has changed.
// It serves one thread at a time.
#pragma once

#include "collectors/linux/host/processes.h"
#include "config/config.h"

typedef struct {
    TargetList targets;
    bool is_fresh; // its owner clears this for each new look at the host

    Arena arena;
    VECTOR(struct Cmdline) seen; // one for each process of the last reading
} Cmdlines;

// `all` is sorted by pid.
int cmdlines_read(Cmdlines *cmdlines, const char *procfs, ProcessList all);

// For one of its targets and a process of the last reading, as regex_match() answers.
int cmdlines_match(const Cmdlines *cmdlines, const ProcessTarget *target, size_t process_index);

void cmdlines_free(Cmdlines *cmdlines);
