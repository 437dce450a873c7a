// The exporter's part in naming the functions of language runtimes. It hands the unwinder's plans
// to BPF, and gives each sample the side record that came just before it. Nothing is loaded or
// opened before the first plan, or the first stack that a return probe has cut off.
//
// A plan is taken only for a process that the opener has vouched for, and ends with that program.
#pragma once

#include "base/dict.h"
#include "base/job.h"
#include "collectors/core/records/records.h"
#include "collectors/helper/protocol.h"
#include "collectors/linux/bpf/side_records.h"

// Why a workload's latest stacks have lacked their language's functions.
typedef struct {
    RuntimeKind runtime;
    RuntimeProblem problem;
    double share; // of those stacks
} RuntimeTrouble;

typedef struct {
    Context *context;
    Dict plans;    // by pid
    Dict records;  // by tid, until their samples come
    Dict troubles; // by the workload's path
    Chore loading;
    SideRecorder *recorder; // NULL until it is loaded; it then stays, since no event lets go of it
    uint64_t retry_ns;      // after it was refused, or 0
    bool has_met_return_probe;
    Source *output;

    uint64_t problems[RUNTIME_KINDS][RUNTIME_PROBLEMS]; // the caller resets them
    RuntimeSet troubled;                                // those that have ever had one
} RuntimeFeed;

void runtime_feed_close(RuntimeFeed *self);

// Takes all plans away.
void runtime_feed_reset(RuntimeFeed *self);

// Follows the CPUs and the samplers.
void runtime_feed_refresh(RuntimeFeed *self);

// Takes the kernel's record of a mapping, a fork, an exec or an exit.
void runtime_feed_follow(RuntimeFeed *self, const struct perf_event_header *record);

// Counts a note's problem, which it may put more precisely, and takes its plan. False for nonsense.
bool runtime_feed_take_note(RuntimeFeed *self, RuntimeNote *note, Vouched *vouched);

// From now on, side records also bring the return addresses that uretprobes have replaced.
void runtime_feed_note_return_probe(RuntimeFeed *self);

// Gives the sample its side record, or none. That is valid until the next drain.
void runtime_feed_complete(RuntimeFeed *self, RawSample *sample);

// Takes each of a workload's stacks, with a problem or without.
void runtime_feed_count_stack(RuntimeFeed *self, const char *path, RuntimeKind runtime,
                              RuntimeProblem problem);

// NULL unless it is worth telling.
const RuntimeTrouble *runtime_feed_trouble(const RuntimeFeed *self, const char *path);
