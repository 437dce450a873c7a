// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Charges what the per-CPU counters counted to the cgroups that held the CPU meanwhile.
//
// During a reload two generations of these programs are attached. They share each CPU's state, and
// only the one that the state names acts on it, so every count is charged by exactly one of them.
#include "collectors/linux/bpf/waits.bpf.h"

DECLARE_ROW_MAPS(counter);
#define COUNTER_ROWS ROW_MAPS(counter)

enum { ERROR_NO_ENTRY = 2 };
#define UNKNOWN (~0ULL)
#define MOVING (1ULL << 63)

// By CPU, then by counter.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(int));
} counters SEC(".maps");

// By the same key: where a plain counter has its count, or 0. The exporter clears an address
// before it takes the counter out.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __type(key, __u32);
    __type(value, __u64);
} count_addresses SEC(".maps");

PER_CPU(CounterState, counter_states);

// A counter that is new, or failed last time, only gets its baseline.
static __always_inline void advance(CounterState *state, __u64 word, __u64 now) {
    __u64 last = state->last[word];
    state->deltas[word] = last == UNKNOWN || now == UNKNOWN ? 0 : now - last;
    state->last[word] = now;
}

// A counter is missing on the CPUs that its PMU doesn't cover.
static __always_inline __u64 note_failure(long error) {
    if (error != -ERROR_NO_ENTRY)
        INCREMENT(counter_globals.read_errors);
    return UNKNOWN;
}

// For a plain counter the helper would fetch the same word, at several times the cost.
static __always_inline __u64 read_count(__u32 key) {
    const __u64 *address = bpf_map_lookup_elem(&count_addresses, &key);
    if (address && *address)
        return kernel_word_at((const void *)*address);
    long count = (long)bpf_perf_event_read(&counters, key);
    return count < 0 ? note_failure(count) : (__u64)count;
}

// A kernel without group scheduling has no way from a task to its run queue.
#define CAN_FIND_RUN_QUEUE                                                                         \
    (bpf_core_field_exists(struct sched_entity, cfs_rq) && bpf_core_field_exists(struct cfs_rq, rq))

static __always_inline const __u64 *this_cpus_switches(void) {
    if (!CAN_FIND_RUN_QUEUE)
        return NULL;
    const struct task_struct *task = (const struct task_struct *)bpf_get_current_task();
    const struct rq *queue = BPF_CORE_READ(task, se.cfs_rq, rq);
    return &queue->nr_switches;
}

// The run queue has counted the switch in hand already, which perf's event does only afterwards.
static __always_inline __u64 read_counter(const CounterState *state, __u64 first_key, __u64 index) {
    __u64 count = read_count((__u32)(first_key + index));
    if (CAN_FIND_RUN_QUEUE && settings.switch_counters >> index & 1 && count != UNKNOWN)
        count -= state->is_switching;
    return count;
}

// Some kernels lack this helper, and refuse a program in which it can be reached.
__noinline int read_count_and_times(__u64 key, __u64 word) {
    CounterState *state = on_this_cpu(&counter_states);
    if (!settings.timed_counters || !state || word >= MAX_ROW_WORDS - 2)
        return 0;
    struct bpf_perf_event_value now;
    long error = bpf_perf_event_read_value(&counters, key, &now, sizeof now);
    if (error)
        now.counter = now.enabled = now.running = note_failure(error);
    advance(state, word, now.counter);
    advance(state, word + 1, now.enabled);
    advance(state, word + 2, now.running);
    return 0;
}

__noinline int store_counter_row(void) {
    return store_fresh_row(COUNTER_ROWS, settings.row_words);
}

static __always_inline void add_deltas(const CounterState *state, __u64 cgroup_id) {
    RowWriter *writer = row_writer(COUNTER_ROWS);
    if (!writer)
        return;
    __u64 *row = row_open(COUNTER_ROWS, writer, cgroup_id);
    for (__u32 word = 0; word < MAX_ROW_WORDS && word < settings.row_words; word++)
        row[word] += state->deltas[word];
    if (writer->is_fresh)
        store_counter_row();
}

__noinline int add_deltas_to(__u64 cgroup_id) {
    const CounterState *state = on_this_cpu(&counter_states);
    if (state)
        add_deltas(state, cgroup_id);
    return 0;
}

