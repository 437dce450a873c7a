// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Charges what the per-CPU counters counted to the cgroup that held the CPU meanwhile.
// No two of these programs interleave on one CPU: all but `catch_up` run with interrupts off.
// The two that every switch needs are global, so that the verifier goes through them once.
#include "collectors/bpf/kernel.bpf.h"

enum { ERROR_NO_ENTRY = 2 };

typedef struct {
    Lineage holder;
    int holder_pid;
    __u64 known; // a bit for each counter whose last reading is valid
    __u64 last[MAX_ENTRY_WORDS];
    __u64 deltas[MAX_ENTRY_WORDS];
    __u64 zeros[MAX_ENTRY_WORDS];
    Announcement announcement;
} CpuState;

const volatile AttributionSettings settings;
AttributionNews news;

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, CpuState);
} cpu_states SEC(".maps");

// By CPU, then by counter.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(int));
} counters SEC(".maps");

// Cgroups below which nothing is selected, so that what a container does inside costs nothing.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, __u64);
    __type(value, __u8);
} sealed SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 128 << 10);
} announcements SEC(".maps");

static __always_inline CpuState *this_cpu(void) {
    return bpf_map_lookup_elem(&cpu_states, &(__u32){0});
}

static __always_inline void advance(CpuState *cpu, __u32 word, __u64 now, __u64 mask) {
    cpu->deltas[word] = (now - cpu->last[word]) & mask;
    cpu->last[word] = now;
}

// A counter that was just opened, or failed last time, only gets its baseline. Masks stand in for
// branches, since Linux 6.1's verifier would follow each combination of them.
__noinline int read_counters(void) {
    CpuState *cpu = this_cpu();
    if (!cpu)
        return 0;
    __u64 first = (__u64)bpf_get_smp_processor_id() * settings.counter_count;
    __u64 known = cpu->known;
    __u64 failed = 0;
    long errors = 0;
    __u32 word = 0;
    for (__u32 i = 0; i < MAX_BPF_COUNTERS && i < settings.counter_count; i++) {
        struct bpf_perf_event_value now;
        long result = bpf_perf_event_read_value(&counters, first + i, &now, sizeof now);
        long failure_mask = result >> 63;
        __asm__ volatile("" : "+r"(failure_mask)); // or clang would make a branch of it
        errors |= failure_mask & (result + ERROR_NO_ENTRY);
        failed |= (__u64)failure_mask & 1ULL << i;
        __u64 mask = (__u64)((long)((known & ~failed) << (63 - i)) >> 63);
        __asm__ volatile("" : "+r"(mask));
        advance(cpu, word++, now.counter, mask);
        if (settings.leaders >> i & 1) {
            advance(cpu, word++, now.enabled, mask);
            advance(cpu, word++, now.running, mask);
        }
    }
    cpu->known = ~failed;
    if (errors)
        __sync_fetch_and_add(&news.read_errors, 1);
    return 0;
}

__noinline int charge_holder(void) {
    CpuState *cpu = this_cpu();
    if (!cpu)
        return 0;
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < cpu->holder.count; level++) {
        __u64 *entry = bpf_map_lookup_elem(&ledger, &cpu->holder.ids[level]);
        if (!entry)
            continue;
        for (__u32 word = 0; word < MAX_ENTRY_WORDS && word < settings.word_count; word++)
            entry[word] += cpu->deltas[word];
    }
    return 0;
}

// The holder is remembered, since a task that has been moved no longer tells where it ran.
static __always_inline void hand_over(const struct task_struct *from, const struct task_struct *to,
                                      bool always) {
    CpuState *cpu = this_cpu();
    if (!cpu)
        return;
    // Some kernels leave a few switches unreported. The task that is here now has had the CPU
    // since.
    if (from->pid != cpu->holder_pid)
        lineage_read(&cpu->holder, cgroup_of(from, settings.is_v1));
    cpu->holder_pid = to->pid;
    const struct cgroup *cgroup = cgroup_of(to, settings.is_v1);
    if (cgroup->kn->id == cpu->holder.leaf && !always)
        return;
    read_counters();
    charge_holder();
    lineage_read(&cpu->holder, cgroup);
}

static __always_inline bool is_our_hierarchy(const struct cgroup *cgroup) {
    return settings.is_v1 ? cgroup->root->subsys_mask >> PERF_CONTROLLER & 1
                          : cgroup->root->hierarchy_id == 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, const struct task_struct *prev,
             const struct task_struct *next) {
    hand_over(prev, next, false);
    return 0;
}

// The exporter runs this on each CPU, for tasks that never leave it.
SEC("raw_tp")
int catch_up(void *ctx) {
    const struct task_struct *task = bpf_get_current_task_btf();
    hand_over(task, task, true);
    return 0;
}

// Moving a task makes no switch. No program can reach another CPU, so there the exporter helps.
SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_move, const struct cgroup *cgroup, const char *path,
             const struct task_struct *task) {
    if (!is_our_hierarchy(cgroup))
        return 0;
    const struct task_struct *mover = bpf_get_current_task_btf();
    hand_over(mover, mover, false);
    if (task != mover || task->signal->nr_threads > 1) {
        __sync_fetch_and_add(&news.moves, 1);
        bpf_ringbuf_output(&announcements, &(__u64){0}, sizeof(__u64), 0);
    }
    return 0;
}

// The level of our root above the new cgroup; -1 if that can't be selected.
static __always_inline int level_of_root(const struct cgroup *cgroup) {
    for (int step = 1; step < MAX_CGROUP_LEVELS && cgroup->level > 0; step++) {
        cgroup = cgroup->self.parent->cgroup;
        __u64 id = cgroup->kn->id;
        if (bpf_map_lookup_elem(&sealed, &id))
            return -1;
        if (id == settings.root_id)
            return cgroup->level;
    }
    return -1;
}

// Each new cgroup gets an entry before it can hold a task. The exporter keeps or removes it.
SEC("tp_btf/cgroup_mkdir")
int BPF_PROG(on_mkdir, const struct cgroup *cgroup, const char *path) {
    CpuState *cpu = this_cpu();
    if (!cpu || !is_our_hierarchy(cgroup))
        return 0;

    int root_level = level_of_root(cgroup);
    Announcement *message = &cpu->announcement;
    __u64 size = (__u64)bpf_probe_read_kernel_str(message->path, sizeof message->path, path);
    if (root_level < 0 || size >= sizeof message->path)
        return 0;
    message->id = cgroup->kn->id;
    message->born_ns = bpf_ktime_get_ns();
    message->root_level = (__u64)root_level;

    if (bpf_map_update_elem(&ledger, &message->id, cpu->zeros, BPF_NOEXIST)) {
        __sync_fetch_and_add(&news.turned_away, 1);
    } else if (bpf_ringbuf_output(&announcements, message,
                                  __builtin_offsetof(Announcement, path) + size, 0)) {
        bpf_map_delete_elem(&ledger, &message->id);
        __sync_fetch_and_add(&news.turned_away, 1);
    }
    return 0;
}
