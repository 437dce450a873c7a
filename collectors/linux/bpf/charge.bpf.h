// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who pays for a wait, and who is to blame. Adds a task's sleep, wait and preemption to the rows of
// its cgroups, and shares the wait out among those who held the CPU. The shares add up to the wait.
//
// Each CPU keeps how long each cgroup has held it. A task that starts to wait notes these times,
// and their growth until it runs tells whom it waited for, however many switches there were in
// between. A CPU's times are written at its switches and read at wake-ups, both under its run
// queue's lock. Only a sweep does without that, and may so misplace one turn; the total stays
// right.
#pragma once

#include "collectors/linux/bpf/cgroup_map.bpf.h"
#include "collectors/linux/bpf/cgroup_set.bpf.h"

DECLARE_ROW_MAPS(wait);
#define WAIT_ROWS ROW_MAPS(wait)

// The holders of a CPU.

enum {
    HOLDERS = 16,   // the system, and the cgroups that were last on the CPU
    TICK_BITS = 10, // times are in ticks of about a microsecond, which wrap after an hour
};

typedef struct {
    _Alignas(8) __u32 ticks[HOLDERS]; // so that they are copied in pairs
} HeldTimes;

typedef struct {
    bool is_counted; // unless the CPU is left out
    __u64 current;
    __u64 since_ns;        // the current one's time since then is not in `held` yet
    __u64 switched_ns;     // the last reported switch, also between tasks of one holder
    __u64 last_switch;     // see is_new_switch
    __u64 clock_offset_ns; // of its run queue's clock from ours, as of the last throttling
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
} WaitShares;

// By CPU. Not a per-CPU map, since a wake-up reads another CPU's.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, __u32);
    __type(value, Holders);
} wait_holders SEC(".maps");

static __always_inline Holders *holders_of(__u32 cpu) {
    return bpf_map_lookup_elem(&wait_holders, &cpu);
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

static __always_inline void add_share(WaitShares *shares, __u64 holder, __u64 part) {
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

// Sleeps and waits.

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
    WaitShares shares;
    Lineage loser;    // of the CPU, at a switch
    bool is_to_blame; // for the loser's preemption
} WaitCharge;

// A sweep can be interrupted by the other programs, so it has a charge of its own.
PER_CPU(WaitCharge, wait_charges);
PER_CPU(WaitCharge, wait_swept);

static __always_inline WaitCharge *charge_in_hand(bool is_swept) {
    return is_swept ? on_this_cpu(&wait_swept) : on_this_cpu(&wait_charges);
}

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, SumKey);
    __type(value, __u64);
} wait_sums SEC(".maps");

// All CPUs share these sums.
static __always_inline void add_to_sum(SumKey key, __u64 ns) {
    __u64 *sum = bpf_map_lookup_elem(&wait_sums, &key);
    long error = sum ? -ERROR_EXISTS : bpf_map_update_elem(&wait_sums, &key, &ns, BPF_NOEXIST);
    if (!sum && error == -ERROR_EXISTS)
        sum = bpf_map_lookup_elem(&wait_sums, &key);
    if (sum)
        (void)__atomic_fetch_add(sum, ns, __ATOMIC_RELAXED);
    else if (error == 0)
        note_new_entry(WAIT_ROWS);
    else if (bpf_ringbuf_output(&wait_overflow, &(KeyedSum){.key = key, .ns = ns}, sizeof(KeyedSum),
                                0))
        INCREMENT(wait_globals.dropped);
}

