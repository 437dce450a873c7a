// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel's side of cgroup_set.h: finds the cgroups that pay for a task, and takes in new ones.
// All loaded programs share these maps, so whichever sees a cgroup first does the work for all.
//
// Loops are in global functions, here and in the other programs, because the verifier goes through
// such a function only once. Linux 5.10 lets them take nothing but numbers.
#pragma once

#include "collectors/linux/bpf/kernel.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u64);
    __type(value, CgroupEntry);
} cgroups SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} announcements SEC(".maps");

PER_CPU(LineageCache, lineages);
PER_CPU(Announcement, drafts);

#define PERF_CONTROLLER bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id)

typedef struct {
    __u64 pid;
    __u64 cgroup_id;
    const struct cgroup *cgroup;
} Task;

static __always_inline Task task_from(const struct task_struct *task) {
    const struct css_set *set = task->cgroups;
    const struct cgroup *cgroup =
        settings.is_v1 ? set->subsys[PERF_CONTROLLER]->cgroup : set->dfl_cgrp;
    return (Task){(__u32)task->pid, cgroup->kn->id, cgroup};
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

static __always_inline Task current_task(void) {
    const struct cgroup *cgroup = cgroup_of_task_at(bpf_get_current_task());
    return (Task){(__u32)bpf_get_current_pid_tgid(), BPF_CORE_READ(cgroup, kn, id), cgroup};
}

static __always_inline bool is_our_hierarchy(const struct cgroup *cgroup) {
    return settings.is_v1 ? cgroup->root->subsys_mask >> PERF_CONTROLLER & 1
                          : cgroup->root->hierarchy_id == 0;
}

// Reads the ids from the root down to the cgroup itself, and returns how many.
__noinline int read_ancestors(void) {
    LineageCache *cache = on_this_cpu(&lineages);
    if (!cache)
        return 0;
    const struct cgroup *cgroup = (const struct cgroup *)cache->cgroup_address;
    __u64 count = (__u64)(__u32)BPF_CORE_READ(cgroup, level) + 1;
    barrier_var(count); // or clang bounds half of it, which Linux 6.1's verifier can't follow
    if (count > MAX_CGROUP_LEVELS)
        count = MAX_CGROUP_LEVELS;
    __u32 size = (__u32)(count * sizeof(__u64));
    const struct cgroup___old *old = (const struct cgroup___old *)cgroup;
    if (bpf_core_field_exists(old->ancestor_ids)) {
        bpf_core_read(cache->ancestors, size, &old->ancestor_ids);
        return (int)count;
    }
    bpf_core_read(cache->ancestors, size, &cgroup->ancestors);
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < count; level++) {
        const struct cgroup *ancestor = (const struct cgroup *)cache->ancestors[level];
        cache->ancestors[level] = BPF_CORE_READ(ancestor, kn, id);
    }
    return (int)count;
}

// Ids rise in even steps, which a plain remainder would put in few slots.
static __always_inline Lineage *recent_lineage(LineageCache *cache, __u64 leaf) {
    return &cache->recent[(leaf * 0x9e3779b97f4a7c15 >> 48) % RECENT_LINEAGES];
}

__noinline int read_lineage(__u64 leaf) {
    LineageCache *cache = on_this_cpu(&lineages);
    if (!cache)
        return 0;
    Lineage *lineage = recent_lineage(cache, leaf);
    lineage->leaf = lineage->innermost = leaf;
    lineage->count = (__u32)read_ancestors();
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < lineage->count; level++) {
        lineage->ids[level] = cache->ancestors[level];
        if (bpf_map_lookup_elem(&cgroups, &lineage->ids[level]))
            lineage->innermost = lineage->ids[level];
        else
            lineage->ids[level] = 0;
    }
    return 0;
}

// Makes `lineage` that of the task.
static __always_inline void lineage_follow(Lineage *lineage, Task task) {
    if (lineage->leaf == task.cgroup_id)
        return;
    LineageCache *cache = on_this_cpu(&lineages);
    if (!cache)
        return;
    const Lineage *recent = recent_lineage(cache, task.cgroup_id);
    if (recent->leaf != task.cgroup_id) {
        cache->cgroup_address = (__u64)task.cgroup;
        read_lineage(task.cgroup_id);
    }
    lineage->leaf = recent->leaf;
    lineage->innermost = recent->innermost;
    lineage->count = recent->count;
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < recent->count; level++)
        lineage->ids[level] = recent->ids[level];
}

// So that this CPU sees what the exporter has changed in the set.
static __always_inline void forget_lineages(void) {
    LineageCache *cache = on_this_cpu(&lineages);
    for (int slot = 0; cache && slot < RECENT_LINEAGES; slot++)
        cache->recent[slot].leaf = 0;
}

// The level of our root above a new cgroup; -1 if that cgroup can't be selected.
__noinline int find_root_level(void) {
    int parents = read_ancestors() - 1;
    const LineageCache *cache = on_this_cpu(&lineages);
    for (int level = MAX_CGROUP_LEVELS - 1; cache && level >= 0; level--) {
        if (level >= parents)
            continue;
        const CgroupEntry *entry = bpf_map_lookup_elem(&cgroups, &cache->ancestors[level]);
        if (entry && entry->is_sealed)
            return -1;
        if (cache->ancestors[level] == settings.root_id)
            return level;
    }
    return -1;
}

// A new cgroup joins the set before it can hold a task. The exporter keeps or removes it.
SEC("tp_btf/cgroup_mkdir")
int BPF_PROG(on_mkdir, const struct cgroup *cgroup, const char *path) {
    LineageCache *cache = on_this_cpu(&lineages);
    Announcement *draft = on_this_cpu(&drafts);
    __u64 id = cgroup->kn->id;
    if (!cache || !draft || !is_our_hierarchy(cgroup) || cgroup->level >= MAX_CGROUP_LEVELS ||
        bpf_map_lookup_elem(&cgroups, &id))
        return 0;
    cache->cgroup_address = (__u64)cgroup;
    int root_level = find_root_level();
    __u64 length = (__u64)bpf_probe_read_kernel_str(draft->path, sizeof draft->path, path);
    if (root_level < 0 || length >= sizeof draft->path)
        return 0;
    draft->id = id;
    draft->born_ns = bpf_ktime_get_ns();
    draft->root_level = (__u64)root_level;

    if (bpf_map_update_elem(&cgroups, &id, &(CgroupEntry){0}, BPF_NOEXIST)) {
        INCREMENT(globals.dropped);
    } else if (bpf_ringbuf_output(&announcements, draft,
                                  __builtin_offsetof(Announcement, path) + length, 0)) {
        bpf_map_delete_elem(&cgroups, &id);
        INCREMENT(globals.dropped);
    }
    return 0;
}
