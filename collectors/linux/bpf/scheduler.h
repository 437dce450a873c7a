// Loads scheduler.bpf.c, whose rows are SchedulerRows.
//
// The counters' program can do the work at a switch too, on these maps, which saves entering two.
// This one's own program is detached for as long as some other has relieved it.
#pragma once

#include "collectors/linux/bpf/cgroup_map.h"

typedef struct BpfScheduler {
    CgroupMap map;
    uint64_t id;
    uint64_t cell_limits_ns[WAIT_CELLS - 1]; // the caller sets them; they rise
    struct bpf_link *switch_link;
    size_t reliefs;
} BpfScheduler;

// On any thread. `cpu_count` is one more than the highest CPU. Call bpf_scheduler_close either way.
int bpf_scheduler_load(BpfScheduler *scheduler, CgroupSet *set, size_t cpu_count, Error *error);
void bpf_scheduler_close(BpfScheduler *scheduler);

// Once it has its CPUs, and again for each config. It begins with the tasks that sleep or wait
// already. Only one may have been started.
int bpf_scheduler_start(BpfScheduler *scheduler, bool counts_blocked);

// Has the next drain charge the sleeps and waits that are still going on. Fails if switches are not
// being followed.
int bpf_scheduler_plan_sweep(BpfScheduler *scheduler);

// For another object with waits.bpf.h. bpf_scheduler_share is for one that is opened, and takes
// NULL if it doesn't need the maps.
void bpf_scheduler_configure(const BpfScheduler *scheduler, ProgramSettings *settings);
int bpf_scheduler_share(const BpfScheduler *scheduler, const BpfObject *object);

// For the loop, while such an object is attached. False unless the one with this id has been
// started.
bool bpf_scheduler_relieve(uint64_t id);
void bpf_scheduler_end_relief(uint64_t id);
