// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Visits every thread, and reports those that sleep. A sleeper's stack stands still, so it is
// copied once in each sleep. Nothing here runs at a context switch. Needs Linux 5.18.
#define READS_SLEEPERS
#include "collectors/linux/bpf/reasons.bpf.h"
#include "collectors/linux/bpf/runtimes.bpf.h"
#include "collectors/linux/bpf/sweep_shared.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sched_info___sweep {
    __u64 run_delay;
    __u64 last_arrival;
    __u64 last_queued;
};

struct sched_entity___sweep {
    __u64 exec_start; // by the task clock: when it last ran
    __u64 sum_exec_runtime;
};

struct task_struct___sweep {
    unsigned int on_cpu; // unsigned, so that libbpf may narrow it where it is a byte
    int tgid;
    unsigned long nvcsw;
    unsigned long nivcsw;
    struct sched_entity___sweep se;
    struct sched_info___sweep sched_info;
};

struct vm_area_struct___sweep {
    unsigned long vm_end;
    void *vm_file;
};

struct bpf_iter_meta___sweep {
    void *seq;
};

#pragma clang attribute pop

// No typedef: libbpf would look for a type of that name in the kernel.
#define THREAD const volatile struct task_struct___sweep

// Further places in pt_regs, and their values in a 32-bit program.
enum { X86_AX = 10, X86_CS = 17, X86_REGISTERS = 21, ARM64_PSTATE = 33 };
enum { X86_CS_32_BIT = 0x23, ARM64_PSTATE_32_BIT = 0x10 };

// The sleep in which a thread was last copied.
typedef struct {
    __u64 switches;
    __u64 cgroup_id;
    __u64 counted_ns; // advances with the thread's weight, to be compared with blocked_clock_ns
    __u32 reason;
} CopiedSleep;

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, CopiedSleep);
} copied_sleeps SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, SweepArea);
} sweep_area SEC(".maps");

#define KNOWS_WAITS bpf_core_field_exists(struct task_struct___sweep, sched_info.last_queued)

static __always_inline __u64 switches_of(THREAD *thread) {
    return thread->nvcsw + thread->nivcsw;
}

static __always_inline bool is_on_cpu(const struct task_struct *task) {
    THREAD *thread = (THREAD *)task;
    if (bpf_core_field_exists(thread->on_cpu))
        return thread->on_cpu;
    return task == bpf_get_current_task_btf(); // a kernel for one CPU
}

static __always_inline bool has_run_since(const struct task_struct *task, __u64 switches) {
    return is_on_cpu(task) || switches_of((THREAD *)task) != switches;
}

static __always_inline __u32 last_cpu_of(const struct task_struct *task) {
    return bpf_core_field_exists(task->thread_info.cpu) ? task->thread_info.cpu : 0;
}

// The exporter runs this before and after it waits for the moment of a sweep.
SEC("raw_tp")
int note_moment(void *ctx) {
    SweepArea *area = bpf_map_lookup_elem(&sweep_area, &(__u32){0});
    const struct task_struct *task = bpf_get_current_task_btf();
    THREAD *self = (THREAD *)task;
    if (!area || !KNOWS_WAITS)
        return 0;
    __u64 waited_ns = self->sched_info.run_delay - area->moment.run_delay_ns;
    area->moment = (SweepMoment){.clock_ns = self->sched_info.last_arrival - waited_ns,
                                 .task_clock_ns = self->se.exec_start - waited_ns,
                                 .run_delay_ns = self->sched_info.run_delay,
                                 .cpu = last_cpu_of(task)};
    return 0;
}

typedef enum { AWAKE, ASLEEP, MAYBE_ASLEEP } Glimpse;

// Outside a system call, a thread that wants to run was preempted, or else woken in a page fault.
// x86 also tells whether the call has its result yet.
static __always_inline bool is_in_syscall(const struct task_struct *task) {
    enum { NO_RESULT = -38 }; // ENOSYS
    __s64 result = NO_RESULT;
    if (IS_X86)
        bpf_probe_read_kernel(&result, sizeof result,
                              (__u64 *)bpf_task_pt_regs((void *)task) + X86_AX);
    return (__s32)syscall_of(task).number >= 0 && result == NO_RESULT;
}

