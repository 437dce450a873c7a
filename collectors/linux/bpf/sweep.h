// Loads sweep.bpf.c, and runs it at random moments, as often as a budget of CPU time allows. Each
// thread that a sweep finds asleep stands for the time since the sweep before.
//
// One thread at a time may use a sweeper.
#pragma once

#include "base/cpuset.h"
#include "base/error.h"
#include "collectors/linux/perf/record.h"

typedef struct Sweeper Sweeper;

typedef struct {
    uint64_t frequency;  // the most copies a second; the other budgets follow from it
    uint32_t stack_size; // 0 without stacks
    bool is_v1;          // the hierarchy of cgroups
} SweepSettings;

// For a worker, as is sweeper_close, which takes NULL.
int sweeper_open(Sweeper **sweeper, SweepSettings settings, Error *error);
void sweeper_close(Sweeper *self);

// For a worker: sweeps for a fraction of a second, or until `hurry_fd` is readable.
int sweeper_run(Sweeper *self, int hurry_fd);

// A thread that a sweep has found in a new sleep.
typedef struct {
    RawSample sample; // without its raw part
    int cpu;
    uint32_t reason;
    uint64_t weight_ns; // also for the threads that were skipped
    bool is_remembered; // so it is reported as staying while this sleep lasts
    bool was_wanted;    // by sweeper_copy_again; the sleep isn't new then
} FoundSleeper;

typedef struct {
    void (*on_found)(void *data, const FoundSleeper *found);
    void (*on_stayed)(void *data, uint32_t tid, uint64_t from_ns, uint64_t until_ns);
    void *data;
} SweepObserver;

typedef struct {
    uint64_t swept_ns; // the moment of the last sweep, or 0
    uint64_t warm_ns;  // by when each thread that slept at the first sweep should have been copied
} SweepProgress;

// Hands over what the last run has seen, and takes the CPU time of that out of its budget. Times
// are on the kernel's clock.
SweepProgress sweeper_deliver(Sweeper *self, SweepObserver observer);

// For the next run. Threads that last ran on an excluded CPU are left out.
void sweeper_set_limits(Sweeper *self, const CpuSet *excluded, bool may_remember_more);
void sweeper_copy_again(Sweeper *self, uint32_t tid);
