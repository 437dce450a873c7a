// The exporter's side of the unwinder: hands it samples, takes back their stacks, and has it
// replaced when it crashes or hangs.
//
// Every sample that is handed over gets exactly one answer, in order. Without an unwinder, or
// without room in the queue, that is an empty stack, so no weight is ever lost.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/core/runtime_feed.h"
#include "collectors/helper/protocol.h"
#include "collectors/linux/perf/record.h"

typedef struct {
    const Frame *frames[MAX_FRAMES]; // the innermost first
    size_t count;
    bool is_complete;
    RuntimeKind runtime;
    RuntimeProblem runtime_problem; // why that runtime's functions have no names here
    ProblemSet problems;
} Unwound;

// The first member of what waits for a stack.
typedef struct Awaited {
    STAILQ_ENTRY(Awaited) link;
    void (*take)(struct Awaited *awaited, const Unwound *stack);
} Awaited;

// What a batch takes of the queue.
enum { QUEUE_OWNERS = 61 };
typedef struct {
    size_t bytes;
    size_t copied_bytes[QUEUE_OWNERS]; // of stacks, by a hash of their cgroup
} QueuePart;

typedef struct {
    Context *context;
    UnwinderSettings settings;
    bool has_failed;                // since the keeper was last asked
    void (*on_settled)(void *data); // the first unwinder is ready, or isn't worth waiting for
    void *data;
    bool is_settled;

    Watch watch; // on the socket, or until the next start
    Watch flush;
    int socket; // -1 without an unwinder
    Buffer answers;
    uint64_t heard_ns; // the last sign of life, or since when one is due
    uint64_t started_ns;
    uint64_t pause_ns; // before the next start

    // The queue starts with the batch that the unwinder reads, and the next is filled behind that.
    char *queue; // NULL until the unwinder runs
    QueuePart sent;
    QueuePart filled;
    uint64_t wanted_batches; // by those who wait
    uint64_t sent_batches;
    uint64_t finished_batches;
    bool needs_rescan;
    STAILQ_HEAD(, Awaited) awaited;
    size_t filled_samples; // those of them that have yet to be sent
    size_t sent_samples;

    uint64_t memory_bytes;

    RuntimeFeed runtimes;
    RuntimeNote note; // on the next stack

    // The caller resets these.
    uint64_t restarts;
    uint64_t file_problems[FILE_PROBLEMS];
} Unwinding;

void unwinding_open(Unwinding *self, Context *context);
void unwinding_close(Unwinding *self); // once it is stopped

// Starts an unwinder, unless one with these settings runs.
void unwinding_configure(Unwinding *self, const UnwinderSettings *settings);
void unwinding_stop(Unwinding *self);

// `head` has the flags that the sample doesn't give. The answer may come at once.
void unwinding_add_sample(Unwinding *self, const RawSample *sample, SampleMessage head,
                          Awaited *awaited);
void unwinding_add_record(Unwinding *self, const struct perf_event_header *record);

// Has all that was added sent now. The ticket is served once that has been answered, or if the
// unwinder has stalled. Whenever that may have changed, jobs_note_progress is called.
uint64_t unwinding_flush(Unwinding *self);
bool unwinding_has_served(const Unwinding *self, uint64_t ticket);

// Takes the frames of a MESSAGE_*_STACK; false if they are malformed.
bool unwound_parse(Unwound *stack, const Message *message);
