// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What all programs need: cgroups, the ledger, and the few kernel fields that they read. The kernel
// fills in the offsets as it loads them.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "collectors/bpf/shared.h"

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

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct signal_struct {
    int nr_threads;
};

struct rq {
    __u64 clock;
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

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct task_struct {
    unsigned int flags;
    struct sched_entity se;
    int pid;
    struct css_set *cgroups;
    struct signal_struct *signal;
};

#pragma clang attribute pop

// Only programs that say this may read kernel memory.
char program_license[] SEC("license") = "GPL";

// By cgroup id. Only cgroups that have an entry are charged.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(key_size, sizeof(__u64));
} ledger SEC(".maps");

#define PERF_CONTROLLER bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id)

static __always_inline const struct cgroup *cgroup_of(const struct task_struct *task, bool is_v1) {
    return is_v1 ? task->cgroups->subsys[PERF_CONTROLLER]->cgroup : task->cgroups->dfl_cgrp;
}

// A cgroup and its ancestors, by ids from the root down. Ids outlast the cgroups; pointers don't.
typedef struct {
    __u64 leaf;
    __u64 count; // may be more than there are ids
    __u64 ids[MAX_CGROUP_LEVELS];
} Lineage;

// For a cgroup too deep to climb from: a container can nest as many as it likes.
static __always_inline void lineage_read_top(Lineage *lineage, const struct cgroup *cgroup) {
    bpf_core_read(lineage->ids, sizeof lineage->ids, &cgroup->ancestors);
    for (int level = 0; level < MAX_CGROUP_LEVELS; level++) {
        const struct cgroup *ancestor = ((const struct cgroup **)lineage->ids)[level];
        lineage->ids[level] = BPF_CORE_READ(ancestor, kn, id);
    }
}

static __always_inline void lineage_read(Lineage *lineage, const struct cgroup *cgroup) {
    __u64 count = (__u64)(__u32)cgroup->level + 1;
    lineage->leaf = cgroup->kn->id;
    lineage->count = count;
    if (count > MAX_CGROUP_LEVELS) {
        lineage_read_top(lineage, cgroup);
        return;
    }
    for (__u64 step = 1; step <= MAX_CGROUP_LEVELS; step++) {
        lineage->ids[(count - step) % MAX_CGROUP_LEVELS] = cgroup->kn->id;
        if (step == count)
            return;
        cgroup = cgroup->self.parent->cgroup;
    }
}
