// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the BPF programs and the unwinder share about language runtimes.
//
// Some runtimes' frames are gone or moved by the time that the unwinder looks. For those it gives
// BPF a plan for each process, and gets a side record with each of that process's samples.
#pragma once

#include <linux/types.h>

typedef enum {
    RUNTIME_PYTHON,
    RUNTIME_JAVA,
    RUNTIME_NODE,
    // These are only recognised.
    RUNTIME_RUBY,
    RUNTIME_PHP,
    RUNTIME_DOTNET,
    RUNTIME_PERL,
    RUNTIME_ERLANG,
    RUNTIME_KINDS
} RuntimeKind;

enum { MAX_PLANS = 2048, PLAN_WORDS = 9, SIDE_WORDS = 768 };

typedef struct {
    __u32 runtime;
    __u32 serial;            // of the unwinder's RuntimeProcess
    __u64 words[PLAN_WORDS]; // the module's own: addresses and offsets
} RuntimePlan;

// It ends after `count` words.
typedef struct {
    __u32 serial; // the plan's
    __u32 count;
    __u64 stack_pointer;     // so that it can't pass for another sample's
    __u64 words[SIDE_WORDS]; // the module's own
} SideRecord;

#define SIDE_RECORD_SIZE(count) (__builtin_offsetof(SideRecord, words) + (count) * sizeof(__u64))

// Without a plan, a record has the serial 0, and its words are these: the calls that a return
// probe waits for, the innermost first.
enum { MAX_PENDING_RETURNS = 64 }; // the kernel's own limit
typedef struct {
    __u64 entry_sp; // at the function's first instruction
    __u64 address;
} PendingReturn;

// A thread whose side record BPF takes. It lives in a map, so the verifier doesn't follow its
// values, and loops over it are cheap to check.
typedef struct {
    __u64 pc; // these three are of user space
    __u64 sp;
    __u64 fp;
    __u64 thread_pointer;
    __u64 safe_start; // of the mapping that was last found safe to read
    __u64 safe_end;
    __u64 scratch[40]; // the module's
    RuntimePlan plan;
    SideRecord record; // the module fills in `count` and `words`
} UserThread;

// That of the exporter, in which the plans' pids count. Zeros for the host's.
typedef struct {
    __u64 device;
    __u64 inode;
} PidNamespace;
