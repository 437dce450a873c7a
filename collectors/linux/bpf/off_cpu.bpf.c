// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Times each sleep, and has the kernel sample the stack of a few as their threads run again.
// This costs at every switch, and misses a sleep that never ends, so it is only for the hosts where
// sweep.bpf.c can't serve.
//
// With a period T, a sleep of length d is sampled with the probability min(1, d/T), and weighs
// max(d, T). So its expected weight is d, whatever T is, and T can follow the load: it doubles with
// every few samples that are ahead of the allowed rate.
#include "collectors/linux/bpf/reasons.bpf.h"
#include "collectors/linux/bpf/sweep_shared.h"

enum { SAMPLES_PER_DOUBLING = 3, MAX_DOUBLINGS = 24 };

typedef struct {
    __u64 start_ns;
    __u64 end_ns; // 0 until it is woken
    __u64 reason;
} Sleep;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, Sleep);
} sleeps SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, OffCpuPace);
} pace SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, const struct task_struct *prev) {
    __u32 state = state_of(prev);
    if (preempt || state == TASK_RUNNING || state & TASK_DEAD || prev->flags & PF_KTHREAD)
        return 0;
    __u32 tid = (__u32)prev->pid;
    Sleep sleep = {.start_ns = bpf_ktime_get_ns(), .reason = reason_of(prev, false)};
    if (bpf_map_update_elem(&sleeps, &tid, &sleep, BPF_ANY) == 0)
        return 0;
    OffCpuPace *limit = bpf_map_lookup_elem(&pace, &(__u32){0});
    if (limit)
        INCREMENT(limit->lost);
    return 0;
}

// From here on it waits for a CPU, and is no longer blocked.
SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, const struct task_struct *task) {
    Sleep *sleep = bpf_map_lookup_elem(&sleeps, &(__u32){(__u32)task->pid});
    if (sleep && !sleep->end_ns)
        sleep->end_ns = bpf_ktime_get_ns();
    return 0;
}

// The thread runs again, and its stack is still as it slept.
static __always_inline int resume(void *ctx) {
    __u32 tid = (__u32)bpf_get_current_pid_tgid();
    const Sleep *sleep = bpf_map_lookup_elem(&sleeps, &tid);
    OffCpuPace *limit = bpf_map_lookup_elem(&pace, &(__u32){0});
    if (!sleep || !limit)
        return 0;
    __u64 now_ns = sleep->end_ns ?: bpf_ktime_get_ns();
    __u64 slept_ns = now_ns > sleep->start_ns ? now_ns - sleep->start_ns : 0;
    OffCpuSample sample = {.reason =
                               sleep->reason < BLOCKED_REASONS ? sleep->reason : BLOCKED_OTHER};
    bpf_map_delete_elem(&sleeps, &tid);
    if (!limit->interval_ns)
        return 0;

    __u64 paid_until_ns = limit->paid_until_ns > now_ns ? limit->paid_until_ns : now_ns;
    __u64 doublings = (paid_until_ns - now_ns) / (SAMPLES_PER_DOUBLING * limit->interval_ns);
    __u64 period_ns = limit->interval_ns << (doublings < MAX_DOUBLINGS ? doublings : MAX_DOUBLINGS);
    __u64 chance = (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    if (chance % period_ns >= slept_ns)
        return 0;
    limit->paid_until_ns = paid_until_ns + limit->interval_ns;
    sample.weight_ns = slept_ns > period_ns ? slept_ns : period_ns;
    bpf_perf_event_output(ctx, &outputs, BPF_F_CURRENT_CPU, &sample, sizeof sample);
    return 0;
}

// Since Linux 6.16.
SEC("tp_btf/sched_exit_tp")
int on_resume(void *ctx) {
    return resume(ctx);
}

// Before that, the return of finish_task_switch. At its entry, Linux 5.10 may still have the CPU's
// events switched off for a change of cgroup.
SEC("kretprobe")
int on_resume_probed(void *ctx) {
    return resume(ctx);
}
