// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Counts what explains a wait for memory or the disk: whose requests each disk serves, who reclaims
// memory, and whose processes are killed for it. It charges the task's cgroup in our own hierarchy,
// so it needs no controller.
#include "collectors/linux/bpf/reasons.bpf.h"
#include "collectors/linux/bpf/stalls_shared.h"

enum { SLOT_BITS = 13, OPERATION_MASK = 0xff, OPERATION_READ = 0, OPERATION_WRITE = 1 };
enum { X86_IO_SUBMIT = 209, ARM64_IO_SUBMIT = 2, IO_URING_ENTER = 426 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct blkcg {
    struct cgroup_subsys_state css;
};

struct blkcg_gq {
    struct blkcg *blkcg;
};

struct bio {
    struct blkcg_gq *bi_blkg;
};

struct block_device {
    __u64 bd_start_sect;
};

struct gendisk {
    int major;
    int first_minor;
};

struct request_queue {
    struct gendisk *disk;
};

struct request {
    struct request_queue *q;
    unsigned int cmd_flags;
    struct bio *bio;
};

struct request___old {
    struct gendisk *rq_disk;
};

#pragma clang attribute pop

// What is under way, by the address of a bio, an inode or a task. A newcomer takes the place of
// whatever has its slot, so nothing can leak, and nothing needs a lock.
typedef struct {
    __u64 address;
    __u64 cgroup_id;
    __u64 since_ns;
    __u32 switches; // of a task that reclaims
    bool is_async;
} Slot;

#define SLOTS(name, count)                                                                         \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
        __uint(max_entries, count);                                                                \
        __type(key, __u32);                                                                        \
        __type(value, Slot);                                                                       \
    } name SEC(".maps")

SLOTS(bios, 1 << SLOT_BITS);
SLOTS(dirty_inodes, 1 << SLOT_BITS); // and the workers that write them back
PER_CPU(Slot, reclaimers);

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_STALL_ROWS);
    __type(key, StallKey);
    __type(value, StallRow);
} stall_rows SEC(".maps");

static __always_inline Slot *slot_at(void *slots, __u64 address) {
    // The verifier may know it as a pointer, which can't be multiplied. A copy is a plain number.
    __u64 number = 0;
    bpf_probe_read_kernel(&number, sizeof number, &address);
    __u32 index = (__u32)(number * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS));
    return bpf_map_lookup_elem(slots, &index);
}

static __always_inline void remember(void *slots, Slot value) {
    Slot *slot = slot_at(slots, value.address);
    if (slot)
        *slot = value;
}

// 0 if it is unknown.
static __always_inline __u64 owner_at(void *slots, __u64 address) {
    const Slot *slot = slot_at(slots, address);
    return slot && slot->address == address ? slot->cgroup_id : 0;
}

static __always_inline StallRow *row_of(__u64 cgroup_id, __u64 disk) {
    StallKey key = {.cgroup_id = cgroup_id, .disk = disk};
    StallRow *row = bpf_map_lookup_elem(&stall_rows, &key);
    if (row)
        return row;
    bpf_map_update_elem(&stall_rows, &key, &(StallRow){0}, BPF_NOEXIST);
    return bpf_map_lookup_elem(&stall_rows, &key);
}

#define ADD(variable, amount) ((void)__atomic_fetch_add(&(variable), amount, __ATOMIC_RELAXED))

// Before Linux 5.15 the current task is known only by its address.
#define HAS_TYPED_TASK bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs)

static __always_inline const struct task_struct *this_task(void) {
    return HAS_TYPED_TASK ? bpf_get_current_task_btf() : (void *)bpf_get_current_task();
}

static __always_inline __u64 cgroup_id_of(const struct task_struct *task) {
    if (HAS_TYPED_TASK)
        return cgroup_of_task(task)->kn->id;
    const struct cgroup *cgroup = cgroup_of_task_at((__u64)task);
    return BPF_CORE_READ(cgroup, kn, id);
}

#define TASK_FIELD(task, field) FIELD_OF(task, field, !HAS_TYPED_TASK)

// The disk.

// A worker writes back for whoever dirtied the file, or passes on what a cgroup's limit held back.
static __always_inline __u64 owner_behind(const struct task_struct *worker, const struct bio *bio) {
    __u64 owner = owner_at(&dirty_inodes, (__u64)worker);
    if (owner || !bpf_core_field_exists(bio->bi_blkg))
        return owner;
    const struct cgroup *cgroup = bio->bi_blkg->blkcg->css.cgroup;
    return cgroup && cgroup->level > 0 && is_our_hierarchy(cgroup) ? cgroup->kn->id : 0;
}

static __always_inline int start_request(const struct bio *bio) {
    const struct task_struct *task = this_task();
    __u32 flags = TASK_FIELD(task, flags);
    Slot slot = {.address = (__u64)bio, .since_ns = bpf_ktime_get_ns()};
    if (flags & PF_KTHREAD) {
        slot.cgroup_id = owner_behind(task, bio);
    } else {
        __u64 call = syscall_of(task).number;
        slot.cgroup_id = cgroup_id_of(task);
        slot.is_async = flags & PF_IO_WORKER || call == IO_URING_ENTER ||
                        call == (IS_X86 ? X86_IO_SUBMIT : ARM64_IO_SUBMIT);
    }
    remember(&bios, slot);
    return 0;
}

