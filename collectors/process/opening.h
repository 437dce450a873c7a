// Opens counters on the threads of a target's processes, where they lack them. That reads /proc and
// can take long, so it is for a worker.
#pragma once

#include "collectors/core/counting/target.h"
#include "collectors/linux/host/process_scan.h"

// A detach event tells at once when the kernel takes a process's counters away, which it does when
// the process executes a set-id program, and also when it ends.
//
// Counters that children inherit can't be polled. So the process gets one more event, which counts
// nothing and is not inherited. It hangs up when the kernel detaches all of them.
enum { MAX_DETACH_EVENTS = 8 }; // for each target

typedef struct {
    struct DetachEvent {
        pid_t pid;
        PerfGroup *perf;
        void *page;
    } items[MAX_DETACH_EVENTS];
    size_t count;
} DetachEvents;

// Makes the epoll descriptor readable once for each event that fires.
void detach_events_watch(const DetachEvents *events, int epoll_fd);

bool detach_event_has_fired(const struct DetachEvent *event);
void detach_events_close(DetachEvents *events, PmuOwner *pmu);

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
