// Loads side_records.bpf.c, and has the map of plans that it shares with the sweeps.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "collectors/linux/bpf/object.h"
#include "collectors/linux/bpf/runtimes_shared.h"

typedef struct SideRecorder SideRecorder;

// For a worker. Closing takes NULL.
int side_recorder_open(SideRecorder **recorder, size_t cpu_slots, Error *error);
void side_recorder_close(SideRecorder *self);

// Has the records of that CPU go to a bpf-output event.
int side_recorder_route(const SideRecorder *self, int cpu, int event_fd);

// Has the program run at each sample of the event, for as long as that is open.
int side_recorder_hook(const SideRecorder *self, int event_fd);

// NULL takes the plan away. -E2BIG past MAX_PLANS.
int side_recorder_plan(const SideRecorder *self, uint32_t pid, const RuntimePlan *plan);

// For each object that includes runtimes.bpf.h: before it is loaded, and when it is closed.
int plans_share(const BpfObject *object, bool *is_sharing);
void plans_unshare(bool *is_sharing);
