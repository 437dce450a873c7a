// Tells at once when the kernel takes a process's counters away, which it does when the process
// executes a set-id program, and also when it ends.
//
// Counters that children inherit can't be polled. So the process gets one more event, which counts
// nothing and is not inherited. It hangs up when the kernel detaches all of them.
#pragma once

#include "collectors/core/counting/owner.h"

enum { MAX_DETACH_EVENTS = 8 }; // for each target

typedef struct {
    struct DetachEvent {
        pid_t pid;
        PerfGroup *perf;
        void *page;
    } items[MAX_DETACH_EVENTS];
    size_t count;
} DetachEvents;

// Does nothing if there is no room for it. A worker may call this.
void detach_events_add(DetachEvents *events, PmuOwner *pmu, pid_t pid);

// Makes the epoll descriptor readable once for each event that fires.
void detach_events_watch(const DetachEvents *events, int epoll_fd);

bool detach_event_has_fired(const struct DetachEvent *event);
void detach_events_close(DetachEvents *events, PmuOwner *pmu);
