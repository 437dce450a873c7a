// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A thread as a runtime's BPF code sees it, whether that thread runs or sleeps. A sleepable program
// defines READS_SLEEPERS first.
#pragma once

#include "collectors/linux/bpf/kernel.bpf.h"
#include "collectors/linux/bpf/runtimes_shared.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct thread_struct___x86 {
    unsigned long fsbase;
};

struct thread_struct___arm64 {
    struct {
        unsigned long tp_value;
    } uw;
};

struct task_struct___x86 {
    struct thread_struct___x86 thread;
};

struct task_struct___arm64 {
    struct thread_struct___arm64 thread;
};

struct super_block___user {
    unsigned long s_magic;
};

struct inode___user {
    struct super_block___user *i_sb;
};

struct file___user {
    struct inode___user *f_inode;
};

struct vm_area_struct___user {
    unsigned long vm_start;
    unsigned long vm_end;
    void *anon_vma;
    struct file___user *vm_file;
};

#pragma clang attribute pop

// Places in pt_regs.
#define REGISTER_FP (IS_X86 ? 4 : 29)
#define REGISTER_PC (IS_X86 ? 16 : 32)
#define REGISTER_SP (IS_X86 ? 19 : 31)

static __always_inline __u64 thread_pointer_of(const void *task) {
    const struct task_struct___x86 *x86 = task;
    const struct task_struct___arm64 *arm64 = task;
    if (IS_X86)
        return BPF_CORE_READ(x86, thread.fsbase);
    return BPF_CORE_READ(arm64, thread.uw.tp_value);
}

#ifdef READS_SLEEPERS
// Reading a file's pages could wait for its file system for ever. A program's data is such a
// mapping too, but its pages that were written to are in memory, and only FUSE is in a workload's
// hands.
static long note_if_safe(void *task, const struct vm_area_struct___user *mapping,
                         UserThread **thread) {
    enum { FUSE_MAGIC = 0x65735546 };
    if (mapping->vm_file && (!mapping->anon_vma ||
                             BPF_CORE_READ(mapping, vm_file, f_inode, i_sb, s_magic) == FUSE_MAGIC))
        return 0;
    (*thread)->safe_start = mapping->vm_start;
    (*thread)->safe_end = mapping->vm_end;
    return 0;
}

// False if the bytes can't be had. `size` is above 0.
static __always_inline bool read_user(UserThread *thread, struct task_struct *task, void *into,
                                      __u32 size, __u64 address) {
    UserThread *found = thread;
    if (address - thread->safe_start >= thread->safe_end - thread->safe_start)
        bpf_find_vma(task, address, note_if_safe, &found, 0);
    return address >= thread->safe_start && address + size <= thread->safe_end &&
           bpf_copy_from_user_task(into, size, (void *)address, task, 0) == 0;
}
#else
// False if the bytes can't be had, as when their page is absent.
static __always_inline bool read_user(UserThread *thread, struct task_struct *task, void *into,
                                      __u32 size, __u64 address) {
    return bpf_probe_read_user(into, size, (void *)address) == 0;
}
#endif

// 0 if it can't be had.
static __always_inline __u64 user_word(UserThread *thread, struct task_struct *task,
                                       __u64 address) {
    __u64 word = 0;
    return read_user(thread, task, &word, sizeof word, address) ? word : 0;
}

// REPEAT calls a STEP, which has `round` and `at`, until that returns 1. The verifier must check a
// step only once, or the rounds are too many for it. Linux 5.10 has no bpf_loop, but it does so for
// a global function, which can't be given a pointer.
typedef struct {
    UserThread *thread;
    struct task_struct *task;
} StepContext;

#ifdef READS_SLEEPERS
#define REPEAT(most, step, context) bpf_loop(most, step, context, 0)
#define STEP(name) static long name(__u32 round, const StepContext *at)
#else
PER_CPU(UserThread, threads);

#define REPEAT(most, step, context)                                                                \
    for (__u32 round = 0; round < (most) && !step(round); round++)                                 \
    (void)(context)
#define STEP(name)                                                                                 \
    static __always_inline int name##_at(__u32 round, const StepContext *at);                      \
    __noinline int name(__u32 round) {                                                             \
        StepContext at = {.thread = on_this_cpu(&threads)};                                        \
        return at.thread ? name##_at(round, &at) : 1;                                              \
    }                                                                                              \
    static __always_inline int name##_at(__u32 round, const StepContext *at)
#endif
