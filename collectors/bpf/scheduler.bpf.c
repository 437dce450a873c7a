// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Times each task's wait for a CPU, and counts who took the CPU from whom. The loops are in global
// functions, so that the verifier goes through each once.
#include "collectors/bpf/quota.bpf.h"

enum { TASK_RUNNING = 0, PF_KTHREAD = 0x00200000 };

typedef struct {
    int pid; // 0 while the slot is free
    bool has_migrated;
    __u64 since_ns;
    __u64 throttled_clock_ns; // of its first queue
    __u64 throttled_ns;       // on that queue, once it has migrated
} Wait;

// One switch's winner is the next one's loser, so the two take turns.
typedef struct {
    __u64 turn;
    Lineage lineages[2];
} CpuState;

const volatile SchedulerSettings settings;
SchedulerNews news;

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, CpuState);
} cpu_states SEC(".maps");

// An array, since a hash costs more than all the rest, and task storage allocates under the run
// queue's lock.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, WAIT_SLOTS);
    __type(key, __u32);
    __type(value, Wait);
} waits SEC(".maps");

static __always_inline CpuState *this_cpu(void) {
    return bpf_map_lookup_elem(&cpu_states, &(__u32){0});
}

static __always_inline Wait *slot_of(const struct task_struct *task) {
    return bpf_map_lookup_elem(&waits, &(__u32){(__u32)task->pid % WAIT_SLOTS});
}

// NULL unless the task is waiting.
static __always_inline Wait *wait_of(const struct task_struct *task) {
    Wait *wait = slot_of(task);
    return wait && task->pid && wait->pid == task->pid ? wait : NULL;
}

static __always_inline void start_wait(const struct task_struct *task, __u64 now_ns) {
    Wait *wait = slot_of(task);
    const struct cfs_rq *queue = queue_of(task);
    if (!wait)
        return;
    if (wait->pid && wait->pid != task->pid)
        __sync_fetch_and_add(&news.displaced_waits, 1);
    *wait = (Wait){task->pid, false, now_ns, queue ? throttled_clock_ns(queue) : 0, 0};
}

// A queue that the task came to later has no first reading, so there the last throttling counts.
static __always_inline __u64 throttled_part_ns(const Wait *wait, const struct task_struct *task,
                                               __u64 total_ns) {
    const struct cfs_rq *queue = queue_of(task);
    if (!queue)
        return 0;
    __u64 part_ns = throttled_clock_ns(queue) - wait->throttled_clock_ns;
    if (wait->has_migrated) {
        __u64 last_ns = since_last_throttling_ns(queue);
        part_ns =
            wait->throttled_ns + (queue->throttled_clock_pelt && last_ns < total_ns ? last_ns : 0);
    }
    return (__s64)part_ns < 0 ? 0 : part_ns < total_ns ? part_ns : total_ns;
}

__noinline int cell_of(__u64 wait_ns) {
    int cell = 0;
    for (int step = WAIT_CELLS / 2; step > 0; step /= 2)
        if (wait_ns > settings.cell_limits_ns[cell + step - 1])
            cell += step;
    return cell;
}

__noinline int charge_wait(__u64 waited_ns, __u64 throttled_ns) {
    const CpuState *cpu = this_cpu();
    __u32 cell = (__u32)cell_of(waited_ns);
    if (!cpu || cell >= WAIT_CELLS)
        return 0;
    const Lineage *winner = &cpu->lineages[cpu->turn & 1];
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < winner->count; level++) {
        SchedulerRow *row = bpf_map_lookup_elem(&ledger, &winner->ids[level]);
        if (!row)
            continue;
        row->waited_ns += waited_ns;
        row->throttled_ns += throttled_ns;
        row->waits[cell]++;
    }
    return 0;
}

static __always_inline bool share_level(const CpuState *cpu, __u32 level) {
    const Lineage *both = cpu->lineages;
    return level < both[0].count && level < both[1].count &&
           both[0].ids[level] == both[1].ids[level];
}

__noinline int charge_loser(bool by_system) {
    const CpuState *cpu = this_cpu();
    if (!cpu)
        return 0;
    const Lineage *loser = &cpu->lineages[~cpu->turn & 1];
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < loser->count; level++) {
        SchedulerRow *row = bpf_map_lookup_elem(&ledger, &loser->ids[level]);
        if (row)
            row->preemptions[by_system                 ? BY_SYSTEM
                             : share_level(cpu, level) ? BY_SELF
                                                       : BY_WORKLOAD]++;
    }
    return 0;
}

__noinline int blame_winner(void) {
    const CpuState *cpu = this_cpu();
    if (!cpu)
        return 0;
    const Lineage *winner = &cpu->lineages[cpu->turn & 1];
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < winner->count; level++) {
        SchedulerRow *row =
            share_level(cpu, level) ? NULL : bpf_map_lookup_elem(&ledger, &winner->ids[level]);
        if (row)
            row->preemptions_caused++;
    }
    return 0;
}

static __always_inline void place(Lineage *lineage, const struct task_struct *task) {
    const struct cgroup *cgroup = cgroup_of(task, settings.is_v1);
    if (cgroup->kn->id != lineage->leaf)
        lineage_read(lineage, cgroup);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, const struct task_struct *prev,
             const struct task_struct *next, unsigned int prev_state) {
    CpuState *cpu = this_cpu();
    if (!cpu)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    bool is_runnable = prev->pid && (preempt || prev_state == TASK_RUNNING);
    // A task can be woken while it still runs.
    Wait *wait = wait_of(prev);
    if (wait)
        wait->pid = 0;
    if (is_runnable)
        start_wait(prev, now_ns);
    if (!next->pid)
        return 0;
    place(&cpu->lineages[++cpu->turn & 1], next);
    if ((wait = wait_of(next))) {
        __u64 total_ns = now_ns > wait->since_ns ? now_ns - wait->since_ns : 0;
        __u64 throttled_ns = throttled_part_ns(wait, next, total_ns);
        wait->pid = 0;
        charge_wait(total_ns - throttled_ns, throttled_ns);
    }
    const struct cfs_rq *queue = queue_of(prev);
    if (!is_runnable || (queue && queue->throttle_count))
        return 0;
    place(&cpu->lineages[~cpu->turn & 1], prev);
    charge_loser(next->flags & PF_KTHREAD);
    if (!((prev->flags | next->flags) & PF_KTHREAD))
        blame_winner();
    return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, const struct task_struct *task) {
    start_wait(task, bpf_ktime_get_ns());
    return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_first_wakeup, const struct task_struct *task) {
    start_wait(task, bpf_ktime_get_ns());
    return 0;
}

// The task still points to the queue that it leaves.
SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_migration, const struct task_struct *task) {
    Wait *wait = wait_of(task);
    if (!wait || wait->has_migrated)
        return 0;
    wait->throttled_ns = throttled_part_ns(wait, task, bpf_ktime_get_ns() - wait->since_ns);
    wait->has_migrated = true;
    return 0;
}
