// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Why a task doesn't run: what it sleeps for, or that a CPU quota holds it back.
#pragma once

#include "collectors/linux/bpf/kernel.bpf.h"

// Why it sleeps, from its flags and from the system call that it is in.

enum { X86_TS_COMPAT = 0x2, ARM64_TIF_32BIT = 1 << 22 };
enum { FILE_TYPE = 0170000, FILE_IS_PIPE = 0010000, FILE_IS_SOCKET = 0140000 };

// NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): libbpf's switch has all sizes
#define HAS_FLAG(task, flag)                                                                       \
    (bpf_core_field_exists((task)->flag) && BPF_CORE_READ_BITFIELD(task, flag))
// NOLINTEND(clang-analyzer-core.uninitialized.Assign)

typedef struct {
    __u64 number;
    __u32 first_argument;
} Syscall;

// Before Linux 5.15 no helper finds the registers. They lie at the top of the task's kernel stack.
static __always_inline Syscall syscall_on_stack(const struct task_struct *task) {
    const char *top = (const char *)BPF_CORE_READ(task, stack) + settings.kernel_stack_bytes;
    if (IS_X86) {
        const struct pt_regs___x86 *x86 = (void *)(top - bpf_core_type_size(struct pt_regs___x86));
        return (Syscall){.number = BPF_CORE_READ(x86, orig_ax),
                         .first_argument = (__u32)BPF_CORE_READ(x86, di)};
    }
    const struct pt_regs___arm64 *arm = (void *)(top - bpf_core_type_size(struct pt_regs___arm64));
    return (Syscall){.number = (__u32)BPF_CORE_READ(arm, syscallno),
                     .first_argument = (__u32)BPF_CORE_READ(arm, orig_x0)};
}

// Outside a system call its number is -1.
static __always_inline Syscall syscall_of(const struct task_struct *task) {
    if (!bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs))
        return syscall_on_stack(task);
    const struct pt_regs___x86 *x86 = (void *)bpf_task_pt_regs((struct task_struct *)task);
    const struct pt_regs___arm64 *arm = (const void *)x86;
    if (IS_X86)
        return (Syscall){.number = x86->orig_ax, .first_argument = (__u32)x86->di};
    return (Syscall){.number = (__u32)arm->syscallno, .first_argument = (__u32)arm->orig_x0};
}

// The calls of a 32-bit program have other numbers, and the kernel's own threads make none.
static __always_inline bool makes_native_calls(const struct task_struct *task) {
    if (task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING))
        return false;
    if (IS_X86)
        return !(task->thread_info.status & X86_TS_COMPAT);
    return !(task->thread_info.flags & ARM64_TIF_32BIT);
}

static __always_inline __u32 reason_of_file(const struct task_struct *task, __u32 fd) {
    const struct fdtable *table = task->files->fdt;
    if (fd >= table->max_fds)
        return BLOCKED_OTHER;
    struct file *const *files = (struct file *const *)kernel_word_at(&table->fd);
    const struct file *file = (const struct file *)kernel_word_at(files + fd);
    const struct inode *inode = (const struct inode *)kernel_word_at(&file->f_inode);
    __u32 type = kernel_word_at(&inode->i_mode) & FILE_TYPE;
    if (type == FILE_IS_SOCKET)
        return BLOCKED_NETWORK;
    return type == FILE_IS_PIPE ? BLOCKED_PIPE : BLOCKED_OTHER;
}

// Like reason_of, also for a task that has been woken from `state` and has yet to run.
static __always_inline __u32 reason_in_state(const struct task_struct *task, __u32 state,
                                             bool wants_lock) {
    bool is_uninterruptible = state & TASK_UNINTERRUPTIBLE;
    if (HAS_FLAG(task, in_memstall) || task->flags & PF_MEMALLOC)
        return BLOCKED_MEMORY;
    // Not when interruptible: an idle io_uring claims to wait for I/O too.
    if (is_uninterruptible && HAS_FLAG(task, in_iowait))
        return BLOCKED_DISK;
    if (wants_lock)
        return BLOCKED_LOCK;
    bool is_stopped = !(state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE));
    if (is_stopped || HAS_FLAG(task, frozen) || !makes_native_calls(task))
        return BLOCKED_OTHER;

    Syscall call = syscall_of(task);
    barrier_var(call.number); // or clang bounds a copy of it, which old verifiers can't follow
    __u32 reason =
        call.number < MAX_SYSCALLS ? settings.syscall_reasons[call.number] : BLOCKED_OTHER;
    // What a call is there to wait for can be broken off by a signal, except in fsync and vfork.
    if (is_uninterruptible)
        return reason == BLOCKED_DISK || reason == BLOCKED_CHILD ? reason : BLOCKED_OTHER;
    return reason == BLOCKED_AS_ITS_FILE ? reason_of_file(task, call.first_argument) : reason;
}

