// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// node's part of a plan and of a side record, and the way from a function to its name, which BPF
// and the unwinder must both take. The file that includes this defines node_word().
#pragma once

#include "collectors/linux/bpf/runtimes_shared.h"

// Offsets into V8's objects.
typedef struct {
    __u16 function_shared;
    __u16 shared_scope;
    __u16 shared_script;
    __u16 scope_locals;
    __u16 scope_start; // 0 where that follows the names
} NodePlan;

// A closure moves within milliseconds, so BPF takes its SharedFunctionInfo. That too can be moved
// or freed before the unwinder reads it. So a name is served only if it still gives the same check.
typedef struct {
    __u64 shared;
    __u32 offset; // of its frame pointer, from the thread's stack pointer
    __u32 check;
} NodeFrame;

enum { MAX_NODE_FRAMES = 250 };

_Static_assert(sizeof(NodePlan) <= PLAN_WORDS * sizeof(__u64), "it is a plan's words");
_Static_assert(MAX_NODE_FRAMES * sizeof(NodeFrame) <= SIDE_WORDS * sizeof(__u64),
               "they are a record's words, the innermost first");

// A pointer to an object is its address plus 1, and a small integer is a word's upper half.
enum { V8_TAG = 1, V8_INTEGER_SHIFT = 32 };
enum { V8_STRING_HEADER = 8, V8_SCRIPT_SOURCE = 8, V8_SCRIPT_NAME = 16, V8_SCRIPT_ID = 64 };

// The words of a JavaScript frame, up to the one that its frame pointer points at.
enum { V8_ARGUMENT_COUNT, V8_FUNCTION, V8_CONTEXT, V8_CALLER, V8_FRAME_WORDS };

// V8's other frames have a small number in place of the context. It has no branch, for the
// verifier's sake.
static inline __u64 v8_frame_flaws(__u64 argument_count, __u64 function, __u64 context) {
    return argument_count >> 20 | ((function ^ V8_TAG) & 7) | ((context ^ V8_TAG) & 7);
}

// 0 if it can't be read.
static inline __u64 node_word(const void *reader, __u64 address);

#define V8_FIELD(reader, object, offset) node_word(reader, (object) + (offset)-V8_TAG)

typedef struct {
    __u64 scope;
    __u64 script;
    __u64 name;  // 0 for a script's top level
    __u64 start; // in the script's source
    __u32 check;
} NodeFunction;

static inline __u64 node_mix(__u64 hash, __u64 word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

// It checks no type. A ScopeInfo lists its locals' names, or has one table of them, and then a word
// on each. After those a function's has its name, a slot, and the name that the parser inferred. A
// string's header is its hash and its length, and no script's id is used twice.
static inline __attribute__((always_inline)) NodeFunction
node_find_function(const void *reader, const NodePlan *plan, __u64 shared) {
    enum { FLAGS = 8, LOCAL_COUNT = 24, MAX_LISTED_LOCALS = 74, HAS_INFERRED_NAME = 1 << 14 };
    enum { INFERRED_NAME = 16, LATE_START = 24 };
    NodeFunction function = {.scope = V8_FIELD(reader, shared, plan->shared_scope),
                             .script = V8_FIELD(reader, shared, plan->shared_script)};
    __u64 header = 0;
    __u64 flags = V8_FIELD(reader, function.scope, FLAGS); // a small integer in older versions
    if ((flags | flags >> V8_INTEGER_SHIFT) & HAS_INFERRED_NAME) {
        __u64 locals = V8_FIELD(reader, function.scope, LOCAL_COUNT) >> V8_INTEGER_SHIFT;
        __u64 names = plan->scope_locals + 8 * (locals + (locals > MAX_LISTED_LOCALS ? 1 : locals));
        __u64 start = plan->scope_start ?: names + LATE_START;
        function.start = V8_FIELD(reader, function.scope, start) >> V8_INTEGER_SHIFT;
        function.name = V8_FIELD(reader, function.scope, names);
        header = V8_FIELD(reader, function.name, V8_STRING_HEADER);
        if (header >> 32 == 0) {
            function.name = V8_FIELD(reader, function.scope, names + INFERRED_NAME);
            header = V8_FIELD(reader, function.name, V8_STRING_HEADER);
        }
    }
    __u64 file = V8_FIELD(reader, function.script, V8_SCRIPT_NAME);
    __u64 hash = node_mix(function.start, V8_FIELD(reader, function.script, V8_SCRIPT_ID));
    hash = node_mix(node_mix(hash, header), V8_FIELD(reader, file, V8_STRING_HEADER));
    function.check = (__u32)hash;
    return function;
}
