// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Follows each task from sleep through its wait for a CPU until it runs, and charges its cgroups:
// how long it slept and why, how long it waited and for whom, and who took the CPU from whom.
// Tasks are followed on all CPUs, since they migrate, but charged only on those that are counted.
#include "collectors/linux/bpf/charge.bpf.h"
#include "collectors/linux/bpf/reasons.bpf.h"

enum { LOCK_IS_SPINNING = 0x1 };

typedef struct {
    __u64 asleep_since_ns; // or since it was last swept; 0 unless it sleeps
    __u64 slept_ns;        // not charged yet
    __u64 slept_in;        // if it is moved out of this cgroup, the new one doesn't pay for that
    __u64 wanted_lock;
    __u8 reason;
    __u8 resumable_reason;

    // A wait is charged when it ends, and also when the task migrates.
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
} tasks SEC(".maps");

static __always_inline TaskState *state_at(__u64 task) {
    return bpf_map_lookup_elem(&tasks, &task);
}

static __always_inline TaskState *track(__u64 task) {
    TaskState *state = state_at(task);
    if (state)
        return state;
    if (bpf_map_update_elem(&tasks, &task, &(TaskState){0}, BPF_ANY))
        INCREMENT(globals.untracked_tasks);
    return state_at(task);
}

// A queue that the task came to later has no first reading, so there the last throttling counts.
static __always_inline __u64 throttled_part_ns(const TaskState *state,
                                               const struct task_struct *task, __u64 total_ns) {
    const struct cfs_rq *queue = queue_of(task);
    if (!queue || !state->obeys_quotas)
        return 0;
    __u64 part_ns = throttled_clock_ns(queue) - state->throttled_clock_ns;
    if (state->has_migrated) {
        __u64 last_ns = since_last_throttling_ns(queue);
        part_ns = last_throttled_at_ns(queue) && last_ns < total_ns ? last_ns : 0;
    }
    return (__s64)part_ns < 0 ? 0 : part_ns < total_ns ? part_ns : total_ns;
}

static __always_inline void end_sleep(TaskState *state, __u64 now_ns) {
    __u64 since_ns = state->asleep_since_ns;
    state->asleep_since_ns = 0;
    if (since_ns && now_ns > since_ns)
        state->slept_ns += now_ns - since_ns;
}

// Charges the task's sleep, and its wait up to now. `payer` must be its lineage.
static __always_inline void settle(WaitCharge *charge, TaskState *state,
                                   const struct task_struct *task, __u64 now_ns, bool has_ended) {
    __u64 since_ns = state->waiting_since_ns;
    __u64 total_ns = since_ns && now_ns > since_ns ? now_ns - since_ns : 0;
    charge->throttled_ns = throttled_part_ns(state, task, total_ns);
    charge->waited_ns = total_ns - charge->throttled_ns;
    charge->slept_ns = state->slept_in == charge->payer.leaf ? state->slept_ns : 0;
    charge->reason = state->reason;
    charge->shares.count = 0;
    const Holders *cpu = holders_of(state->cpu);
    // Most waits see no change of holder.
    if (charge->waited_ns && cpu && cpu->since_ns > since_ns) {
        charge->noted = state->held;
        if (find_shares(state->cpu, since_ns, now_ns) > 0)
            scale_shares();
    }
    if (charge->waited_ns && charge->shares.count == 0)
        add_share(&charge->shares, cpu ? cpu->ids[cpu->current % HOLDERS] : HOLDER_UNKNOWN,
                  charge->waited_ns);
    state->slept_ns = 0;
    state->waited_before_ns += charge->waited_ns;
    charge_payers(state->waited_before_ns, has_ended && since_ns);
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
    const struct cfs_rq *queue = queue_of(task);
    state->has_migrated = false;
    state->obeys_quotas = obeys_quotas(task);
    state->waited_before_ns = 0;
    state->throttled_clock_ns = queue ? throttled_clock_ns(queue) : 0;
    wait_on(state, cpu_of(task), now_ns);
}

