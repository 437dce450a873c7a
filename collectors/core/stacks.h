// Turns samples into named stacks, for whichever collector takes some. It has the unwinder, and the
// records that tell that what each process has mapped. It runs while somebody keeps the stacks.
#pragma once

#include "collectors/core/records/records.h"
#include "collectors/core/unwinding.h"

// How max_memory is shared out. The rest is for off-CPU time's table of sleepers.
#define UNWINDER_SHARE(memory) ((memory) / 2)
#define HISTORY_SHARE(memory) ((memory) / 16 * 3)
#define QUEUE_SHARE(memory) ((memory) / 8)
#define RINGS_SHARE(memory) ((memory) / 8)

#define TRUNCATED_NAME "[truncated]"

// The stacks of one event, as requests see them.
typedef struct ProfileInfo {
    TAILQ_ENTRY(ProfileInfo) link;
    uint64_t id;
    const char *name;
    const EventStatus *status;
    bool is_on_cpu;
    bool is_off_cpu;
    const char *type; // of its weights, as pprof has them: cpu and nanoseconds
    const char *unit;
    uint64_t period;
    uint64_t since_ns; // on the kernel's clock
} ProfileInfo;

typedef struct {
    uint64_t profile_id;
    uint64_t time_ns;
    uint64_t weight;
    uint32_t pid;
    char comm[COMM_SIZE];
    const Workload *workload; // or NULL
} SampleFacts;

typedef struct {
    void (*keep)(void *data, const SampleFacts *facts, const Unwound *stack);
    void *data;
} StackObserver;

typedef struct Stacks {
    Context *context;
    TAILQ_HEAD(, ProfileInfo) profiles; // in the order of the config
    StackObserver observer;             // all zeros while it is stopped
    Unwinding unwinding;
    Source *mappings;
} Stacks;

void stacks_open(Stacks *stacks, Context *context);
void stacks_close(Stacks *stacks);

// Also for a new config, while it runs.
void stacks_start(Stacks *stacks, const Config *config, StackObserver observer);
void stacks_stop(Stacks *stacks);

// Whether samples that are taken now get their stacks, as far as they ever will.
static inline bool stacks_are_ready(const Stacks *stacks) {
    return stacks->unwinding.is_settled;
}

// The answer may come at once. Whoever takes it passes it on with stacks_keep.
void stacks_unwind(Stacks *stacks, const RawSample *sample, SampleMessage head, Awaited *awaited);
void stacks_keep(const Stacks *stacks, const SampleFacts *facts, const Unwound *stack);

// After a drain. Returns a ticket for stacks_have_served.
uint64_t stacks_flush(Stacks *stacks);

// Whether all stacks up to that flush are in, or are no longer worth waiting for.
bool stacks_have_served(const Stacks *stacks, uint64_t ticket);
