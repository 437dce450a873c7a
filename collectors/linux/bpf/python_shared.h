// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// CPython's part of a plan and of a side record.
#pragma once

#include "collectors/linux/bpf/runtimes_shared.h"

// Where one version keeps what, as offsets into its structs. 0 also stands for "has none".
typedef struct {
    __u16 minor;
    __u16 interpreter_next;
    __u16 interpreter_threads;
    __u16 interpreter_collecting;
    __u16 interpreter_gil; // a pointer, from 3.12
    __u16 thread_next;
    __u16 thread_id;
    __u16 thread_frame;
    __u16 thread_cframe; // from 3.10 to 3.12, each call of the interpreter has one on the C stack
    __u16 cframe_previous;
    __u16 cframe_frame;
    __u16 frame_previous;
    __u16 frame_code;
    __u16 frame_mark; // `is_entry` in 3.11, and later `owner`
    __u16 code_file;
    __u16 code_name;
    __u16 ascii_text;
    __u16 wide_text;
} PythonLayout;

typedef struct {
    __u64 interpreters; // the address of the pointer to the first
    __u64 code_type;
    __u64 gil; // before 3.12
    PythonLayout layout;
} PythonPlan;

// A code object can be freed, and its place be taken, before the unwinder reads it. So the name is
// served only if it still gives these checks. Each is 0 if its page was absent.
typedef struct {
    __u64 code;
    __u64 anchor; // for the outermost frame of a call of the interpreter: a place in its C frame
    __u32 code_check;
    __u32 name_check;
} PythonFrame;

enum { MAX_PYTHON_FRAMES = 250, CHECKED_NAME_WORDS = 12 };
enum { PYTHON_HAS_GIL = 1, PYTHON_IS_COLLECTING = 2, PYTHON_IS_CUT = 4, PYTHON_IS_UNREADABLE = 8 };

typedef struct {
    __u64 flags;
    __u64 gil;
    PythonFrame frames[MAX_PYTHON_FRAMES]; // the innermost first
} PythonStack;

_Static_assert(sizeof(PythonPlan) <= PLAN_WORDS * sizeof(__u64), "it is a plan's words");
_Static_assert(sizeof(PythonStack) <= SIDE_WORDS * sizeof(__u64), "it is a record's words");

// The start of a str, which is the same in all versions.
typedef struct {
    __u64 references;
    __u64 type;
    __u64 length;
    __u64 hash;
    __u64 state;
} PythonString;

enum { STRING_KIND_SHIFT = 2, STRING_IS_COMPACT = 1 << 5, STRING_IS_ASCII = 1 << 6 };

static inline __u64 python_mix(__u64 hash, __u64 word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static inline __u32 python_code_check(__u64 name, __u64 file) {
    return (__u32)python_mix(python_mix(0, name), file) | 1;
}

// `start` has the first bytes of the text, and zeros after a short one.
static inline __u32 python_name_check(__u64 length, const __u64 start[CHECKED_NAME_WORDS]) {
    __u64 hash = python_mix(0, length);
    for (int i = 0; i < CHECKED_NAME_WORDS; i++)
        hash = python_mix(hash, start[i]);
    return (__u32)hash | 1;
}
