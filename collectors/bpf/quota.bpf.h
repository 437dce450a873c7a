// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// How long a CPU quota, its cgroup's own or an ancestor's, has held a task's run queue.
#pragma once

#include "collectors/bpf/kernel.bpf.h"

// NULL on a kernel without quotas.
static __always_inline const struct cfs_rq *queue_of(const struct task_struct *task) {
    return bpf_core_field_exists(struct cfs_rq, throttle_count) ? task->se.cfs_rq : NULL;
}

// By the clock of load tracking, which runs slow on a busy CPU below its top frequency.
static __always_inline __u64 since_last_throttling_ns(const struct cfs_rq *queue) {
    return queue->rq->clock_pelt - queue->rq->lost_idle_time - queue->throttled_clock_pelt;
}

// Runs only while the queue is throttled. The exact clock came with Linux 6.5.
static __always_inline __u64 throttled_clock_ns(const struct cfs_rq *queue) {
    if (!bpf_core_field_exists(queue->throttled_clock_self))
        return queue->throttled_clock_pelt_time +
               (queue->throttle_count ? since_last_throttling_ns(queue) : 0);
    __u64 since_ns = queue->throttled_clock_self;
    return queue->throttled_clock_self_time + (since_ns ? queue->rq->clock - since_ns : 0);
}
