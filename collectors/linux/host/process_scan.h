// Finds the processes that a target stands for.
#pragma once

#include "collectors/linux/host/processes.h"
#include "config/config.h"

// Matches the processes' command lines against the `cmdline` of all targets. Each is read once,
// however many targets there are, and is matched again only when it has changed. It serves one
// thread at a time.
typedef struct {
    TargetList targets;
    bool is_fresh; // its owner clears this for each new look at the host

    Arena arena;
    VECTOR(struct Cmdline) seen; // one for each process of the last reading
} Cmdlines;

void cmdlines_free(Cmdlines *cmdlines);

// One look at the host, shared by all targets. It lists every process only if it has to.
typedef struct {
    const char *procfs;
    Arena arena;
    ProcessList all;
    int error;        // if not 0, what it found is incomplete
    int target_error; // likewise, for the last match alone
} ProcessScan;

bool is_same_target(const ProcessTarget *a, const ProcessTarget *b);

// Walks /proc, unless it has done so.
ProcessList process_scan_all(ProcessScan *scan);

// The target is one of those in `cmdlines`, which are read unless they are fresh.
ProcessList process_scan_match(ProcessScan *scan, const ProcessTarget *target, Cmdlines *cmdlines);

// Why the last match may be incomplete, or 0.
int process_scan_error(const ProcessScan *scan);

// Puts such an error into words, or -ETIMEDOUT for a search that hangs. Passes 0.
int process_scan_check(const char *target, int problem, Error *error);

// Sets `is_set_id` for those that look as if their program came with other ids or capabilities. One
// that has changed its user by itself looks the same.
void process_scan_note_set_id(const ProcessScan *scan, ProcessList processes);

ProcessList process_list_copy(Arena *arena, ProcessList list);

// NULL if it isn't there.
const ProcessFacts *process_find(ProcessList list, pid_t pid);

// Whether the process is one of `known`, or descends from one.
bool process_scan_descends_from(const ProcessScan *scan, ProcessFacts process, ProcessList known);

// The processes and all their descendants.
ProcessList process_scan_families(ProcessScan *scan, ProcessList heads);
void process_scan_free(ProcessScan *scan);
