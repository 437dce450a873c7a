// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Takes the side record of a thread whose process has a plan, or that is below a return probe. The
// same code serves the samples of running threads (side_records.bpf.c) and those of sleeping ones
// (sweep.bpf.c).
#pragma once

#include "collectors/linux/bpf/node.bpf.h"
#include "collectors/linux/bpf/python.bpf.h"
#include "collectors/linux/bpf/return_probes.bpf.h"

// By pid. All programs share one.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_PLANS);
    __type(key, __u32);
    __type(value, RuntimePlan);
} runtime_plans SEC(".maps");

// `plan` may be NULL. The caller has set the thread's registers.
static __always_inline void take_side_record(UserThread *thread, struct task_struct *task,
                                             const RuntimePlan *plan) {
    thread->record.serial = plan ? plan->serial : 0;
    thread->record.stack_pointer = thread->sp;
    thread->record.count = 0;
    if (!plan) {
        take_pending_returns(&thread->record, task);
        return;
    }
    thread->plan = *plan;
    thread->thread_pointer = thread_pointer_of(task);
    thread->safe_start = thread->safe_end = 0;
    if (thread->plan.runtime == RUNTIME_PYTHON)
        take_python_stack(thread, task);
    else if (thread->plan.runtime == RUNTIME_NODE)
        take_node_stack(thread, task);
}
