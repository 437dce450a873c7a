// Opens counters on the threads of a target's processes, where they lack them. That reads /proc and
// can take long, so it is for a worker.
#pragma once

#include "collectors/core/counting/target.h"
#include "collectors/linux/host/process_scan.h"
#include "collectors/process/detach_events.h"

typedef struct {
    // What the collector knows.
    ProcessList matches;
    ProcessList counted;   // whatever these have started since has inherited their counters
    const bool *has_group; // for each of the collector's groups
    PidList detached;      // those of the counted that have lost their counters, or have ended

    // The results.
    int problem;   // at first that of the search; -ESRCH if nothing matches, though the rest may be
                   // opened anew
    bool replaces; // it has opened all groups anew, or has tried to
    DetachEvents detach_events;
    OpenGroups opened;
    // If there are any, the opened groups replace all others. Adding to them instead could count
    // twice, since nothing shows who has inherited the counters.
    ProcessList newly_counted;
} Opening;

// The scan has what the search for the matches saw. The results are in its arena.
void opening_run(Opening *opening, ProcessScan *scan, const Counters *counters, PmuOwner *pmu);
