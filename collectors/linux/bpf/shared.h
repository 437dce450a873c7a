// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the BPF programs and the exporter agree on: limits, and the layout of their maps.
#pragma once

#include <linux/types.h>

enum {
    MAX_CGROUP_LEVELS = 32, // deeper cgroups count towards their ancestors, but can't be selected
    MAX_ANNOUNCED_PATH = 1024, // the kernel cuts longer ones
    MAX_BPF_COUNTERS = 64,     // each is read at every switch between cgroups
    MAX_ROW_WORDS = 1 + 3 * MAX_BPF_COUNTERS,
    NO_WORD = 0xff,
    WAIT_CELLS = 64, // a wait is counted in the first cell whose limit it doesn't exceed
    RECENT_LINEAGES = 32,
    SPARE_SLOT = RECENT_LINEAGES,
    TRY_AGAIN = 1, // the answer of a program that the exporter has run at a bad moment
    MAX_SYSCALLS = 512,
    SWEEP_BATCH = 128,
    MAX_TASK_STATE_BYTES = 128,
};

// Fixed at loading, so that the verifier drops the code that they rule out.
typedef struct {
    __u64 root_id; // of the cgroup below which new ones are announced
    __u32 is_v1;
    __u32 row_words;
    // counters.bpf.c
    __u64 generation;      // tells this copy of the programs from the one that it replaces
    __u64 timed_counters;  // a bit for each counter that is read with its times
    __u64 plain_counters;  // and for each whose count is just a word in the kernel's memory
    __u64 clock_counters;  // and for each cpu-clock that needn't be read, as it counts all the time
    __u64 switch_counters; // and for each that switch_count.h stands in for
    __u64 counter_count;
    __u64 switch_word;    // 0, or where a counter has the context switches
    __u64 switch_counter; // and which counter that is
    // waits.bpf.h
    __u64 cell_limits_ns[WAIT_CELLS - 1];
    __u64 kernel_stack_bytes;
    __u8 syscall_reasons[MAX_SYSCALLS];
} ProgramSettings;

// Both sides read and write these.
typedef struct {
    __u64 rows_added;
    __u64 crowded_at; // the value of rows_added at which the map wants draining
    __u32 wants_drain;
    __u32 wants_catch_up;
    __u64 dropped; // rows and new cgroups that found no room
    // counters.bpf.c
    __u64 read_errors;                   // each loses what its counter counted meanwhile
    __u8 inherited_words[MAX_ROW_WORDS]; // for take_over: each word's place in the replaced row
    // scheduler.bpf.c
    __u64 untracked_tasks; // times that a task found no room
    __u32 counts_blocked;
    __u64 tasks_to_sweep[SWEEP_BATCH];
} ProgramGlobals;

// The cgroup set.

typedef struct {
    __u8 is_sealed; // nothing below it is selected, so what a container does inside costs nothing
} CgroupEntry;

typedef struct {
    __u64 id;
    __u64 born_ns;
    __u64 root_level; // how many names of the path lie above our root
    char path[MAX_ANNOUNCED_PATH];
} Announcement;

// The cgroups that pay for a task: those of the set that hold it, from the outermost on. As a rule
// that is one. Ids outlast the cgroups; pointers don't.
typedef struct {
    __u64 leaf;      // the task's own cgroup, in the set or not
    __u64 innermost; // of those in the set, or else the leaf
    __u64 is_in_root;
    __u64 count;
    __u64 ids[MAX_CGROUP_LEVELS];
} Lineage;

// One for each CPU.
typedef struct {
    Lineage recent[RECENT_LINEAGES + 1];         // with SPARE_SLOT
    __u64 cgroup_addresses[RECENT_LINEAGES + 1]; // for read_lineage, which can take no pointer
} LineageCache;

// The rows.

typedef struct {
    __u64 cgroup_id;
    __u32 cpu;
    __u32 epoch;
} RowKey;

typedef struct {
    RowKey key;
    __u64 words[MAX_ROW_WORDS];
} KeyedRow;

// A row of counters.bpf.c has the time on the CPU, then each counter's count, which for a timed
// counter the times enabled and running follow. This is one CPU's progress through them.
typedef struct {
    __u64 generation; // of the programs that count here, or 0; plus MOVING while on_move runs
    __u64 holder_pid;
    __u64 is_switching;
    Lineage holder;
    __u64 last[MAX_ROW_WORDS];
    __u64 deltas[MAX_ROW_WORDS];
} CounterState;

enum { BY_SELF, BY_WORKLOAD, BY_SYSTEM, PREEMPTOR_KINDS, CAUSED_BY_IT = PREEMPTOR_KINDS };

typedef enum {
    BLOCKED_OTHER,
    BLOCKED_DISK,
    BLOCKED_MEMORY,
    BLOCKED_LOCK,
    BLOCKED_FUTEX,
    BLOCKED_NETWORK,
    BLOCKED_PIPE,
    BLOCKED_POLL,
    BLOCKED_SLEEP,
    BLOCKED_CHILD,
    BLOCKED_REASONS,
    // Only in `syscall_reasons`:
    BLOCKED_AS_ITS_FILE, // the first argument is a descriptor
    BLOCKED_AS_BEFORE,   // it resumes a call that a signal broke off
} BlockedReason;

// Who held a CPU: the id of a cgroup, or one of these.
#define HOLDER_SYSTEM 0ULL
#define HOLDER_UNKNOWN (~0ULL)

typedef enum {
    SUM_CULPRIT, // a part of some row's `waited_ns`
    // The rest come from sweeps, and are in no row.
    SUM_WAIT,
    SUM_THROTTLING,
    SUM_SLEEP,
} SumKind;

// The key of a single sum of nanoseconds, for what is too sparse to have a place in the rows.
typedef struct {
    __u64 cgroup_id;
    __u64 detail; // the holder that it waited for, or the reason why it is blocked
    __u32 kind;
    __u32 epoch;
} SumKey;

typedef struct {
    SumKey key;
    __u64 ns;
} KeyedSum;

// A row of scheduler.bpf.c.
typedef struct {
    __u64 waited_ns; // for self, for the system, and for the holders that have sums
    __u64 waited_for_self_ns;
    __u64 waited_for_system_ns;
    __u64 throttled_ns;
    __u64 preemptions[CAUSED_BY_IT + 1];
    __u64 blocked_ns[BLOCKED_REASONS];
    __u64 timer_wakeups; // from a sleep whose reason is BLOCKED_SLEEP
    __u64 waits[WAIT_CELLS];
} SchedulerRow;

// For off_cpu.bpf.c.
typedef struct {
    __u64 interval_ns;   // between samples, at the allowed rate
    __u64 paid_until_ns; // when the samples so far would have been taken at that rate
    __u64 lost;          // sleeps for which the table had no room
} OffCpuPace;
