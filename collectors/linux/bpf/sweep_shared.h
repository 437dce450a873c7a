// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The memory that sweep.bpf.c and sweep.c share. They take turns: the program runs only within a
// system call of the sweeping thread.
#pragma once

#include <linux/types.h>

#include "collectors/linux/bpf/runtimes_shared.h"

enum {
    COPY_CHUNK = 4096,
    MAX_COPY_BYTES = 65536,
    MAX_CHAIN = 127, // as perf has it by default
    MAX_SAVED_REGISTERS = 34,
    MAX_STAYED = 8192,
    WANTED_SLOTS = 1024,
    QUOTA_SLOTS = 1024,
    QUOTA_UNIT = 1024,
    CPU_WORDS = 128,
};

// The raw part of a sample of off-cpu. off_cpu.bpf.c makes the same.
typedef struct {
    __u64 weight_ns;
    __u64 reason;
} OffCpuSample;

// A sleeping thread and its stack.
typedef struct {
    __u64 cgroup_id;
    __u32 pid;
    __u32 tid;
    __u32 cpu;
    __u32 reason;
    __u32 stride;       // how many threads it stands for, itself included
    __u8 is_remembered; // later sweeps will list it under `stayed`
    __u8 was_wanted;
    __u8 has_registers;
    __u8 is_32_bit;
    __u32 kernel_frames;
    __u32 user_frames;
    __u64 stack_bytes;
    __u64 side_bytes;                     // of the area's side record; 0 without one
    __u64 registers[MAX_SAVED_REGISTERS]; // the start of the kernel's pt_regs
    __u64 kernel_chain[MAX_CHAIN];
    __u64 user_chain[MAX_CHAIN]; // the return addresses that the frame pointers lead to
    __u8 stack[MAX_COPY_BYTES + COPY_CHUNK];
} SleeperCopy;

// Of one cgroup's threads that are in a new sleep, every stride-th is copied.
typedef struct {
    __u32 expected; // such threads in the last sweep
    __u32 seen;
    __u32 stride;
    __u32 to_skip;
    __u32 copied; // at this stride
} CopyQuota;

// When the sweeping thread was woken, by the two clocks of its CPU's run queue.
typedef struct {
    __u64 clock_ns;
    __u64 task_clock_ns;
    __u64 run_delay_ns; // all that the thread has ever waited for a CPU
    __u64 cpu;
} SweepMoment;

typedef struct {
    // From the exporter.
    __u64 interval_ns; // since the last sweep
    __u32 stack_size;
    __u32 copies_per_cgroup; // in QUOTA_UNITs; with 0 the threads are only counted
    __u32 may_remember;
    __u64 excluded_cpus[CPU_WORDS];
    __u32 wanted[WANTED_SLOTS]; // threads to copy even if they haven't moved, each at its remainder

    SweepMoment moment;
    CopyQuota quotas[QUOTA_SLOTS]; // by a hash of the cgroup

    // To the exporter, which empties them whenever the program has written a byte.
    __u32 has_copy;
    __u32 stayed_count;
    __u32 stayed[MAX_STAYED]; // threads that are still in the sleep in which they were copied
    SleeperCopy copy;
    UserThread user; // has the side record
} SweepArea;
