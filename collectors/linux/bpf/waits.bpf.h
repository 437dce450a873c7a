// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Follows each task from sleep through its wait for a CPU until it runs, and charges its cgroups:
// how long it slept and why, how long it waited and for whom, and who took the CPU from whom.
// Tasks are followed on all CPUs, since they migrate, but charged only on those that are counted.
#pragma once

#include "collectors/linux/bpf/charge.bpf.h"
#include "collectors/linux/bpf/reasons.bpf.h"

typedef struct {
    __u64 asleep_since_ns; // or since it was last swept; 0 unless it sleeps
    __u64 slept_ns;        // not charged yet
    __u64 slept_in;        // if it is moved out of this cgroup, the new one doesn't pay for that
    __u64 wanted_lock;
    __u8 reason;
    __u8 resumable_reason;

    // A wait is charged when it ends, and also when the task migrates or is swept.
    bool has_migrated;
    bool obeys_quotas; // as the wait began, since a rise in priority may be what ends it
    __u32 cpu;
    __u64 waiting_since_ns; // on that CPU; 0 unless it waits
    __u64 waited_before_ns;
    __u64 throttled_clock_ns; // of its first queue
    HeldTimes held;
} TaskState;
_Static_assert(sizeof(TaskState) <= MAX_TASK_STATE_BYTES, "a sweep copies them out");

// By the task's address, which unlike its pid lasts until it is freed.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u64);
    __type(value, TaskState);
} wait_tasks SEC(".maps");

static __always_inline TaskState *state_at(__u64 task) {
    return bpf_map_lookup_elem(&wait_tasks, &task);
}

static __always_inline TaskState *track(__u64 task) {
    TaskState *state = state_at(task);
    if (state)
        return state;
    if (bpf_map_update_elem(&wait_tasks, &task, &(TaskState){0}, BPF_ANY))
        INCREMENT(wait_globals.untracked_tasks);
    return state_at(task);
}

// A queue that the task came to later has no first reading, so there the last throttling counts.
static __always_inline __u64 throttled_part_ns(const TaskState *state, Throttling now,
                                               __u64 total_ns) {
    if (!state->obeys_quotas)
        return 0;
    __u64 part_ns = now.clock_ns - state->throttled_clock_ns;
    if (state->has_migrated)
        part_ns = now.since_last_ns < total_ns ? now.since_last_ns : 0;
    return (__s64)part_ns < 0 ? 0 : part_ns < total_ns ? part_ns : total_ns;
}

static __always_inline void end_sleep(TaskState *state, __u64 now_ns) {
    __u64 since_ns = state->asleep_since_ns;
    state->asleep_since_ns = 0;
    if (since_ns && now_ns > since_ns)
        state->slept_ns += now_ns - since_ns;
}

// Charges the task's sleep, and its wait up to now. `payer` must be its lineage.
static __always_inline void settle_task(WaitCharge *charge, TaskState *state,
                                        const struct task_struct *task, __u64 now_ns,
                                        bool has_ended) {
    __u64 since_ns = state->waiting_since_ns;
    __u64 total_ns = since_ns && now_ns > since_ns ? now_ns - since_ns : 0;
    charge->throttled_ns = throttled_part_ns(state, throttling_of(task), total_ns);
    charge->waited_ns = total_ns - charge->throttled_ns;
    charge->slept_ns = state->slept_in == charge->payer.leaf ? state->slept_ns : 0;
    charge->reason = state->reason;
    share_out(charge, false, state->cpu, &state->held, since_ns, now_ns);
    state->slept_ns = 0;
    state->waited_before_ns += charge->waited_ns;
    charge->cell = has_ended && since_ns ? cell_for(state->waited_before_ns) : NO_CELL;
    charge_payers(charge);
    charge->is_to_blame = false;
    state->waiting_since_ns = 0;
}

static __always_inline void wait_on(TaskState *state, __u32 cpu, __u64 now_ns) {
    const Holders *holding = holders_of(cpu);
    state->cpu = cpu;
    state->waiting_since_ns = now_ns;
    if (holding)
        note_held_times(holding, now_ns, &state->held);
}

static __always_inline __u32 cpu_of(const struct task_struct *task) {
    if (bpf_core_field_exists(task->thread_info.cpu))
        return task->thread_info.cpu;
    return ((const struct task_struct___old *)task)->cpu;
}

