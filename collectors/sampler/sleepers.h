// The event off-cpu, by sweeps: keeps a sweeper at work, and follows each thread that it has found
// for as long as that sleep lasts.
#pragma once

#include "collectors/linux/bpf/sweep.h"
#include "collectors/sampler/profile.h"

typedef struct Sleepers Sleepers;

// `sample` has an OffCpuSample as its raw part. It is either the first of a sleep, with its stack,
// or else `sleep->is_repeat` and it has the time that has passed since. `sleep` is NULL for a
// thread that isn't followed.
typedef void TakeSleep(void *data, const RawSample *sample, int cpu, LastingSleep *sleep);

// For a worker.
int sleepers_open(Sleepers **sleepers, SweepSettings settings, Error *error);

// Gives up the time that hasn't been settled. Takes NULL.
void sleepers_close(Sleepers **sleepers);

// Starts the sweeps unless they run, and from now on reports to `take`, under the owner's config.
void sleepers_follow(Sleepers *self, const Instance *owner, TakeSleep *take, void *data);

// Before a scrape: hands over the time of the sleeps that are going on.
void sleepers_settle(Sleepers *self);

// 0, the error of the last sweep, or -ETIMEDOUT while one hangs.
int sleepers_problem(const Sleepers *self);

// As in SweepProgress.
uint64_t sleepers_warm_ns(const Sleepers *self);

// How often a sleeping thread was missed for lack of memory, since the last call.
uint64_t sleepers_take_lost(Sleepers *self);
