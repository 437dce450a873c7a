// Fills the workloads' stall logs: through disk_recorder.h, and for the few that lose time to the
// disk or to memory, with what a worker reads in their cgroups.
#pragma once

#include "base/job.h"
#include "exporter/diagnosis/recorder.h"

typedef struct {
    Recorder *recorder;
    double drained;
    bool is_for_command; // which can't wait to learn whether it needs the sizes of all
    bool has_overflowed;
    Dict watched; // by the track's id
    Chore chore;
    Watch second_look;
} StallRecorder;

void stall_recorder_open(StallRecorder *self, Recorder *recorder);
void stall_recorder_close(StallRecorder *self);

// After recorder_take. What the cgroups say comes a moment later.
void stall_recorder_take(StallRecorder *self);

// The same, for a command: it turns the loop until that has come, or is late.
void stall_recorder_take_now(StallRecorder *self);
