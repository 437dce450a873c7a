// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel's side of cgroup_set.h: finds the cgroups that pay for a task, and takes in new ones.
// All loaded programs share these maps, so whichever sees a cgroup first does the work for all.
//
// The cache's slots are filled only by programs that run with interrupts off. Any other program can
// be interrupted by those, so it takes SPARE_SLOT, or needs no slot.
//
// Loops are in global functions, here and in the other programs, because the verifier goes through
// such a function only once. Linux 5.10 lets them take nothing but numbers. But a call is dear, so
// a switch makes none for the usual case.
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
PER_CPU(Announcement, drafts); // the kernel makes one cgroup at a time

typedef struct {
    __u64 pid;
    __u64 cgroup_id;
    const struct cgroup *cgroup;
    bool takes_spare_slot;
} TaskInCgroup;

static __always_inline TaskInCgroup task_from(const struct task_struct *task) {
    const struct cgroup *cgroup = cgroup_of_task(task);
    return (TaskInCgroup){.pid = (__u32)task->pid, .cgroup_id = cgroup->kn->id, .cgroup = cgroup};
}

// For the programs that can be interrupted, of which only one may use it at a time.
static __always_inline TaskInCgroup current_task(void) {
    const struct cgroup *cgroup = cgroup_of_task_at(bpf_get_current_task());
    return (TaskInCgroup){.pid = (__u32)bpf_get_current_pid_tgid(),
                          .cgroup_id = BPF_CORE_READ(cgroup, kn, id),
                          .cgroup = cgroup,
                          .takes_spare_slot = true};
}

static __always_inline const struct cgroup *parent_of(const struct cgroup *cgroup) {
    return (const struct cgroup *)BPF_CORE_READ(cgroup, self.parent); // a cgroup begins with `self`
}

__noinline int read_lineage(__u64 slot, __u64 leaf) {
    LineageCache *cache = on_this_cpu(&lineages);
    if (!cache || slot > SPARE_SLOT)
        return 0;
    Lineage *lineage = &cache->recent[slot];
    const struct cgroup *cgroup = (const struct cgroup *)cache->cgroup_addresses[slot];
    __u64 count = (__u64)(__u32)BPF_CORE_READ(cgroup, level) + 1;
    barrier_var(count); // or clang bounds half of it, which Linux 6.1's verifier can't follow
    if (count > MAX_CGROUP_LEVELS)
        count = MAX_CGROUP_LEVELS;
    lineage->leaf = lineage->innermost = leaf;
    lineage->is_in_root = count == 1;
    lineage->count = 0;

    // Before Linux 6.1 a cgroup has the ids of its ancestors, and since then their addresses.
    const struct cgroup___old *old = (const struct cgroup___old *)cgroup;
    bool has_ids = bpf_core_field_exists(old->ancestor_ids);
    __u32 size = (__u32)(count * sizeof(__u64));
    if (has_ids)
        bpf_core_read(lineage->ids, size, &old->ancestor_ids);
    else
        bpf_core_read(lineage->ids, size, &cgroup->ancestors);
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < count; level++) {
        __u64 id = lineage->ids[level];
        if (!has_ids)
            id = BPF_CORE_READ((const struct cgroup *)id, kn, id);
        if (bpf_map_lookup_elem(&cgroups, &id))
            lineage->ids[lineage->count++ % MAX_CGROUP_LEVELS] = lineage->innermost = id;
    }
    return 0;
}

// Ids rise in even steps, which a plain remainder would put in few slots.
static __always_inline __u64 slot_for(TaskInCgroup task) {
    if (task.takes_spare_slot)
        return SPARE_SLOT;
    return (task.cgroup_id * 0x9e3779b97f4a7c15 >> 48) % RECENT_LINEAGES;
}

// Makes `lineage` that of the task.
static __always_inline void lineage_follow(Lineage *lineage, TaskInCgroup task) {
    if (lineage->leaf == task.cgroup_id)
        return;
    LineageCache *cache = on_this_cpu(&lineages);
    if (!cache)
        return;
    __u64 slot = slot_for(task);
    const Lineage *recent = &cache->recent[slot];
    if (recent->leaf != task.cgroup_id) {
        cache->cgroup_addresses[slot] = (__u64)task.cgroup;
        read_lineage(slot, task.cgroup_id);
    }
    lineage->leaf = recent->leaf;
    lineage->innermost = recent->innermost;
    lineage->is_in_root = recent->is_in_root;
    lineage->count = recent->count;
    lineage->ids[0] = recent->ids[0];
    for (__u32 level = 1; level < MAX_CGROUP_LEVELS && level < recent->count; level++)
        lineage->ids[level] = recent->ids[level];
}

// So that this CPU sees what the exporter has changed in the set.
static __always_inline void forget_lineages(void) {
    LineageCache *cache = on_this_cpu(&lineages);
    for (int slot = 0; cache && slot <= SPARE_SLOT; slot++)
        cache->recent[slot].leaf = 0;
}

// The level of our root above a new cgroup; -1 if that cgroup can't be selected.
__noinline int find_root_level(__u64 parent_address) {
    const struct cgroup *cgroup = (const struct cgroup *)parent_address;
    for (__u32 step = 0; cgroup && step < MAX_CGROUP_LEVELS; step++) {
        __u64 id = BPF_CORE_READ(cgroup, kn, id);
        const CgroupEntry *entry = bpf_map_lookup_elem(&cgroups, &id);
        if (entry && entry->is_sealed)
            return -1;
        if (id == settings.root_id)
            return BPF_CORE_READ(cgroup, level);
        cgroup = parent_of(cgroup);
    }
    return -1;
}

// A new cgroup joins the set before it can hold a task. The exporter keeps or removes it.
static __always_inline int take_in(const struct cgroup *cgroup, const char *path,
                                   ProgramGlobals *globals) {
    Announcement *draft = on_this_cpu(&drafts);
    __u64 id = cgroup->kn->id;
    if (!draft || !is_our_hierarchy(cgroup) || cgroup->level >= MAX_CGROUP_LEVELS ||
        bpf_map_lookup_elem(&cgroups, &id))
        return 0;
    int root_level = find_root_level((__u64)parent_of(cgroup));
    __u64 length = (__u64)bpf_probe_read_kernel_str(draft->path, sizeof draft->path, path);
    if (root_level < 0 || length >= sizeof draft->path)
        return 0;
    draft->id = id;
    draft->born_ns = bpf_ktime_get_ns();
    draft->root_level = (__u64)root_level;

    if (bpf_map_update_elem(&cgroups, &id, &(CgroupEntry){0}, BPF_NOEXIST)) {
        INCREMENT(globals->dropped);
    } else if (bpf_ringbuf_output(&announcements, draft,
                                  __builtin_offsetof(Announcement, path) + length, 0)) {
        bpf_map_delete_elem(&cgroups, &id);
        INCREMENT(globals->dropped);
    }
    return 0;
}