// On its own CPU a sweep disturbs what it looks at. It tends to get the CPU just as a thread goes
// to sleep, and it then keeps those that wake from sleeping again. So there it asks how things
// stood when it was woken itself. A thread that has been woken and hasn't run still has its sleep's
// stack. But one that was queued since may also be a preempted one that came from another CPU.
static __always_inline Glimpse look_at(const struct task_struct *task, const SweepMoment *moment) {
    THREAD *thread = (THREAD *)task;
    bool is_asleep = state_of(task) != TASK_RUNNING;
    if (is_on_cpu(task))
        return AWAKE;
    if (!KNOWS_WAITS || last_cpu_of(task) != moment->cpu)
        return is_asleep ? ASLEEP : AWAKE;
    if (!is_asleep && !is_in_syscall(task))
        return AWAKE;
    if (thread->se.exec_start < moment->task_clock_ns) { // it hasn't run since
        if (is_asleep)
            return ASLEEP;
        return thread->sched_info.last_queued > moment->clock_ns ? MAYBE_ASLEEP : AWAKE;
    }
    if (thread->sched_info.last_arrival <= moment->clock_ns)
        return AWAKE; // it had the CPU

    // It slept or waited then, and has run since. If it was queued while we have had the CPU, that
    // was no preemption.
    THREAD *self = (THREAD *)bpf_get_current_task_btf();
    bool was_woken = thread->sched_info.last_queued > self->sched_info.last_arrival;
    return is_asleep || was_woken ? MAYBE_ASLEEP : AWAKE;
}

// All that it has waited for a CPU. The kernel adds a wait only when that ends.
static __always_inline __u64 waited_ns_of(THREAD *thread) {
    if (!KNOWS_WAITS)
        return 0;
    __u64 queued_ns = thread->sched_info.last_queued;
    __u64 now_ns = ((THREAD *)bpf_get_current_task_btf())->sched_info.last_arrival;
    return thread->sched_info.run_delay +
           (queued_ns && queued_ns < now_ns ? now_ns - queued_ns : 0);
}

// Stands still while the thread runs or waits for a CPU. It also takes in the time that interrupts
// and the hypervisor take from it, which is why it can't simply be the weight.
static __always_inline __u64 blocked_clock_ns(const struct task_struct *task) {
    THREAD *thread = (THREAD *)task;
    return bpf_ktime_get_ns() - thread->se.sum_exec_runtime - waited_ns_of(thread);
}

// Whether the thread has lately slept for longer than it was counted. That decides a doubt.
static __always_inline bool is_undercounted(const struct task_struct *task, CopiedSleep *last,
                                            __u64 interval_ns) {
    enum { REMEMBERED_SWEEPS = 8 };
    __u64 blocked_ns = blocked_clock_ns(task);
    __s64 most_ns = (__s64)(REMEMBERED_SWEEPS * interval_ns);
    __s64 missed_ns = (__s64)(blocked_ns - last->counted_ns);
    if (missed_ns > most_ns)
        last->counted_ns = blocked_ns - (__u64)most_ns;
    else if (missed_ns < -most_ns)
        last->counted_ns = blocked_ns + (__u64)most_ns;
    return missed_ns > (__s64)(interval_ns / 2);
}

