// Finds the processes of each target and opens counters on their threads. It reads /proc, where
// a process that is stuck can keep a reader waiting, so it is for a worker.
#pragma once

#include "collectors/core/counting/target.h"
#include "collectors/linux/host/process_scan.h"
#include "collectors/process/detach_events.h"

typedef struct {
    // What the collector knows.
    const ProcessTarget *config;
    ProcessList counted;   // whatever these have started since has inherited their counters
    const bool *has_group; // for each of the collector's groups
    PidList detached;      // those of the counted that have lost their counters, or have ended
    bool is_thorough;      // it may list all processes just to check on the target's children

    // What the search found.
    int problem;   // -ESRCH if nothing matches; what is left of the target may still be opened anew
    bool replaces; // it has opened all groups anew, or has tried to
    DetachEvents detach_events;
    OpenGroups opened;
    // If there are any, the opened groups replace all others. Adding to them instead could count
    // twice, since nothing shows who has inherited the counters.
    ProcessList newly_counted;
} Search;

// The results are in the scan's arena.
void search_target(Search *search, ProcessScan *scan, Cmdlines *cmdlines, const Counters *counters,
                   PmuOwner *pmu);
