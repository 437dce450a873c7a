// The samples of the last minutes, each with its stack, for profiles of any window and workload.
// Equal frames, stacks and owners are kept once. When memory is short, the oldest samples go first.
#pragma once

#include "collectors/core/stacks.h"

typedef struct {
    size_t count;
    const Frame *frames[]; // the innermost first; an incomplete stack ends with [truncated]
} Stack;

typedef struct {
    TAILQ_HEAD(SampleChunks, SampleChunk) chunks;
    LIST_HEAD(, StackSpan) spans; // that are open
    Table frames;
    Table stacks;
    Table owners;
    size_t bytes;
    size_t max_bytes;
    uint64_t whole_since_ns; // no sample since then has been dropped; on the kernel's clock
} StackHistory;

void history_open(StackHistory *history);
void history_close(StackHistory *history);

void history_add_sample(StackHistory *history, const SampleFacts *facts, const Unwound *unwound);

// An open span counts up to the end of any window. When memory runs out, it stays closed.
void history_open_span(StackHistory *history, StackSpan *span, const SampleFacts *facts,
                       const Unwound *unwound);
void history_close_span(StackHistory *history, StackSpan *span);

void history_drop_before(StackHistory *history, uint64_t time_ns);

typedef struct {
    uint64_t profile_id;
    uint64_t from_ns;
    uint64_t until_ns;
    LabelList filters;          // all must hold; `cgroup` also takes the workloads below it
    const Workloads *workloads; // for names that came after the sample; may be NULL
} StackQuery;

// The samples that have the same stack and owner.
typedef struct {
    const Stack *stack;
    const struct SampleOwner *owner;
    uint64_t count;
    uint64_t weight;
    uint64_t firsts; // of `count`: all but those that found a thread still in the same sleep
} StackRow;

typedef struct SampleOwner {
    const char *path;     // of the workload, or ""
    VECTOR(Label) labels; // of the workload
    uint32_t pid;
    const char *comm;
    const char *process; // as in SampleFacts
    const char *reason;  // for which it slept, or NULL
    bool is_wanted;
    const void *kept; // its place in the history
} SampleOwner;

typedef VECTOR(StackRow *) StackRows;

// The rows point into the history, and are valid until that changes.
int history_select(const StackHistory *history, const StackQuery *query, Arena *arena,
                   StackRows *rows);

// The same without the rows, which can be as many as the samples: visits each sample's part of the
// window, as a row of its own, until a visit fails. The owners are in the arena.
typedef int StackVisitor(void *data, const StackRow *part);
int history_visit(const StackHistory *history, const StackQuery *query, Arena *arena,
                  StackVisitor *visit, void *data);
