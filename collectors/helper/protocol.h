// What the exporter and the unwinder say to each other.
//
// The exporter writes a batch of messages into shared memory, and sends its size. The unwinder
// answers on the socket with a stack for each sample, in order, and then with its progress. The
// exporter trusts nothing in those answers, since the unwinder reads the workloads' files.
#pragma once

#include "base/cpuset.h"
#include "collectors/helper/frame.h"
#include "collectors/helper/runtimes/gate.h"
#include "collectors/linux/perf/record.h"

enum { MAX_FRAMES = 384, MAX_MESSAGE_BYTES = 1 << 20 };

typedef struct {
    uint64_t memory_bytes;
    uint64_t queue_bytes;  // the opener's Vouched follows the queue
    uint64_t runtimes;     // a RuntimeSet
    uint64_t stack_size;   // that a sample copies at most
    CpuSet excluded_cpus;  // only so that a change brings a new one, on the exporter's CPUs
    char debug_dirs[4096]; // each with its NUL, and then an empty one
} UnwinderSettings;

typedef struct {
    uint64_t size; // from the start of the queue
} Batch;

typedef enum {
    MESSAGE_SAMPLE,
    MESSAGE_RECORD, // the kernel's record of a mapping, a fork, an exec or an exit follows
    MESSAGE_RESCAN, // such records are missing, so what is known of processes may be wrong
    // The answers.
    MESSAGE_COMPLETE_STACK, // frames follow, the innermost first
    MESSAGE_TRUNCATED_STACK,
    MESSAGE_PROGRESS,
    MESSAGE_RUNTIME_NOTE, // about the stack that follows
} MessageKind;

// Why a stack is truncated, or has a function without a name. collectors/helper/stack_problems.c
// says what each means.
typedef enum {
    STACK_UNWINDER_BEHIND,
    STACK_OTHER_TASK,
    STACK_NOT_COPIED,
    STACK_UNKNOWN_PROCESS,
    STACK_BEYOND_COPY,
    STACK_TOO_DEEP,
    STACK_NO_UNWIND_TABLE,
    STACK_RETURN_PROBE,
    STACK_FILE_UNREACHABLE,
    STACK_FILE_DAMAGED,
    STACK_FILE_TOO_LARGE,
    STACK_SLOW_FILES,
    STACK_STRIPPED,
    STACK_STRIPPED_LIBRARY,
    STACK_NO_PERF_MAP,
    STACK_NO_KERNEL_SYMBOL,
    STACK_PROBLEMS
} StackProblem;

typedef uint16_t ProblemSet;
#define PROBLEM(problem) ((ProblemSet)(1U << (problem)))
#define TRUNCATING_PROBLEMS (PROBLEM(STACK_STRIPPED) - 1) // all before that one
_Static_assert(STACK_PROBLEMS <= 8 * sizeof(ProblemSet), "each needs a bit");

typedef struct {
    uint16_t kind;
    ProblemSet problems; // of a stack
    uint32_t size;       // with this header; a multiple of 8
} Message;

typedef struct {
    Message header;
    uint64_t time_ns;
    uint64_t cgroup_id; // or 0
    uint32_t pid;
    uint32_t tid;
    uint32_t chain_length;
    uint32_t stack_size;
    uint32_t side_size;
    bool has_registers;
    bool is_kernel_only; // the running task is not the one that is charged
    bool lacks_mappings; // the kernel's records of them can't be had
    bool lacks_copy;     // since the queue was nearly full
    bool is_from_bpf;    // so the innermost frames are our own
    uint64_t registers[REGISTER_COUNT];
    uint64_t words[]; // the kernel's call chain, the top of the user stack, then a SideRecord
} SampleMessage;

// NULL unless the sample has a whole one, which was taken for that plan at that stack pointer.
static inline const SideRecord *side_record_of(const SampleMessage *sample, uint32_t serial,
                                               uint64_t sp) {
    const SideRecord *side =
        (const void *)(sample->words + sample->chain_length + sample->stack_size / 8);
    bool fits = sample->side_size >= SIDE_RECORD_SIZE(0) && side->count <= SIDE_WORDS &&
                sample->side_size >= SIDE_RECORD_SIZE(side->count) && side->serial == serial &&
                (!side->stack_pointer || side->stack_pointer == sp);
    return fits ? side : NULL;
}

typedef struct {
    Message header;
    uint32_t pid;
    uint32_t runtime;
    uint32_t problem;
    uint32_t has_plan;
    RuntimePlan plan;
} RuntimeNote;

typedef enum { FILE_UNREACHABLE, FILE_DAMAGED, FILE_TOO_LARGE, FILE_PROBLEMS } FileProblem;

typedef struct {
    Message header;
    uint64_t has_finished_batch;
    uint64_t memory_bytes;
    uint64_t file_problems[FILE_PROBLEMS]; // since the last Progress
} Progress;
