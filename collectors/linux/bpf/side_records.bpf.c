// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Runs when a sampling event fires. If the thread has a side record it writes that to the ring,
// and the kernel's own sample follows that.
#include "collectors/linux/bpf/runtimes.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, PidNamespace);
} pid_namespace SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

// 0 outside the exporter's namespace.
static __always_inline __u32 current_pid(void) {
    const PidNamespace *own = bpf_map_lookup_elem(&pid_namespace, &(__u32){0});
    struct bpf_pidns_info ids = {0};
    if (!own || !own->inode)
        return (__u32)(bpf_get_current_pid_tgid() >> 32);
    bpf_get_ns_current_pid_tgid(own->device, own->inode, &ids, sizeof ids);
    return ids.tgid;
}

// The event's own registers may be the kernel's. Before Linux 5.15 the record goes without.
static __always_inline void take_user_registers(UserThread *thread) {
    thread->pc = thread->sp = thread->fp = 0;
    if (!bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs))
        return;
    const __u64 *saved = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
    thread->pc = kernel_word_at(saved + REGISTER_PC);
    thread->sp = kernel_word_at(saved + REGISTER_SP);
    thread->fp = kernel_word_at(saved + REGISTER_FP);
}

SEC("perf_event")
int on_sample(void *ctx) {
    enum { KEEP_SAMPLE = 1 };
    const RuntimePlan *plan = bpf_map_lookup_elem(&runtime_plans, &(__u32){current_pid()});
    struct task_struct *task = (void *)bpf_get_current_task();
    UserThread *thread = plan || pending_return_of(task) ? on_this_cpu(&threads) : NULL;
    if (!thread)
        return KEEP_SAMPLE;
    take_user_registers(thread);
    take_side_record(thread, task, plan);
    __u64 count = *(volatile __u32 *)&thread->record.count;
    if (count <= SIDE_WORDS)
        bpf_perf_event_output(ctx, &outputs, BPF_F_CURRENT_CPU, &thread->record,
                              SIDE_RECORD_SIZE(count));
    return KEEP_SAMPLE;
}
