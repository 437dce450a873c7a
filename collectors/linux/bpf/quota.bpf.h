// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// How long a CPU quota, its cgroup's own or an ancestor's, has held a task's run queue.
#pragma once

#include "collectors/linux/bpf/kernel.bpf.h"

enum { MAX_RT_PRIO = 100, SCX_TASK_QUEUED = 0x1 };

// For a runnable task. A quota holds only the fair class, though every task points to a queue of
// that class. `prio` also tells a deadline task, and one that has inherited a real-time priority.
static __always_inline bool obeys_quotas(const struct task_struct *task) {
    if (task->prio < MAX_RT_PRIO)
        return false;
    return !(bpf_core_field_exists(task->scx) && task->scx.flags & SCX_TASK_QUEUED);
}

// NULL on a kernel without quotas.
static __always_inline const struct cfs_rq *queue_of(const struct task_struct *task) {
    return bpf_core_field_exists(struct cfs_rq, throttle_count) ? task->se.cfs_rq : NULL;
}

// Before Linux 6.5 throttling is timed by the clock of load tracking, which runs slow on a busy CPU
// below its top frequency, and before 5.19 by the tasks' clock. These three read whichever it is.
static __always_inline __u64 last_throttled_at_ns(const struct cfs_rq *queue) {
    if (bpf_core_field_exists(queue->throttled_clock_pelt))
        return queue->throttled_clock_pelt;
    return ((const struct cfs_rq___old *)queue)->throttled_clock_task;
}

static __always_inline __u64 since_last_throttling_ns(const struct cfs_rq *queue) {
    if (bpf_core_field_exists(queue->throttled_clock_pelt))
        return queue->rq->clock_pelt - queue->rq->lost_idle_time - last_throttled_at_ns(queue);
    return queue->rq->clock_task - last_throttled_at_ns(queue);
}

static __always_inline __u64 finished_throttlings_ns(const struct cfs_rq *queue) {
    if (bpf_core_field_exists(queue->throttled_clock_pelt))
        return queue->throttled_clock_pelt_time;
    return ((const struct cfs_rq___old *)queue)->throttled_clock_task_time;
}

// Runs only while the queue is throttled.
static __always_inline __u64 throttled_clock_ns(const struct cfs_rq *queue) {
    if (!bpf_core_field_exists(queue->throttled_clock_self))
        return finished_throttlings_ns(queue) +
               (queue->throttle_count ? since_last_throttling_ns(queue) : 0);
    __u64 since_ns = queue->throttled_clock_self;
    return queue->throttled_clock_self_time + (since_ns ? queue->rq->clock - since_ns : 0);
}