static __always_inline void charge_holder(const CounterState *state) {
    if (state->holder.count > 0)
        add_deltas(state, state->holder.ids[0]);
    for (__u32 level = 1; level < MAX_CGROUP_LEVELS && level < state->holder.count; level++)
        add_deltas_to(state->holder.ids[level]);
}

// Reads the counters, and charges their growth to the holder.
__noinline int settle(__u64 now_ns) {
    CounterState *state = on_this_cpu(&counter_states);
    if (!state)
        return 0;
    advance(state, 0, now_ns);
    __u64 first_key = bpf_get_smp_processor_id() * settings.counter_count;
    __u64 word = 1;
    for (__u32 i = 0; i < MAX_BPF_COUNTERS && i < settings.counter_count; i++) {
        if (settings.timed_counters >> i & 1) {
            read_count_and_times(first_key + i, word);
            word += 3;
        } else {
            bool is_clock = settings.clock_counters >> i & 1;
            advance(state, word, is_clock ? now_ns : read_counter(state, first_key, i));
            word += 1;
        }
    }
    charge_holder(state);
    return 0;
}

// Of the switches since the last reading, all but one were to the holder's tasks.
__noinline int settle_unreported_switches(void) {
    CounterState *state = on_this_cpu(&counter_states);
    __u64 word = settings.switch_word;
    if (!state || word == 0 || word >= MAX_ROW_WORDS)
        return 0;
    __u64 first_key = bpf_get_smp_processor_id() * settings.counter_count;
    __u64 now = read_counter(state, first_key, settings.switch_counter);
    if (now == UNKNOWN || now <= state->last[word])
        return 0;
    for (__u32 other = 0; other < MAX_ROW_WORDS && other < settings.row_words; other++)
        state->deltas[other] = 0;
    advance(state, word, now - 1);
    charge_holder(state);
    return 0;
}

// NULL unless this generation counts on this CPU.
static __always_inline CounterState *own_state(void) {
    CounterState *state = on_this_cpu(&counter_states);
    return state && state->generation == settings.generation ? state : NULL;
}

// The holder is remembered, since a task that has been moved no longer tells where it ran.
//
// A switch within a cgroup needs no reading, except in the root. That is where the tasks run whose
// leaving goes unreported, and correct_holder gives away all that has not been read by then.
//
// `now_ns` is 0 if the caller hasn't read the clock.
static __always_inline void hand_over(CounterState *state, TaskInCgroup to, __u64 now_ns) {
    state->holder_pid = to.pid;
    if (to.cgroup_id == state->holder.leaf && !state->holder.is_in_root)
        return;
    settle(now_ns ?: bpf_ktime_get_ns());
    lineage_follow(&state->holder, to);
}

// Some kernels leave a few switches unreported. The task that is here has had the CPU since.
static __always_inline void correct_holder(CounterState *state, TaskInCgroup here) {
    if (here.pid == state->holder_pid)
        return;
    settle_unreported_switches();
    lineage_follow(&state->holder, here);
}

static __always_inline void count_switch(TaskInCgroup from, TaskInCgroup to, __u64 now_ns) {
    CounterState *state = own_state();
    if (!state)
        return;
    state->is_switching = true;
    correct_holder(state, from);
    hand_over(state, to, now_ns);
    state->is_switching = false;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, const struct task_struct *prev,
             const struct task_struct *next) {
    count_switch(task_from(prev), task_from(next), 0);
    return 0;
}

// In place of on_switch, with the scheduler collector's maps. Merely entering a second program
// would cost about as much as all that either of them does.
SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch_for_both, bool preempt, const struct task_struct *prev,
             const struct task_struct *next) {
    __u64 now_ns = bpf_ktime_get_ns();
    TaskInCgroup from = task_from(prev);
    TaskInCgroup to = task_from(next);
    count_switch(from, to, now_ns);
    follow_switch(prev, from, next, to, preempt, now_ns);
    return 0;
}

SEC("tp_btf/cgroup_mkdir")
int BPF_PROG(on_mkdir, const struct cgroup *cgroup, const char *path) {
    return take_in(cgroup, path, &counter_globals);
}

