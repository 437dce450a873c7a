// The language runtimes that can be recognised, and why one's functions may go without names. The
// exporter, the opener and the unwinder all go by these.
#pragma once

#include <stdint.h>

#include "collectors/linux/bpf/runtimes_shared.h"

enum { READABLE_RUNTIMES = RUNTIME_NODE + 1 }; // these can be in collectors.profile.runtimes

typedef uint32_t RuntimeSet;
#define RUNTIME_BIT(kind) ((RuntimeSet)1 << (kind))

extern const char *const runtime_names[RUNTIME_KINDS + 1]; // as in the config and the labels

// The runtime that a program or library of this name holds, or RUNTIME_KINDS.
RuntimeKind runtime_of_file(const char *path);

typedef enum {
    RUNTIME_FINE,
    RUNTIME_UNKNOWN,     // it has no module
    RUNTIME_OFF,         // by the config
    RUNTIME_UNSUPPORTED, // this version or build
    RUNTIME_DENIED,      // its memory may not be read
    RUNTIME_STALE,       // a pointer led to something else, or the process has ended
    RUNTIME_OVER_LIMIT,  // of bytes, memory or processes
    RUNTIME_UNRECORDED,  // the sample has no side record, as a process's first ones don't
    RUNTIME_NO_BPF,      // nor will any
    RUNTIME_PROBLEMS
} RuntimeProblem;

typedef struct {
    const char *reason; // as in the label
    const char *text;   // the cause and the remedy, for a page
} RuntimeProblemWords;

extern const RuntimeProblemWords runtime_problems[RUNTIME_PROBLEMS];
