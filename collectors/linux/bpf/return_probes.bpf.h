// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A uretprobe replaces a return address on the stack, and the kernel keeps the real one in a list
// of the thread's. A side record brings those to the unwinder.
#pragma once

#include "collectors/linux/bpf/user_thread.bpf.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct return_instance {
    unsigned long stack;
    unsigned long orig_ret_vaddr;
    struct return_instance *next;
};

struct uprobe_task {
    struct return_instance *return_instances;
};

struct task_struct___probed {
    struct uprobe_task *utask;
};

#pragma clang attribute pop

// The innermost, or NULL.
static __always_inline const struct return_instance *pending_return_of(const void *task) {
    const struct task_struct___probed *probed = task;
    if (!bpf_core_field_exists(probed->utask))
        return NULL;
    const struct uprobe_task *state = BPF_CORE_READ(probed, utask);
    return state ? BPF_CORE_READ(state, return_instances) : NULL;
}

static __always_inline void take_pending_returns(SideRecord *record, const void *task) {
    const struct return_instance *pending = pending_return_of(task);
    PendingReturn *taken = (PendingReturn *)record->words;
    for (__u32 i = 0; i < MAX_PENDING_RETURNS && pending; i++) {
        taken[i] = (PendingReturn){.entry_sp = BPF_CORE_READ(pending, stack),
                                   .address = BPF_CORE_READ(pending, orig_ret_vaddr)};
        record->count += sizeof *taken / sizeof(__u64);
        pending = BPF_CORE_READ(pending, next);
    }
}
