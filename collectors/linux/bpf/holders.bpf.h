// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who has held each CPU, and for how long. A task that starts to wait notes these times, and their
// growth until it runs tells whom it waited for, however many switches there were in between.
//
// A CPU's times are written at its switches and read at wake-ups, both under its run queue's lock.
#pragma once

#include "collectors/linux/bpf/kernel.bpf.h"

enum {
    HOLDERS = 16,   // the system, and the cgroups that were last on the CPU
    TICK_BITS = 10, // times are in ticks of about a microsecond, which wrap after an hour
};

typedef struct {
    __u32 ticks[HOLDERS];
} HeldTimes;

typedef struct {
    bool is_counted; // unless the CPU is left out
    __u64 current;
    __u64 since_ns;    // the current one's time since then is not in `held` yet
    __u64 switched_ns; // the last reported switch, also between tasks of one holder
    __u64 ids[HOLDERS];
    HeldTimes held;
    __u64 left_ns[HOLDERS];
    // When each got its place, and the time that the place had by then.
    __u64 placed_ns[HOLDERS];
    HeldTimes inherited;
} Holders;

// The parts of one wait.
typedef struct {
    __u64 count;
    __u64 holders[HOLDERS + 1];
    __u64 parts[HOLDERS + 1];
} Shares;

// By CPU. Not a per-CPU map, since a wake-up reads another CPU's.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, __u32);
    __type(value, Holders);
} holders SEC(".maps");

static __always_inline Holders *holders_of(__u32 cpu) {
    return bpf_map_lookup_elem(&holders, &cpu);
}

static __always_inline __u32 ticks_between(__u64 from_ns, __u64 to_ns) {
    return to_ns > from_ns ? (__u32)((to_ns >> TICK_BITS) - (from_ns >> TICK_BITS)) : 0;
}

// A newcomer takes the place of the cgroup that has been away longest.
__noinline int place_holder(__u64 id, __u64 now_ns) {
    Holders *cpu = holders_of(bpf_get_smp_processor_id());
    if (!cpu)
        return 0;
    __u64 place = 1;
    __u64 oldest_ns = ~0ULL;
    for (__u32 i = 1; i < HOLDERS; i++) {
        if (cpu->left_ns[i] < oldest_ns) {
            oldest_ns = cpu->left_ns[i];
            place = i;
        }
    }
    cpu->ids[place] = id;
    cpu->placed_ns[place] = now_ns;
    cpu->inherited.ticks[place] = cpu->held.ticks[place];
    return (int)place;
}

// Gives this CPU to `id` from that time on.
static __always_inline void change_holder(Holders *cpu, __u64 id, __u64 now_ns) {
    __u64 current = cpu->current % HOLDERS;
    if (cpu->ids[current] == id)
        return;
    cpu->held.ticks[current] += ticks_between(cpu->since_ns, now_ns);
    cpu->left_ns[current] = cpu->since_ns = now_ns;
    __u32 place = 0;
    while (place < HOLDERS && cpu->ids[place] != id)
        place++;
    cpu->current = place < HOLDERS ? place : (__u32)place_holder(id, now_ns);
}

static __always_inline void note_held_times(const Holders *cpu, __u64 now_ns, HeldTimes *times) {
    *times = cpu->held;
    times->ticks[cpu->current % HOLDERS] += ticks_between(cpu->since_ns, now_ns);
}

static __always_inline void add_share(Shares *shares, __u64 holder, __u64 part) {
    __u64 count = shares->count;
    if (count > HOLDERS)
        return;
    shares->holders[count] = holder;
    shares->parts[count] = part;
    shares->count = count + 1;
}

// The ticks that a place's holder has had since the times were noted.
static __always_inline __u32 held_since(const Holders *cpu, __u32 place, const HeldTimes *noted,
                                        __u64 noted_ns, __u64 now_ns) {
    __u32 ticks = cpu->held.ticks[place];
    if (place == cpu->current)
        ticks += ticks_between(cpu->since_ns, now_ns);
    ticks -= cpu->placed_ns[place] > noted_ns ? cpu->inherited.ticks[place] : noted->ticks[place];
    // It can step back where a switch went unreported.
    return (__s32)ticks > 0 ? ticks : 0;
}