// A request is made in the task that asks for the I/O, though another may issue it.
SEC("tp_btf/block_getrq")
int on_request(__u64 *arguments) {
    __u64 bio = arguments[0];
    barrier_var(bio); // or clang chooses between the addresses, which the verifier refuses
    // Linux 5.11 added this field, and dropped the first argument.
    if (!bpf_core_field_exists(struct block_device, bd_start_sect))
        bio = arguments[1];
    return start_request((const struct bio *)bio);
}

static __always_inline void add_busy(BusyTime *time, __u64 since_ns, __u64 now_ns) {
    __u64 until_ns = time->until_ns;
    if (until_ns >= now_ns)
        return;
    time->until_ns = now_ns;
    ADD(time->ns, now_ns - (since_ns > until_ns ? since_ns : until_ns));
}

static __always_inline __u64 disk_of(const struct request *request) {
    const struct request___old *old = (const struct request___old *)request;
    const struct gendisk *disk =
        bpf_core_field_exists(old->rq_disk) ? old->rq_disk : request->q->disk;
    return (__u64)disk->major << DISK_MINOR_BITS | (__u32)disk->first_minor;
}

SEC("tp_btf/block_rq_complete")
int BPF_PROG(on_completion, const struct request *request, int error, unsigned int size) {
    __u64 bio = (__u64)request->bio;
    __u32 operation = request->cmd_flags & OPERATION_MASK;
    Slot *slot = slot_at(&bios, bio);
    if (!bio || !slot || operation > OPERATION_WRITE)
        return 0;
    bool is_known = slot->address == bio;
    Slot made = is_known ? *slot : (Slot){0};
    if (is_known)
        slot->address = 0;
    // A write with a flush completes a second time, with no data.
    __u64 disk = is_known || size > 0 ? disk_of(request) : NO_DISK;
    StallRow *row = disk != NO_DISK ? row_of(made.cgroup_id, disk) : NULL;
    if (!row)
        return 0;
    ADD(row->requests, 1);
    ADD(row->bytes, size);
    if (operation == OPERATION_READ) {
        ADD(row->reads, 1);
        ADD(row->read_bytes, size);
    }
    if (!is_known)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    add_busy(&row->busy, made.since_ns, now_ns);
    if (operation == OPERATION_READ)
        add_busy(&row->reading, made.since_ns, now_ns);
    if (made.is_async)
        add_busy(&row->async, made.since_ns, now_ns);
    return 0;
}

// Only when a clean file becomes dirty, and so not for each write.
SEC("tp_btf/writeback_dirty_inode_enqueue")
int BPF_PROG(on_dirtying, const struct inode *inode) {
    const struct task_struct *task = this_task();
    if (!(TASK_FIELD(task, flags) & PF_KTHREAD))
        remember(&dirty_inodes, (Slot){.address = (__u64)inode, .cgroup_id = cgroup_id_of(task)});
    return 0;
}

SEC("tp_btf/writeback_single_inode_start")
int BPF_PROG(on_writeback, const struct inode *inode) {
    remember(&dirty_inodes, (Slot){.address = bpf_get_current_task(),
                                   .cgroup_id = owner_at(&dirty_inodes, (__u64)inode)});
    return 0;
}

SEC("tp_btf/writeback_single_inode")
int on_writeback_end(void *arguments) {
    remember(&dirty_inodes, (Slot){.address = bpf_get_current_task()});
    return 0;
}

// Memory.

static __always_inline __u32 switches_of(const struct task_struct *task) {
    return (__u32)(TASK_FIELD(task, nvcsw) + TASK_FIELD(task, nivcsw));
}

static __always_inline int start_reclaim(void) {
    const struct task_struct *task = this_task();
    Slot *slot = on_this_cpu(&reclaimers);
    if (slot)
        *slot = (Slot){
            .address = (__u64)task, .since_ns = bpf_ktime_get_ns(), .switches = switches_of(task)};
    return 0;
}

// One that left the CPU meanwhile is passed over, since that time counts as a wait already.
static __always_inline int end_reclaim(void) {
    const struct task_struct *task = this_task();
    Slot *slot = on_this_cpu(&reclaimers);
    if (!slot || slot->address != (__u64)task || slot->switches != switches_of(task))
        return 0;
    slot->address = 0;
    StallRow *row = row_of(cgroup_id_of(task), NO_DISK);
    if (row)
        ADD(row->reclaim_ns, bpf_ktime_get_ns() - slot->since_ns);
    return 0;
}

SEC("tp_btf/mm_vmscan_direct_reclaim_begin")
int on_node_reclaim(void *arguments) {
    return start_reclaim();
}

SEC("tp_btf/mm_vmscan_direct_reclaim_end")
int on_node_reclaim_end(void *arguments) {
    return end_reclaim();
}

SEC("tp_btf/mm_vmscan_memcg_reclaim_begin")
int on_limit_reclaim(void *arguments) {
    return start_reclaim();
}

SEC("tp_btf/mm_vmscan_memcg_reclaim_end")
int on_limit_reclaim_end(void *arguments) {
    return end_reclaim();
}

// A container's cgroup, with its count of kills, is gone a moment after its process.
SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit, const struct task_struct *task) {
    StallRow *row = task->signal->oom_mm ? row_of(cgroup_of_task(task)->kn->id, NO_DISK) : NULL;
    if (row)
        row->oom_kill_ns = bpf_ktime_get_ns();
    return 0;
}