// Moving a task makes no switch. No program can reach another CPU, so there the exporter helps.
//
// With PREEMPT_RT this runs with interrupts on, and since Linux 7 it can be preempted. MOVING makes
// the state nobody's meanwhile: a switch passes it by, and the exporter tries again.
SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_move, const struct cgroup *cgroup, const char *path,
             const struct task_struct *task) {
    CounterState *state = on_this_cpu(&counter_states);
    if (!state || !is_our_hierarchy(cgroup))
        return 0;
    TaskInCgroup mover = current_task();
    bool moved_itself = (__u32)task->pid == mover.pid;
    (void)__atomic_fetch_add(&state->generation, MOVING, __ATOMIC_RELAXED);
    barrier();
    if (state->generation == settings.generation + MOVING) {
        // What is unread by now must not go to a cgroup that the task has only just entered.
        if (!moved_itself)
            correct_holder(state, mover);
        hand_over(state, mover, 0);
    }
    barrier();
    state->generation -= MOVING;
    if (!moved_itself || task->signal->nr_threads > 1)
        ask_exporter(COUNTER_ROWS, &counter_globals.wants_catch_up);
    return 0;
}

static __always_inline void settle_running_task(CounterState *state) {
    TaskInCgroup task = current_task();
    correct_holder(state, task);
    forget_lineages();
    state->holder.leaf = 0; // which no cgroup has
    hand_over(state, task, 0);
}

// The exporter runs this on each CPU, since a task may never leave it. Takes the next epoch.
SEC("raw_tp")
int BPF_PROG(catch_up, __u64 epoch) {
    CounterState *state = on_this_cpu(&counter_states);
    if (!state || state->generation & MOVING)
        return TRY_AGAIN;
    if (state->generation == settings.generation) {
        settle_running_task(state);
        if (epoch == 0)
            state->generation = 0;
    }
    enter_epoch(COUNTER_ROWS, epoch);
    return 0;
}

__noinline int inherit_baseline(__u64 word, bool is_heir) {
    CounterState *state = on_this_cpu(&counter_states);
    if (!state || word >= MAX_ROW_WORDS)
        return 0;
    __u64 from = counter_globals.inherited_words[word];
    state->last[word] = is_heir && from < MAX_ROW_WORDS ? state->deltas[from] : UNKNOWN;
    return 0;
}

// Follows the map to the kernel's event, and keeps the address if the helper reads the same there.
__noinline int find_count(__u64 key, bool counts_switches) {
    __u64 *address = bpf_map_lookup_elem(&count_addresses, &(__u32){(__u32)key});
    if (address && counts_switches && CAN_FIND_RUN_QUEUE) {
        *address = (__u64)this_cpus_switches();
        return 0;
    }
    const void *map = &counters;
    const struct bpf_array *array = NULL;
    const struct bpf_event_entry *entry = NULL;
    // Through a copy, since the verifier allows no arithmetic on a map's address.
    if (!address || bpf_probe_read_kernel(&array, sizeof map, &map) ||
        bpf_probe_read_kernel(&entry, sizeof map, (void *const *)&array->ptrs + key))
        return 0;
    const struct perf_event *event = BPF_CORE_READ(entry, event);
    const void *count = &event->count;
    __u64 value = 0;
    if (!bpf_probe_read_kernel(&value, sizeof value, count) &&
        value == bpf_perf_event_read(&counters, key))
        *address = (__u64)count;
    return 0;
}

// For switch_count.h; 0 where it can't be had.
SEC("raw_tp")
int BPF_PROG(count_switches) {
    return CAN_FIND_RUN_QUEUE ? (int)kernel_word_at(this_cpus_switches()) : 0;
}

// Makes this generation the one that counts here. Counters that the replaced one read too go on
// from its last readings.
SEC("raw_tp")
int BPF_PROG(take_over, __u64 epoch, __u64 replaced_generation) {
    CounterState *state = on_this_cpu(&counter_states);
    if (!state || state->generation & MOVING)
        return TRY_AGAIN;
    bool is_heir = replaced_generation && state->generation == replaced_generation;
    // The deltas are spent, so they can hold the readings while these change places.
    for (__u32 word = 0; word < MAX_ROW_WORDS; word++)
        state->deltas[word] = state->last[word];
    for (__u32 word = 0; word < MAX_ROW_WORDS && word < settings.row_words; word++)
        inherit_baseline(word, is_heir);
    for (__u32 i = 0; i < MAX_BPF_COUNTERS && i < settings.counter_count; i++)
        if (settings.plain_counters >> i & 1)
            find_count(bpf_get_smp_processor_id() * settings.counter_count + i,
                       settings.switch_counters >> i & 1);
    state->generation = settings.generation;
    enter_epoch(COUNTER_ROWS, epoch);
    settle_running_task(state);
    return 0;
}
