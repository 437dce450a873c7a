// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What all programs start from: the few kernel fields that they read, whose offsets libbpf fills in
// from the kernel's BTF, and their variables. A name with ___old is the type as older kernels have
// it.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "collectors/linux/bpf/shared.h"

enum { TASK_RUNNING = 0, TASK_INTERRUPTIBLE = 1, TASK_UNINTERRUPTIBLE = 2, TASK_DEAD = 0x80 };
enum { PF_EXITING = 0x4, PF_IO_WORKER = 0x10, PF_MEMALLOC = 0x800, PF_KTHREAD = 0x00200000 };
enum cgroup_subsys_id { perf_event_cgrp_id };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernfs_node {
    __u64 id;
};

struct cgroup_root {
    unsigned int subsys_mask;
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    int level;
    struct kernfs_node *kn;
    struct cgroup_root *root;
    struct cgroup *ancestors[];
};

struct cgroup___old {
    int level;
    __u64 ancestor_ids[];
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct signal_struct {
    int nr_threads;
    struct mm_struct *oom_mm;
};

struct rq {
    __u64 nr_switches;
    __u64 clock;
    __u64 clock_task;
    __u64 clock_pelt;
    unsigned long lost_idle_time;
};

struct cfs_rq {
    struct rq *rq;
    int throttle_count;
    __u64 throttled_clock_pelt;
    __u64 throttled_clock_pelt_time;
    __u64 throttled_clock_self;
    __u64 throttled_clock_self_time;
};

struct cfs_rq___old {
    __u64 throttled_clock_task;
    __u64 throttled_clock_task_time;
};

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct sched_ext_entity {
    __u32 flags;
};

struct inode {
    unsigned short i_mode;
};

struct file {
    struct inode *f_inode;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct pt_regs___x86 {
    unsigned long di;
    unsigned long orig_ax;
};

struct pt_regs___arm64 {
    __u64 orig_x0;
    int syscallno;
};

struct thread_info {
    unsigned long flags;
    __u32 status;
    __u32 cpu;
};

struct task_struct {
    struct thread_info thread_info;
    void *stack;
    unsigned int in_iowait : 1;
    unsigned int in_memstall : 1;
    unsigned int frozen : 1;
    struct files_struct *files;
    unsigned int __state; // NOLINT(bugprone-reserved-identifier,cert-dcl*): the kernel's name
    unsigned int flags;
    int prio;
    int on_cpu;
    unsigned long nvcsw;
    unsigned long nivcsw;
    struct sched_entity se;
    struct sched_ext_entity scx;
    int pid;
    struct css_set *cgroups;
    struct signal_struct *signal;
};

struct task_struct___old {
    long state;
    unsigned int cpu;
};

typedef struct {
    __u64 word;
} local64_t;

struct perf_event {
    local64_t count;
};

struct bpf_event_entry {
    struct perf_event *event;
};

struct bpf_array {
    void *ptrs[1];
};

struct timespec64 {
    __s64 tv_sec;
};

struct bpf_iter__task {
    void *meta;
    struct task_struct *task;
};

#pragma clang attribute pop

#define IS_X86 bpf_core_field_exists(struct pt_regs___x86, orig_ax)

static __always_inline __u32 state_of(const struct task_struct *task) {
    if (bpf_core_field_exists(task->__state))
        return task->__state;
    return (__u32)((const struct task_struct___old *)task)->state;
}

#ifdef HAS_CAST
// Since Linux 6.2. It only tells the verifier a type, so that the word takes one load and no call.
extern void *bpf_rdonly_cast(const void *address, __u32 type) __ksym;

static __always_inline __u64 kernel_word_at(const void *address) {
    const struct timespec64 *any_that_begins_with_a_word =
        bpf_rdonly_cast(address, (__u32)bpf_core_type_id_kernel(struct timespec64));
    return (__u64)any_that_begins_with_a_word->tv_sec;
}
#else
// 0 if nothing is mapped there.
static __always_inline __u64 kernel_word_at(const void *address) {
    __u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof word, address);
    return word;
}
#endif

// Only programs that say this may read kernel memory.
char program_license[] SEC("license") = "GPL";

const volatile ProgramSettings settings;

#define PERF_CONTROLLER bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id)

static __always_inline const struct cgroup *cgroup_of_task(const struct task_struct *task) {
    const struct css_set *set = task->cgroups;
    return settings.is_v1 ? set->subsys[PERF_CONTROLLER]->cgroup : set->dfl_cgrp;
}

// Slower, for a task that is known only by its address.
static __always_inline const struct cgroup *cgroup_of_task_at(__u64 address) {
    const struct task_struct *task = (const struct task_struct *)address;
    const struct css_set *set = BPF_CORE_READ(task, cgroups);
    if (!settings.is_v1)
        return BPF_CORE_READ(set, dfl_cgrp);
    const struct cgroup_subsys_state *state = NULL;
    bpf_probe_read_kernel(&state, sizeof(void *), &set->subsys[PERF_CONTROLLER]);
    return BPF_CORE_READ(state, cgroup);
}

static __always_inline bool is_our_hierarchy(const struct cgroup *cgroup) {
    return settings.is_v1 ? cgroup->root->subsys_mask >> PERF_CONTROLLER & 1
                          : cgroup->root->hierarchy_id == 0;
}

// Relaxed and without a result, it is the one atomic instruction that Linux 5.10 has.
#define INCREMENT(variable) ((void)__atomic_fetch_add(&(variable), 1, __ATOMIC_RELAXED))

// Declares an array with one value for each CPU.
#define PER_CPU(Type, name)                                                                        \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                                   \
        __uint(max_entries, 1);                                                                    \
        __type(key, __u32);                                                                        \
        __type(value, Type);                                                                       \
    } name SEC(".maps")

static __always_inline void *on_this_cpu(void *per_cpu_array) {
    return bpf_map_lookup_elem(per_cpu_array, &(__u32){0});
}
