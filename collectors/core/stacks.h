// Turns samples into named stacks, for whichever collector takes some. It has the unwinder, and the
// records of what each process has mapped. It runs while somebody keeps the stacks.
#pragma once

#include "collectors/core/records/records.h"
#include "collectors/core/unwinding.h"
#include "collectors/helper/stack_problems.h"

// How max_memory is shared out. The rest is for the threads that off-cpu follows.
#define UNWINDER_SHARE(memory) ((memory) / 2)
#define HISTORY_SHARE(memory) ((memory) / 16 * 3)
#define QUEUE_SHARE(memory) ((memory) / 8)
#define RINGS_SHARE(memory) ((memory) / 8)
#define MAX_SLEEPERS(memory) ((memory) / 2048)

#define TRUNCATED_NAME "[truncated]"

// The stacks of one event, as requests see them.
typedef struct ProfileInfo {
    TAILQ_ENTRY(ProfileInfo) link;
    uint64_t id;
    const char *name;
    const EventStatus *status;
    bool is_on_cpu;
    bool is_off_cpu;
    bool is_of_all;   // it is by cgroup, and samples every task in user mode too
    const char *type; // of its weights, as pprof has them: cpu and nanoseconds
    const char *unit;
    uint64_t period;
    uint64_t since_ns; // on the kernel's clock
    uint64_t warm_ns;  // before this, a thread that slept all the time may have no sample
} ProfileInfo;

typedef struct {
    uint64_t profile_id;
    uint64_t time_ns;
    uint64_t weight;
    uint32_t pid;
    char comm[COMM_SIZE];
    char process[COMM_SIZE];  // the name of its first thread, or "" if that isn't known
    const Workload *workload; // or NULL
    const char *reason;       // for which a thread sleeps, or NULL; a static text
} SampleFacts;

// A stack in which a thread stays. However long that lasts, it is kept as one sample.
typedef struct StackSpan {
    // For whoever follows the thread to set, also before it is open. Until `sweeps` rises, it
    // weighs nothing.
    uint64_t weight_ns;
    uint64_t until_ns;
    uint64_t sweeps;

    // The observer's.
    const void *stack; // NULL unless it is open
    const void *owner;
    LIST_ENTRY(StackSpan) link;
} StackSpan;

// Samples that a worker gathers, for which a request may have to wait.
typedef struct StackBatch {
    int hurry_fd; // an eventfd, on which it is told to come at once
    bool is_under_way;
    bool is_awaited;
    LIST_ENTRY(StackBatch) link;
} StackBatch;

typedef struct {
    void (*keep)(void *data, const SampleFacts *facts, const Unwound *stack);
    void (*open_span)(void *data, StackSpan *span, const SampleFacts *facts, const Unwound *stack);
    void (*close_span)(void *data, StackSpan *span); // it closes the rest itself when it stops
    void *data;
} StackObserver;

typedef struct Stacks {
    Context *context;
    TAILQ_HEAD(, ProfileInfo) profiles; // in the order of the config
    StackObserver observer;             // all zeros while it is stopped
    Unwinding unwinding;
    StackProblems problems;
    Source *mappings;
    LIST_HEAD(, StackBatch) batches; // that are under way
    uint64_t batch_ticket;           // for the samples of those that were awaited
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
void stacks_keep(Stacks *stacks, const SampleFacts *facts, const Unwound *stack);

// The span must stay at its address until it is closed. Closing also takes one that isn't open.
void stacks_open_span(const Stacks *stacks, StackSpan *span, const SampleFacts *facts,
                      const Unwound *stack);
void stacks_close_span(const Stacks *stacks, StackSpan *span);

// A batch is finished once its samples are with stacks_unwind, or aren't worth waiting for. That
// also takes one that isn't under way.
void stacks_start_batch(Stacks *stacks, StackBatch *batch);
void stacks_finish_batch(Stacks *stacks, StackBatch *batch);

// Has stacks_have_served wait for the batches that are under way.
void stacks_hurry_batches(Stacks *stacks);

// After a drain. Returns a ticket for stacks_have_served.
uint64_t stacks_flush(Stacks *stacks);

// Whether all stacks up to that flush are in, or are no longer worth waiting for.
bool stacks_have_served(const Stacks *stacks, uint64_t ticket);
