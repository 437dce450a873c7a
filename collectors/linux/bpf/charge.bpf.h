// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Adds a task's sleep and its wait to the rows of its cgroups, and shares the wait out among those
// who held the CPU. The shares always add up to the wait.
#pragma once

#include "collectors/linux/bpf/cgroup_map.bpf.h"
#include "collectors/linux/bpf/cgroup_set.bpf.h"
#include "collectors/linux/bpf/holders.bpf.h"

enum { ERROR_EXISTS = 17, NO_CELL = WAIT_CELLS };

// What is being charged to the cgroups of `payer`.
typedef struct {
    Lineage payer;
    __u64 waited_ns;
    __u64 throttled_ns;
    __u64 cell;
    __u64 slept_ns;
    __u64 reason;
    HeldTimes noted; // as the wait began
    Shares shares;
    Lineage loser; // of the CPU, at a switch
} Charge;

PER_CPU(Charge, charges);

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, SumKey);
    __type(value, __u64);
} sums SEC(".maps");

// All CPUs share these sums.
static __always_inline void add_to_sum(SumKey key, __u64 ns) {
    __u64 *sum = bpf_map_lookup_elem(&sums, &key);
    long error = sum ? -ERROR_EXISTS : bpf_map_update_elem(&sums, &key, &ns, BPF_NOEXIST);
    if (!sum && error == -ERROR_EXISTS)
        sum = bpf_map_lookup_elem(&sums, &key);
    if (sum)
        (void)__atomic_fetch_add(sum, ns, __ATOMIC_RELAXED);
    else if (error == 0)
        note_new_entry();
    else if (bpf_ringbuf_output(&overflow, &(KeyedSum){key, ns}, sizeof(KeyedSum), 0))
        INCREMENT(globals.dropped);
}

// Returns the number of shares. Their parts are in ticks.
__noinline int find_shares(__u32 cpu_number, __u64 since_ns, __u64 now_ns) {
    Charge *charge = on_this_cpu(&charges);
    const Holders *cpu = holders_of(cpu_number);
    if (!charge || !cpu)
        return 0;
    __u64 unknown = ticks_between(since_ns, now_ns);
    for (__u32 place = 0; place < HOLDERS; place++) {
        __u64 ticks = held_since(cpu, place, &charge->noted, since_ns, now_ns);
        if (ticks == 0)
            continue;
        add_share(&charge->shares, cpu->ids[place], ticks);
        unknown -= ticks;
    }
    if ((__s64)unknown > 0)
        add_share(&charge->shares, HOLDER_UNKNOWN, unknown);
    return (int)charge->shares.count;
}

// Turns the ticks into parts of the wait. They also cover the time under a quota, which is no wait,
// and in which only others can have held the CPU. So the task's own cgroup keeps all its time, and
// the others share the rest. The first gets what rounding leaves.
__noinline int scale_shares(void) {
    Charge *charge = on_this_cpu(&charges);
    if (!charge)
        return 0;
    Shares *shares = &charge->shares;
    __u64 own_ticks = 0;
    __u64 other_ticks = 0;
    for (__u32 i = 0; i <= HOLDERS && i < shares->count; i++) {
        if (shares->holders[i] == charge->payer.innermost)
            own_ticks += shares->parts[i];
        else
            other_ticks += shares->parts[i];
    }
    __u64 own_ns = own_ticks << TICK_BITS;
    if (own_ns > charge->waited_ns || other_ticks == 0)
        own_ns = charge->waited_ns;
    __u64 scaled_ns_per_tick = other_ticks ? ((charge->waited_ns - own_ns) << 16) / other_ticks : 0;
    shares->parts[0] = charge->waited_ns;
    for (__u32 i = 1; i <= HOLDERS && i < shares->count; i++) {
        if (shares->holders[i] == charge->payer.innermost)
            shares->parts[i] = own_ns;
        else
            shares->parts[i] = shares->parts[i] * scaled_ns_per_tick >> 16;
        shares->parts[0] -= shares->parts[i];
    }
    return 0;
}

__noinline int charge_cgroup(__u64 cgroup_id) {
    const Charge *charge = on_this_cpu(&charges);
    RowWriter *writer = row_writer();
    if (!charge || !writer)
        return 0;
    __u64 for_self_ns = 0;
    __u64 for_system_ns = 0;
    for (__u32 i = 0; i <= HOLDERS && i < charge->shares.count; i++) {
        __u64 holder = charge->shares.holders[i];
        if (holder == cgroup_id)
            for_self_ns += charge->shares.parts[i];
        else if (holder == HOLDER_SYSTEM)
            for_system_ns += charge->shares.parts[i];
        else
            add_to_sum((SumKey){cgroup_id, holder, false, writer->fresh.key.epoch},
                       charge->shares.parts[i]);
    }
    SchedulerRow *row = row_open(writer, cgroup_id);
    row->waited_ns += charge->waited_ns;
    row->waited_for_self_ns += for_self_ns;
    row->waited_for_system_ns += for_system_ns;
    row->throttled_ns += charge->throttled_ns;
    __u64 cell = charge->cell;
    __u64 reason = charge->reason;
    if (cell < WAIT_CELLS)
        row->waits[cell]++;
    if (reason < BLOCKED_REASONS)
        row->blocked_ns[reason] += charge->slept_ns;
    row_close(writer);
    return 0;
}

__noinline int charge_payers(__u64 whole_wait_ns, bool has_ended) {
    Charge *charge = on_this_cpu(&charges);
    if (!charge)
        return 0;
    __u32 cell = 0;
    for (__u32 step = WAIT_CELLS / 2; step > 0; step /= 2)
        if (whole_wait_ns > settings.cell_limits_ns[cell + step - 1])
            cell += step;
    charge->cell = has_ended ? cell : NO_CELL;
    const Lineage *payer = &charge->payer;
    for (__u32 level = 0; level < MAX_CGROUP_LEVELS && level < charge->payer.count; level++)
        if (payer->ids[level])
            charge_cgroup(payer->ids[level]);
    return 0;
}