static __always_inline bool remember(struct task_struct *task, CopiedSleep sleep) {
    CopiedSleep *kept =
        bpf_task_storage_get(&copied_sleeps, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (kept)
        *kept = sleep;
    return kept != NULL;
}

static __always_inline void set_stride(CopyQuota *quota, __u32 stride) {
    quota->stride = stride;
    quota->to_skip = bpf_get_prandom_u32() % stride;
    quota->copied = 0;
}

// How many threads this one stands for, or 0 if it is skipped. Its chance is 1 in that many, so the
// expected weight of each thread is right whatever the stride.
static __always_inline __u32 draw(SweepArea *area, __u64 cgroup_id) {
    enum { SPARE_COPIES = 4 };
    CopyQuota *quota = &area->quotas[(cgroup_id * 0x9e3779b97f4a7c15 >> 48) % QUOTA_SLOTS];
    __u32 allowed = area->copies_per_cgroup;
    quota->seen++;
    if (!allowed)
        return 0;
    if (quota->seen == 1)
        set_stride(quota, ((quota->expected ?: 1) * QUOTA_UNIT + allowed - 1) / allowed);
    else if (quota->copied >= allowed / QUOTA_UNIT + SPARE_COPIES) // they are more than expected
        set_stride(quota, 2 * quota->stride);
    if (quota->to_skip > 0) {
        quota->to_skip--;
        return 0;
    }
    quota->to_skip = quota->stride - 1;
    quota->copied++;
    return quota->stride;
}

static __always_inline __u32 find_reason(const struct task_struct *task, const CopiedSleep *last) {
    __u32 state = state_of(task);
    if (state == TASK_RUNNING) // it has just been woken
        state = HAS_FLAG(task, in_iowait) ? TASK_UNINTERRUPTIBLE : TASK_INTERRUPTIBLE;
    __u32 reason = reason_in_state(task, state, false);
    if (reason != BLOCKED_AS_BEFORE)
        return reason;
    reason = last ? last->reason : BLOCKED_OTHER;
    bool is_resumable =
        reason == BLOCKED_FUTEX || reason == BLOCKED_POLL || reason == BLOCKED_SLEEP;
    return is_resumable ? reason : BLOCKED_OTHER;
}

// Reading a file's pages could wait for its file system for ever.
static long note_stack_end(void *task, const struct vm_area_struct___sweep *mapping, __u64 *end) {
    if (!mapping->vm_file)
        *end = mapping->vm_end;
    return 0;
}

// Page by page, so that what was read before the thread moved on can be kept.
static __always_inline void copy_pages(SleeperCopy *copy, struct task_struct *task, __u64 switches,
                                       __u64 start, __u64 end) {
    volatile __u64 *copied = &copy->stack_bytes; // or the verifier follows each sum of sizes
    for (int i = 0; i <= MAX_COPY_BYTES / COPY_CHUNK; i++) {
        __u64 offset = *copied;
        __u64 address = start + offset;
        if (address >= end)
            return;
        __u64 size = COPY_CHUNK - address % COPY_CHUNK;
        if (size > end - address)
            size = end - address;
        barrier_var(size);
        barrier_var(offset);
        if (offset > MAX_COPY_BYTES || size > COPY_CHUNK ||
            bpf_copy_from_user_task(copy->stack + offset, (__u32)size, (void *)address, task, 0) ||
            has_run_since(task, switches))
            return;
        *copied = offset + size;
    }
}

// For the frames that lie beyond the copy. A frame record is the caller's frame pointer, and then
// the return address.
static __always_inline void follow_frame_pointers(SleeperCopy *copy, struct task_struct *task,
                                                  __u64 start, __u64 end) {
    __u64 address = copy->registers[REGISTER_FP];
    for (__u32 i = 0; i < MAX_CHAIN; i++) {
        union {
            __u64 wide[2];
            __u32 narrow[4];
        } record;
        if (address < start || address > end - sizeof record ||
            bpf_copy_from_user_task(&record, sizeof record, (void *)address, task, 0))
            return;
        start = address + 1;
        address = copy->is_32_bit ? record.narrow[0] : record.wide[0];
        copy->user_chain[i] = copy->is_32_bit ? record.narrow[1] : record.wide[1];
        copy->user_frames = i + 1;
    }
}

static __always_inline void copy_stack(SleeperCopy *copy, struct task_struct *task, __u64 switches,
                                       __u32 stack_size) {
    __u32 register_count = IS_X86 ? X86_REGISTERS : MAX_SAVED_REGISTERS;
    if (bpf_probe_read_kernel(copy->registers, register_count * (__u32)sizeof(__u64),
                              (void *)bpf_task_pt_regs(task)) ||
        has_run_since(task, switches))
        return;
    copy->has_registers = true;
    copy->is_32_bit = IS_X86 ? (__u16)copy->registers[X86_CS] == X86_CS_32_BIT
                             : (copy->registers[ARM64_PSTATE] & ARM64_PSTATE_32_BIT) != 0;

    // This fails at once while the process's mappings are locked, where a copy would wait.
    __u64 start = copy->registers[REGISTER_SP];
    __u64 end = 0;
    bpf_find_vma(task, start, note_stack_end, &end, 0);
    copy_pages(copy, task, switches, start, end < start + stack_size ? end : start + stack_size);
    long kernel_bytes = bpf_get_task_stack(task, copy->kernel_chain, sizeof copy->kernel_chain, 0);
    if (has_run_since(task, switches))
        return;
    copy->kernel_frames = kernel_bytes > 0 ? (__u32)kernel_bytes / sizeof(__u64) : 0;
    if (end)
        follow_frame_pointers(copy, task, start, end);
    if (has_run_since(task, switches))
        copy->user_frames = 0;
}

// A thread whose sleeps are short may wake while it is copied, and cold caches are most of that
// time. This has to come before the look at it, or that would miss the start of its sleeps.
static __always_inline void rehearse_copy(SweepArea *area, struct task_struct *task,
                                          const CopiedSleep *last) {
    enum { SHORT_SLEEP_NS = 500000 };
    if (!last ||
        (switches_of((THREAD *)task) - last->switches) * SHORT_SLEEP_NS < area->interval_ns)
        return;
    __u64 sp = 0;
    bpf_probe_read_kernel(&sp, sizeof sp, (__u64 *)bpf_task_pt_regs(task) + REGISTER_SP);
    __u64 end = 0;
    bpf_find_vma(task, sp, note_stack_end, &end, 0);
    if (end)
        bpf_copy_from_user_task(area->copy.stack, (__u32)(COPY_CHUNK - sp % COPY_CHUNK), (void *)sp,
                                task, 0);
}

static __always_inline void add_side_record(SweepArea *area, struct task_struct *task,
                                            __u64 switches) {
    SleeperCopy *copy = &area->copy;
    UserThread *user = &area->user;
    const RuntimePlan *plan = bpf_map_lookup_elem(&runtime_plans, &(__u32){copy->pid});
    if (!copy->has_registers || (!plan && !pending_return_of(task)))
        return;
    user->pc = copy->registers[REGISTER_PC];
    user->sp = copy->registers[REGISTER_SP];
    user->fp = copy->registers[REGISTER_FP];
    take_side_record(user, task, plan);
    if (!has_run_since(task, switches))
        copy->side_bytes = SIDE_RECORD_SIZE(user->record.count);
}

// A byte ends the exporter's read, so that it empties the area before the next thread's turn.
static __always_inline void hand_over(struct bpf_iter__task *ctx) {
    bpf_seq_write(((const struct bpf_iter_meta___sweep *)ctx->meta)->seq, &(char){0}, 1);
}

SEC("iter.s/task")
int visit_thread(struct bpf_iter__task *ctx) {
    struct task_struct *task = ctx->task;
    SweepArea *area = bpf_map_lookup_elem(&sweep_area, &(__u32){0});
    if (!task || !area || task->flags & PF_KTHREAD || state_of(task) & TASK_DEAD)
        return 0;
    __u64 cgroup_id = cgroup_of_task(task)->kn->id;
    CopiedSleep *last = bpf_task_storage_get(&copied_sleeps, task, NULL, 0);
    rehearse_copy(area, task, last);
    __u64 switches = switches_of((THREAD *)task);
    __u32 cpu = last_cpu_of(task);
    Glimpse sighting = look_at(task, &area->moment);
    if (sighting == AWAKE || area->excluded_cpus[cpu / 64 % CPU_WORDS] >> cpu % 64 & 1)
        return 0;

    __u32 tid = (__u32)task->pid;
    bool has_stayed = last && last->switches == switches && last->cgroup_id == cgroup_id;
    bool is_owed = has_stayed || (last && is_undercounted(task, last, area->interval_ns));
    if (sighting == MAYBE_ASLEEP && !is_owed) {
        if (!last) // so that the next doubt can be decided
            remember(task, (CopiedSleep){.counted_ns = blocked_clock_ns(task)});
        return 0;
    }
    if (last)
        last->counted_ns += area->interval_ns;
    __u32 *wanted = &area->wanted[tid % WANTED_SLOTS];
    if (has_stayed && *wanted != tid) {
        area->stayed[area->stayed_count++ % MAX_STAYED] = tid;
        if (area->stayed_count == MAX_STAYED)
            hand_over(ctx);
        return 0;
    }
    if (*wanted == tid)
        *wanted = 0;
    __u32 stride = has_stayed ? 1 : draw(area, cgroup_id);
    if (!stride)
        return 0;

    SleeperCopy *copy = &area->copy;
    __builtin_memset(copy, 0, __builtin_offsetof(SleeperCopy, registers));
    copy->cgroup_id = cgroup_id;
    copy->pid = (__u32)((THREAD *)task)->tgid;
    copy->tid = tid;
    copy->cpu = cpu;
    copy->reason = find_reason(task, last);
    copy->stride = stride;
    copy->was_wanted = has_stayed;
    if (area->stack_size)
        copy_stack(copy, task, switches, area->stack_size);
    add_side_record(area, task, switches);

    if (has_stayed || area->may_remember) {
        __u64 counted_ns = last ? last->counted_ns : blocked_clock_ns(task);
        copy->is_remembered = remember(task, (CopiedSleep){.switches = switches,
                                                           .cgroup_id = cgroup_id,
                                                           .counted_ns = counted_ns,
                                                           .reason = copy->reason});
    }
    area->has_copy = true;
    hand_over(ctx);
    return 0;
}