static __always_inline void start_sleep(TaskState *state, const struct task_struct *task,
                                        __u64 now_ns) {
    __u32 reason = reason_of(task, state->wanted_lock);
    if (reason == BLOCKED_AS_BEFORE)
        reason = state->resumable_reason;
    if (reason == BLOCKED_FUTEX || reason == BLOCKED_POLL || reason == BLOCKED_SLEEP)
        state->resumable_reason = (__u8)reason;
    state->reason = (__u8)reason;
    // Should the end of a contention go unreported, the task's idle time must not pass for it.
    if (state_of(task) & TASK_INTERRUPTIBLE)
        state->wanted_lock = 0;
    state->slept_in = task_from(task).cgroup_id;
    state->asleep_since_ns = now_ns;
}

static __always_inline __u64 holder_for(const struct task_struct *task, const Lineage *lineage) {
    return !task->pid || task->flags & PF_KTHREAD ? HOLDER_SYSTEM : lineage->innermost;
}

static __always_inline void leave_cpu(WaitCharge *charge, const struct task_struct *task,
                                      bool is_runnable, __u64 held_since_ns, __u64 now_ns) {
    TaskState *state = track((__u64)task);
    if (!state)
        return;
    // One that was woken while it still ran has not waited. One whose arrival went unreported has
    // waited or slept, at least until the switch before that.
    if (state->waiting_since_ns >= held_since_ns)
        state->waiting_since_ns = 0;
    end_sleep(state, held_since_ns);
    if (state->waiting_since_ns || state->slept_ns) {
        lineage_follow(&charge->payer, task_from(task));
        settle(charge, state, task, held_since_ns, true);
    }
    if (is_runnable)
        start_wait(state, task, now_ns);
    else if (globals.counts_blocked && row_writer() && state_of(task) != TASK_DEAD)
        start_sleep(state, task, now_ns);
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

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, const struct task_struct *prev,
             const struct task_struct *next) {
    __u64 now_ns = bpf_ktime_get_ns();
    WaitCharge *charge = on_this_cpu(&charges);
    Holders *cpu = holders_of(bpf_get_smp_processor_id());
    if (!charge || !cpu)
        return 0;
    bool is_runnable = prev->pid && (preempt || state_of(prev) == TASK_RUNNING);
    if (prev->pid) {
        // It is not the holder that we knew if it was moved, or its arrival went unreported.
        lineage_follow(&charge->loser, task_from(prev));
        change_holder(cpu, holder_for(prev, &charge->loser), cpu->switched_ns);
        leave_cpu(charge, prev, is_runnable, cpu->switched_ns, now_ns);
    }
    if (next->pid) {
        lineage_follow(&charge->payer, task_from(next));
        TaskState *state = state_at((__u64)next);
        if (state) {
            end_sleep(state, now_ns);
            settle(charge, state, next, now_ns, true);
        }
        if (is_runnable)
            count_preemption(prev, next);
    }
    change_holder(cpu, holder_for(next, &charge->payer), now_ns);
    cpu->switched_ns = now_ns;
    return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, const struct task_struct *task) {
    __u64 now_ns = bpf_ktime_get_ns();
    TaskState *state = track((__u64)task);
    // One that was preempted on its way to sleep is waiting already.
    if (!state || state->waiting_since_ns)
        return 0;
    end_sleep(state, now_ns);
    start_wait(state, task, now_ns);
    return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_first_wakeup, const struct task_struct *task) {
    TaskState *state = track((__u64)task);
    if (!state)
        return 0;
    *state = (TaskState){0};
    start_wait(state, task, bpf_ktime_get_ns());
    return 0;
}

// The task still points to the queue that it leaves.
SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_migration, const struct task_struct *task, int to_cpu) {
    WaitCharge *charge = on_this_cpu(&charges);
    TaskState *state = state_at((__u64)task);
    if (!charge || !state || !state->waiting_since_ns)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    lineage_follow(&charge->payer, task_from(task));
    settle(charge, state, task, now_ns, false);
    state->has_migrated = true;
    wait_on(state, (__u32)to_cpu, now_ns);
    return 0;
}