// Returns the number of shares. Their parts are in ticks.
__noinline int find_shares(bool is_swept, __u32 cpu_number, __u64 since_ns, __u64 now_ns) {
    WaitCharge *charge = charge_in_hand(is_swept);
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

// 1 or 0. With a branch for each share, the verifier may follow every combination, and give up.
static __always_inline __u64 is_own_share(const WaitCharge *charge, __u32 i) {
    __u64 difference = charge->shares.holders[i] ^ charge->payer.innermost;
    __u64 negated = -difference;
    barrier_var(negated); // or clang makes a branch of it, and likewise below
    __u64 is_own = 1 - ((difference | negated) >> 63);
    barrier_var(is_own);
    return is_own;
}

// Turns the ticks into parts of the wait. They also cover the time under a quota, which is no wait,
// and in which only others can have held the CPU. So the task's own cgroup keeps all its time, and
// the others share the rest. The first share gets what rounding leaves.
__noinline int scale_shares(bool is_swept) {
    WaitCharge *charge = charge_in_hand(is_swept);
    if (!charge)
        return 0;
    WaitShares *shares = &charge->shares;
    __u64 own_ticks = 0;
    __u64 other_ticks = 0;
    for (__u32 i = 0; i <= HOLDERS && i < shares->count; i++) {
        __u64 is_own = is_own_share(charge, i);
        own_ticks += is_own * shares->parts[i];
        other_ticks += (1 - is_own) * shares->parts[i];
    }
    __u64 own_ns = own_ticks << TICK_BITS;
    if (own_ns > charge->waited_ns || other_ticks == 0)
        own_ns = charge->waited_ns;
    __u64 scaled_ns_per_tick = other_ticks ? ((charge->waited_ns - own_ns) << 16) / other_ticks : 0;
    shares->parts[0] = charge->waited_ns;
    for (__u32 i = 1; i <= HOLDERS && i < shares->count; i++) {
        __u64 is_own = is_own_share(charge, i);
        __u64 scaled_ns = shares->parts[i] * scaled_ns_per_tick >> 16;
        shares->parts[i] = is_own * own_ns + (1 - is_own) * scaled_ns;
        shares->parts[0] -= shares->parts[i];
    }
    return 0;
}

// Shares out the charge's wait, which has lasted since the CPU's times were `noted`.
static __always_inline void share_out(WaitCharge *charge, bool is_swept, __u32 cpu_number,
                                      const HeldTimes *noted, __u64 since_ns, __u64 now_ns) {
    const Holders *cpu = holders_of(cpu_number);
    charge->shares.count = 0;
    if (!charge->waited_ns)
        return;
    // Most waits see no change of holder.
    if (cpu && cpu->since_ns > since_ns) {
        charge->noted = *noted;
        if (find_shares(is_swept, cpu_number, since_ns, now_ns) > 0)
            scale_shares(is_swept);
    }
    if (charge->shares.count == 0)
        add_share(&charge->shares, cpu ? cpu->ids[cpu->current % HOLDERS] : HOLDER_UNKNOWN,
                  charge->waited_ns);
}

__noinline int store_wait_row(void) {
    return store_fresh_row(WAIT_ROWS, sizeof(SchedulerRow) / sizeof(__u64));
}

// Whether `payer` and `loser` have the same cgroup there.
static __always_inline bool share_level(const WaitCharge *both, __u64 level) {
    return level < both->payer.count && level < both->loser.count &&
           both->payer.ids[level] == both->loser.ids[level];
}

static __always_inline void charge_payer(const WaitCharge *charge, __u64 level, __u32 max_shares) {
    RowWriter *writer = row_writer(WAIT_ROWS);
    if (!writer)
        return;
    __u64 cgroup_id = charge->payer.ids[level];
    SchedulerRow *row = row_open(WAIT_ROWS, writer, cgroup_id);
    for (__u32 i = 0; i < max_shares && i < charge->shares.count; i++) {
        __u64 holder = charge->shares.holders[i];
        if (holder == cgroup_id)
            row->waited_for_self_ns += charge->shares.parts[i];
        else if (holder == HOLDER_SYSTEM)
            row->waited_for_system_ns += charge->shares.parts[i];
        else
            add_to_sum((SumKey){.cgroup_id = cgroup_id,
                                .detail = holder,
                                .epoch = writer->fresh.key.epoch},
                       charge->shares.parts[i]);
    }
    row->waited_ns += charge->waited_ns;
    row->throttled_ns += charge->throttled_ns;
    __u64 cell = charge->cell;
    __u64 reason = charge->reason;
    if (cell < WAIT_CELLS)
        row->waits[cell]++;
    if (reason < BLOCKED_REASONS)
        row->blocked_ns[reason] += charge->slept_ns;
    if (reason == BLOCKED_SLEEP && charge->slept_ns)
        row->timer_wakeups++;
    if (charge->is_to_blame && !share_level(charge, level))
        row->preemptions[CAUSED_BY_IT]++;
    if (writer->is_fresh)
        store_wait_row();
}

__noinline int charge_any_payer(__u64 level) {
    const WaitCharge *charge = on_this_cpu(&wait_charges);
    if (charge && level < MAX_CGROUP_LEVELS)
        charge_payer(charge, level, HOLDERS + 1);
    return 0;
}

__noinline int charge_all_payers(void) {
    const WaitCharge *charge = on_this_cpu(&wait_charges);
    for (__u32 level = 0; charge && level < MAX_CGROUP_LEVELS && level < charge->payer.count;
         level++)
        charge_any_payer(level);
    return 0;
}

static __always_inline void charge_payers(const WaitCharge *charge) {
    if (charge->payer.count == 1 && charge->shares.count <= 1)
        charge_payer(charge, 0, 1);
    else if (charge->payer.count > 0)
        charge_all_payers();
}

// A search without branches, which no CPU could predict.
static __always_inline __u64 cell_for(__u64 wait_ns) {
    __u64 cell = 0;
    for (__u64 step = WAIT_CELLS / 2; step > 0; step /= 2) {
        __u64 is_longer = (settings.cell_limits_ns[cell + step - 1] - wait_ns) >> 63;
        barrier_var(is_longer); // or clang makes a branch of it
        cell += is_longer * step;
    }
    return cell;
}

// Preemptions.

static __always_inline void charge_loser(const WaitCharge *both, __u64 level, bool by_system) {
    RowWriter *writer = row_writer(WAIT_ROWS);
    if (!writer)
        return;
    SchedulerRow *row = row_open(WAIT_ROWS, writer, both->loser.ids[level]);
    if (by_system)
        row->preemptions[BY_SYSTEM]++;
    else if (share_level(both, level))
        row->preemptions[BY_SELF]++;
    else
        row->preemptions[BY_WORKLOAD]++;
    if (writer->is_fresh)
        store_wait_row();
}

__noinline int charge_any_loser(__u64 level, bool by_system) {
    const WaitCharge *both = on_this_cpu(&wait_charges);
    if (both && level < MAX_CGROUP_LEVELS)
        charge_loser(both, level, by_system);
    return 0;
}

static __always_inline void charge_losers(const WaitCharge *both, bool by_system) {
    if (both->loser.count > 0)
        charge_loser(both, 0, by_system);
    for (__u32 level = 1; level < MAX_CGROUP_LEVELS && level < both->loser.count; level++)
        charge_any_loser(level, by_system);
}