static __always_inline void start_wait(TaskState *state, const struct task_struct *task,
                                       __u64 now_ns) {
    state->has_migrated = false;
    state->obeys_quotas = obeys_quotas(task);
    state->waited_before_ns = 0;
    state->throttled_clock_ns = throttling_of(task).clock_ns;
    wait_on(state, cpu_of(task), now_ns);
}

static __always_inline void start_sleep(TaskState *state, const struct task_struct *task,
                                        __u64 cgroup_id, __u64 now_ns) {
    __u32 reason = reason_of(task, state->wanted_lock);
    if (reason == BLOCKED_AS_BEFORE)
        reason = state->resumable_reason;
    if (reason == BLOCKED_FUTEX || reason == BLOCKED_POLL || reason == BLOCKED_SLEEP)
        state->resumable_reason = (__u8)reason;
    state->reason = (__u8)reason;
    // Should the end of a contention go unreported, the task's idle time must not pass for it.
    if (state_of(task) & TASK_INTERRUPTIBLE)
        state->wanted_lock = 0;
    state->slept_in = cgroup_id;
    state->asleep_since_ns = now_ns;
}

static __always_inline __u64 holder_for(const struct task_struct *task, const Lineage *lineage) {
    return !task->pid || task->flags & PF_KTHREAD ? HOLDER_SYSTEM : lineage->innermost;
}

static __always_inline void leave_cpu(WaitCharge *charge, const struct task_struct *task,
                                      TaskInCgroup place, bool is_runnable, __u64 held_since_ns,
                                      __u64 now_ns) {
    TaskState *state = track((__u64)task);
    if (!state)
        return;
    // One that was woken while it still ran has not waited. One whose arrival went unreported has
    // waited or slept, at least until the switch before that.
    if (state->waiting_since_ns >= held_since_ns)
        state->waiting_since_ns = 0;
    end_sleep(state, held_since_ns);
    if (state->waiting_since_ns || state->slept_ns) {
        lineage_follow(&charge->payer, place);
        settle_task(charge, state, task, held_since_ns, true);
    }
    if (is_runnable)
        start_wait(state, task, now_ns);
    else if (wait_globals.counts_blocked && row_writer(WAIT_ROWS) && state_of(task) != TASK_DEAD)
        start_sleep(state, task, place.cgroup_id, now_ns);
}

// A task that its quota stops has lost the CPU to nobody.
static __always_inline bool is_held_back(const struct task_struct *task) {
    const struct cfs_rq *queue = queue_of(task, false);
    return queue && queue->throttle_count && obeys_quotas(task);
}

// The work at one switch may be offered by several programs, as when one replaces another. The
// first does it.
static __always_inline bool is_new_switch(Holders *cpu, const struct task_struct *prev) {
    __u64 stamp = (__u64)(prev->nvcsw + prev->nivcsw) << 32 | (__u32)prev->pid;
    bool is_new = cpu->last_switch != stamp;
    cpu->last_switch = stamp;
    return is_new;
}

static __always_inline void follow_switch(const struct task_struct *prev, TaskInCgroup from,
                                          const struct task_struct *next, TaskInCgroup to,
                                          bool preempt, __u64 now_ns) {
    WaitCharge *charge = on_this_cpu(&wait_charges);
    Holders *cpu = holders_of(bpf_get_smp_processor_id());
    if (!charge || !cpu || !is_new_switch(cpu, prev))
        return;
    bool is_runnable = from.pid && (preempt || state_of(prev) == TASK_RUNNING);
    bool is_preemption = is_runnable && !is_held_back(prev);
    if (is_runnable && !is_preemption)
        cpu->clock_offset_ns = queue_clock_ns(prev) - now_ns;
    if (from.pid) {
        // It is not the holder that we knew if it was moved, or its arrival went unreported.
        lineage_follow(&charge->loser, from);
        change_holder(cpu, holder_for(prev, &charge->loser), cpu->switched_ns);
        leave_cpu(charge, prev, from, is_runnable, cpu->switched_ns, now_ns);
    }
    if (to.pid) {
        lineage_follow(&charge->payer, to);
        if (is_preemption)
            charge_losers(charge, next->flags & PF_KTHREAD);
        TaskState *state = track((__u64)next);
        if (state) {
            charge->is_to_blame = is_preemption && !((prev->flags | next->flags) & PF_KTHREAD);
            end_sleep(state, now_ns);
            settle_task(charge, state, next, now_ns, true);
        }
    }
    change_holder(cpu, holder_for(next, &charge->payer), now_ns);
    cpu->switched_ns = now_ns;
}
