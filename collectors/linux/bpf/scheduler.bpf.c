// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The scheduler collector's programs. Those that the exporter runs let a sleep or a wait count
// while it lasts.
#include "collectors/linux/bpf/waits.bpf.h"

// A shorter wait is left to end by itself.
#define MIN_SWEPT_WAIT_NS 10000000

enum { LOCK_IS_SPINNING = 0x1 };

SEC("tp_btf/cgroup_mkdir")
int BPF_PROG(on_mkdir, const struct cgroup *cgroup, const char *path) {
    return take_in(cgroup, path, &wait_globals);
}

// Detached while a program of counters.bpf.c does the same.
SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, const struct task_struct *prev,
             const struct task_struct *next) {
    follow_switch(prev, task_from(prev), next, task_from(next), preempt, bpf_ktime_get_ns());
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
    WaitCharge *charge = on_this_cpu(&wait_charges);
    TaskState *state = state_at((__u64)task);
    if (!charge || !state || !state->waiting_since_ns)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    lineage_follow(&charge->payer, task_from(task));
    settle_task(charge, state, task, now_ns, false);
    state->has_migrated = true;
    wait_on(state, (__u32)to_cpu, now_ns);
    return 0;
}

SEC("tp_btf/sched_process_free")
int BPF_PROG(on_free, const struct task_struct *task) {
    bpf_map_delete_elem(&wait_tasks, &(__u64){(__u64)task});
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

// The field is an int or a byte, by the kernel's version.
static __always_inline bool is_on_cpu(const struct task_struct *task) {
    return bpf_core_field_exists(task->on_cpu) && kernel_word_at(&task->on_cpu) & 0xff;
}

// The exporter runs this on each task that it can see, for those that sleep or wait already.
SEC("iter/task")
int find_tasks(struct bpf_iter__task *ctx) {
    const struct task_struct *task = ctx->task;
    if (!task || is_on_cpu(task) || task->flags & PF_EXITING)
        return 0;
    bool is_waiting = state_of(task) == TASK_RUNNING;
    const Holders *cpu = holders_of(cpu_of(task));
    if (!cpu || !cpu->is_counted || !(is_waiting || wait_globals.counts_blocked))
        return 0;
    TaskState *state = track((__u64)task);
    if (!state || state->asleep_since_ns || state->waiting_since_ns || state->slept_ns)
        return 0;
    if (is_waiting)
        start_wait(state, task, bpf_ktime_get_ns());
    else
        start_sleep(state, task, task_from(task).cgroup_id, bpf_ktime_get_ns());
    return 0;
}

// A sweep can be interrupted by the other programs, so it leaves their rows and lineages alone.
__noinline int find_swept_payers(__u64 cgroup_address) {
    WaitCharge *charge = on_this_cpu(&wait_swept);
    if (!charge)
        return 0;
    const struct cgroup *cgroup = (const struct cgroup *)cgroup_address;
    Lineage *payer = &charge->payer;
    payer->count = 0;
    for (__u32 level = 0; cgroup && level < 2 * MAX_CGROUP_LEVELS; level++) {
        __u64 id = BPF_CORE_READ(cgroup, kn, id);
        if (bpf_map_lookup_elem(&cgroups, &id))
            payer->ids[payer->count++ % MAX_CGROUP_LEVELS] = id;
        if (id == settings.root_id)
            break;
        cgroup = parent_of(cgroup);
    }
    payer->innermost =
        payer->count ? payer->ids[0] : BPF_CORE_READ((const struct cgroup *)cgroup_address, kn, id);
    return 0;
}

__noinline int add_to_swept_payers(__u32 kind, __u64 detail, __u64 ns) {
    const WaitCharge *charge = on_this_cpu(&wait_swept);
    for (__u32 i = 0; charge && ns && i < MAX_CGROUP_LEVELS && i < charge->payer.count; i++)
        add_to_sum((SumKey){.cgroup_id = charge->payer.ids[i], .detail = detail, .kind = kind}, ns);
    return 0;
}

// A task that wakes within these few instructions has the time since the last sweep charged twice.
__noinline int sweep_sleep(__u64 task) {
    volatile TaskState *state = state_at(task);
    if (!state)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    __u64 since_ns = state->asleep_since_ns;
    if (!since_ns || since_ns >= now_ns)
        return 0;
    state->asleep_since_ns = wait_globals.counts_blocked ? now_ns : 0;
    const struct cgroup *cgroup = cgroup_of_task_at(task);
    __u64 cgroup_id = BPF_CORE_READ(cgroup, kn, id);
    if (cgroup_id == state->slept_in) {
        find_swept_payers((__u64)cgroup);
        add_to_swept_payers(SUM_SLEEP, state->reason, now_ns - since_ns);
    }
    state->slept_in = cgroup_id;
    return 0;
}

// A task that was woken while it ran, or whose switch went unreported, only seems to wait.
static __always_inline bool really_waits(const struct task_struct *task) {
    if (is_on_cpu(task))
        return false;
    if (bpf_core_field_exists(task->__state))
        return BPF_CORE_READ(task, __state) == TASK_RUNNING;
    return BPF_CORE_READ((const struct task_struct___old *)task, state) == TASK_RUNNING;
}

// Likewise, a task that gets its CPU just as the wait is taken has that part charged twice.
__noinline int sweep_wait(__u64 address) {
    const struct task_struct *task = (const struct task_struct *)address;
    WaitCharge *charge = on_this_cpu(&wait_swept);
    TaskState *state = state_at(address);
    if (!charge || !state)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    __u32 cpu_number = state->cpu;
    const Holders *cpu = holders_of(cpu_number);
    if (!cpu || !cpu->is_counted || !really_waits(task))
        return 0;
    volatile __u64 *waiting_since_ns = &state->waiting_since_ns;
    __u64 since_ns = *waiting_since_ns;
    if (!since_ns || since_ns + MIN_SWEPT_WAIT_NS > now_ns)
        return 0;
    *waiting_since_ns = now_ns;

    // A run queue's clock moves only at ticks and switches, and not at all while it is idle.
    Throttling throttling =
        throttling_at(task, true, cpu->clock_offset_ns ? now_ns + cpu->clock_offset_ns : 0);
    charge->throttled_ns = throttled_part_ns(state, throttling, now_ns - since_ns);
    charge->waited_ns = now_ns - since_ns - charge->throttled_ns;
    state->waited_before_ns += charge->waited_ns;
    state->throttled_clock_ns = throttling.clock_ns;
    state->has_migrated = false;
    find_swept_payers((__u64)cgroup_of_task_at(address));
    share_out(charge, true, cpu_number, &state->held, since_ns, now_ns);
    note_held_times(cpu, now_ns, &state->held);
    add_to_swept_payers(SUM_THROTTLING, 0, charge->throttled_ns);
    for (__u32 i = 0; i <= HOLDERS && i < charge->shares.count; i++)
        add_to_swept_payers(SUM_WAIT, charge->shares.holders[i], charge->shares.parts[i]);
    return 0;
}

// The exporter runs this on all tasks before it reads.
SEC("raw_tp")
int BPF_PROG(sweep, __u64 count) {
    for (__u32 i = 0; i < SWEEP_BATCH && i < count; i++) {
        __u64 task = wait_globals.tasks_to_sweep[i];
        const TaskState *state = state_at(task);
        if (state && state->asleep_since_ns)
            sweep_sleep(task);
        else if (state && state->waiting_since_ns)
            sweep_wait(task);
    }
    return 0;
}

// A sweep blames the CPU's holder without waiting for a switch to confirm it. But the task that
// runs may have come before we did, have been moved, or have come by a switch that went unreported.
static __always_inline void confirm_holder(Holders *cpu) {
    const struct task_struct *task = (const struct task_struct *)bpf_get_current_task();
    const WaitCharge *charge = on_this_cpu(&wait_swept);
    if (!charge)
        return;
    find_swept_payers((__u64)cgroup_of_task_at((__u64)task));
    bool is_system = BPF_CORE_READ(task, flags) & PF_KTHREAD || !BPF_CORE_READ(task, pid);
    change_holder(cpu, is_system ? HOLDER_SYSTEM : charge->payer.innermost, cpu->switched_ns);
}

// The exporter runs this on each CPU. Takes the next epoch.
SEC("raw_tp")
int BPF_PROG(catch_up, __u64 epoch) {
    WaitCharge *charge = on_this_cpu(&wait_charges);
    if (charge)
        charge->payer.leaf = charge->loser.leaf = 0;
    Holders *cpu = holders_of(bpf_get_smp_processor_id());
    if (cpu) {
        cpu->is_counted = epoch != 0;
        confirm_holder(cpu);
    }
    forget_lineages();
    enter_epoch(WAIT_ROWS, epoch);
    return 0;
}