SEC("tp_btf/sched_process_free")
int BPF_PROG(on_free, const struct task_struct *task) {
    bpf_map_delete_elem(&tasks, &(__u64){(__u64)task});
    return 0;
}

// Contention is traced since Linux 5.19. That can be under any spinlock, so its programs add no
// task.
SEC("tp_btf/contention_begin")
int BPF_PROG(on_contention, void *lock, unsigned int flags) {
    TaskState *state = flags & LOCK_IS_SPINNING ? NULL : state_at(bpf_get_current_task());
    if (state)
        state->wanted_lock = (__u64)lock;
    return 0;
}

SEC("tp_btf/contention_end")
int BPF_PROG(on_contention_end, void *lock) {
    TaskState *state = state_at(bpf_get_current_task());
    if (state && state->wanted_lock == (__u64)lock)
        state->wanted_lock = 0;
    return 0;
}

// The exporter runs this once on each task that it can see, for those that sleep already.
SEC("iter/task")
int find_sleepers(struct bpf_iter__task *ctx) {
    const struct task_struct *task = ctx->task;
    if (!task || state_of(task) == TASK_RUNNING || task->flags & PF_EXITING)
        return 0;
    const Holders *cpu = holders_of(cpu_of(task));
    TaskState *state = cpu && cpu->is_counted ? track((__u64)task) : NULL;
    if (state && !state->asleep_since_ns && !state->waiting_since_ns && !state->slept_ns)
        start_sleep(state, task, bpf_ktime_get_ns());
    return 0;
}

// It can be interrupted by the other programs, so it uses none of their per-CPU state.
__noinline int charge_sleeper(__u64 cgroup_address, __u64 reason, __u64 slept_ns) {
    const struct cgroup *cgroup = (const struct cgroup *)cgroup_address;
    for (__u32 level = 0; cgroup && level < 2 * MAX_CGROUP_LEVELS; level++) {
        __u64 id = BPF_CORE_READ(cgroup, kn, id);
        if (bpf_map_lookup_elem(&cgroups, &id))
            add_to_sum((SumKey){.cgroup_id = id, .detail = reason, .is_blocked = true}, slept_ns);
        if (id == settings.root_id)
            break;
        cgroup = parent_of(cgroup);
    }
    return 0;
}

// A task that wakes within these few instructions has the time since the last sweep charged twice.
__noinline int sweep_task(__u64 task) {
    volatile TaskState *state = state_at(task);
    if (!state)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    __u64 since_ns = state->asleep_since_ns;
    if (!since_ns || since_ns >= now_ns)
        return 0;
    state->asleep_since_ns = globals.counts_blocked ? now_ns : 0;
    const struct cgroup *cgroup = cgroup_of_task_at(task);
    __u64 cgroup_id = BPF_CORE_READ(cgroup, kn, id);
    if (cgroup_id == state->slept_in)
        charge_sleeper((__u64)cgroup, state->reason, now_ns - since_ns);
    state->slept_in = cgroup_id;
    return 0;
}

// The exporter runs this on all tasks before it reads, so that a sleep shows before it ends.
SEC("raw_tp")
int BPF_PROG(sweep_sleepers, __u64 count) {
    for (__u32 i = 0; i < SWEEP_BATCH && i < count; i++)
        sweep_task(globals.tasks_to_sweep[i]);
    return 0;
}

// The exporter runs this on each CPU. Takes the next epoch.
SEC("raw_tp")
int BPF_PROG(catch_up, __u64 epoch) {
    WaitCharge *charge = on_this_cpu(&charges);
    if (charge)
        charge->payer.leaf = charge->loser.leaf = 0;
    Holders *cpu = holders_of(bpf_get_smp_processor_id());
    if (cpu)
        cpu->is_counted = epoch != 0;
    forget_lineages();
    enter_epoch(epoch);
    return 0;
}
