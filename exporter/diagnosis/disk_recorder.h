// Turns what the scheduler collector's program has counted for each cgroup and disk into each
// workload's use of the disks, its heaviest neighbour there, and its OOM kills.
#pragma once

#include "collectors/linux/bpf/stalls.h"
#include "exporter/diagnosis/recorder.h"

// Empties the counter, which has counted for so many seconds. Returns how many rows it had.
size_t disk_recorder_take(Recorder *recorder, StallCounter *counter, double seconds);
