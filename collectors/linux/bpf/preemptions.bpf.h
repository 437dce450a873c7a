// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Counts a preemption for the cgroups of the loser, and against those of the winner, who is the
// charge's `payer`.
#pragma once

#include "collectors/linux/bpf/charge.bpf.h"
#include "collectors/linux/bpf/quota.bpf.h"

static __always_inline bool share_level(const Charge *both, __u32 level) {
    return level < both->payer.count && level < both->loser.count &&
           both->payer.ids[level] == both->loser.ids[level];
}

__noinline int add_preemption(__u64 cgroup_id, __u64 kind) {
    RowWriter *writer = row_writer();
    if (!writer || kind > CAUSED_BY_IT)
        return 0;
    SchedulerRow *row = row_open(writer, cgroup_id);
    row->preemptions[kind]++;
    row_close(writer);
    return 0;
}

__noinline int charge_loser(bool by_system) {
    const Charge *both = on_this_cpu(&charges);
    for (__u32 level = 0; both && level < MAX_CGROUP_LEVELS && level < both->loser.count; level++) {
        __u64 id = both->loser.ids[level];
        if (id && by_system)
            add_preemption(id, BY_SYSTEM);
        else if (id)
            add_preemption(id, share_level(both, level) ? BY_SELF : BY_WORKLOAD);
    }
    return 0;
}

__noinline int blame_winner(void) {
    const Charge *both = on_this_cpu(&charges);
    for (__u32 level = 0; both && level < MAX_CGROUP_LEVELS && level < both->payer.count; level++)
        if (both->payer.ids[level] && !share_level(both, level))
            add_preemption(both->payer.ids[level], CAUSED_BY_IT);
    return 0;
}

// A task that its quota stops has lost the CPU to nobody.
static __always_inline void count_preemption(const struct task_struct *loser,
                                             const struct task_struct *winner) {
    const struct cfs_rq *queue = queue_of(loser);
    if (queue && queue->throttle_count && obeys_quotas(loser))
        return;
    charge_loser(winner->flags & PF_KTHREAD);
    if (!((loser->flags | winner->flags) & PF_KTHREAD))
        blame_winner();
}