// May return BLOCKED_AS_BEFORE. `wants_lock` says that it contends for a lock of the kernel.
static __always_inline __u32 reason_of(const struct task_struct *task, bool wants_lock) {
    return reason_in_state(task, state_of(task), wants_lock);
}

// How long a quota, its cgroup's own or an ancestor's, has held its run queue.

enum { MAX_RT_PRIO = 100, SCX_TASK_QUEUED = 0x1 };

// For a runnable task. A quota holds only the fair class, though every task points to a queue of
// that class. `prio` also tells a deadline task, and one that has inherited a real-time priority.
static __always_inline bool obeys_quotas(const struct task_struct *task) {
    if (task->prio < MAX_RT_PRIO)
        return false;
    return !(bpf_core_field_exists(task->scx) && task->scx.flags & SCX_TASK_QUEUED);
}

// A sweep knows a task only by its address, and so has to read through a helper.
#define FIELD_OF(pointer, field, by_address)                                                       \
    ((by_address) ? BPF_CORE_READ(pointer, field) : (pointer)->field)

// NULL on a kernel without quotas.
static __always_inline const struct cfs_rq *queue_of(const struct task_struct *task,
                                                     bool by_address) {
    if (!bpf_core_field_exists(struct cfs_rq, throttle_count))
        return NULL;
    return FIELD_OF(task, se.cfs_rq, by_address);
}

static __always_inline __u64 queue_clock_ns(const struct task_struct *task) {
    const struct cfs_rq *queue = queue_of(task, false);
    return queue ? queue->rq->clock : 0;
}

typedef struct {
    __u64 clock_ns;      // runs only while the queue is throttled
    __u64 since_last_ns; // since it was last throttled; 0 if it never was
} Throttling;

// Before Linux 6.5 throttling is timed by the clock of load tracking, which runs slow on a busy CPU
// below its top frequency, and before 5.19 by the tasks' clock. Whichever it is, it is read here.
//
// Only a sweep has to give `rq_now_ns`, since in the scheduler the run queue's clock is up to date.
static __always_inline Throttling throttling_at(const struct task_struct *task, bool by_address,
                                                __u64 rq_now_ns) {
    const struct cfs_rq *queue = queue_of(task, by_address);
    const struct cfs_rq___old *old = (const struct cfs_rq___old *)queue;
    if (!queue)
        return (Throttling){0};
    bool has_pelt = bpf_core_field_exists(queue->throttled_clock_pelt);
    __u64 last_ns = has_pelt ? FIELD_OF(queue, throttled_clock_pelt, by_address)
                             : FIELD_OF(old, throttled_clock_task, by_address);
    bool is_throttled = FIELD_OF(queue, throttle_count, by_address);

    const struct rq *rq = FIELD_OF(queue, rq, by_address);
    __u64 clock_ns = FIELD_OF(rq, clock, by_address);
    __u64 lag_ns = rq_now_ns > clock_ns ? rq_now_ns - clock_ns : 0;
    __u64 now_ns =
        has_pelt ? FIELD_OF(rq, clock_pelt, by_address) - FIELD_OF(rq, lost_idle_time, by_address)
                 : FIELD_OF(rq, clock_task, by_address);
    Throttling throttling = {.since_last_ns = last_ns ? now_ns + lag_ns - last_ns : 0};
    if (bpf_core_field_exists(queue->throttled_clock_self)) {
        __u64 since_ns = FIELD_OF(queue, throttled_clock_self, by_address);
        throttling.clock_ns = FIELD_OF(queue, throttled_clock_self_time, by_address) +
                              (since_ns ? clock_ns + lag_ns - since_ns : 0);
    } else {
        throttling.clock_ns = has_pelt ? FIELD_OF(queue, throttled_clock_pelt_time, by_address)
                                       : FIELD_OF(old, throttled_clock_task_time, by_address);
        throttling.clock_ns += is_throttled ? throttling.since_last_ns : 0;
    }
    return throttling;
}

static __always_inline Throttling throttling_of(const struct task_struct *task) {
    const struct cfs_rq *queue = queue_of(task, false);
    // Most queues have never been throttled.
    if (queue && bpf_core_field_exists(queue->throttled_clock_self) &&
        !(queue->throttled_clock_self | queue->throttled_clock_self_time |
          queue->throttled_clock_pelt))
        return (Throttling){0};
    return throttling_at(task, false, 0);
}
