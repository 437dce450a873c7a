// Loads scheduler.bpf.c, whose rows are SchedulerRows.
#pragma once

#include "collectors/linux/bpf/cgroup_map.h"

// On any thread. The limits rise, and `cpu_count` is one more than the highest CPU. Call
// cgroup_map_close either way.
int bpf_scheduler_load(CgroupMap *map, CgroupSet *set, size_t cpu_count,
                       const uint64_t cell_limits_ns[WAIT_CELLS - 1], Error *error);

// Starts or stops the timing of sleeps. It starts with the tasks that sleep already.
int bpf_scheduler_count_blocked(CgroupMap *map, bool counts_blocked);

// Before a drain: charges the sleeps that are still going on.
int bpf_scheduler_sweep(CgroupMap *map);
