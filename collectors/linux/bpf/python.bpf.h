// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Lists the code objects of a thread of CPython. Its frames lie off the C stack, and are used again
// as soon as a function returns.
#pragma once

#include "collectors/linux/bpf/python_shared.h"
#include "collectors/linux/bpf/user_thread.bpf.h"

enum { MAX_PYTHON_THREADS = 1024, FRAME_WORDS = 10, CODE_WORDS = 17 };
enum { TYPE_WORD = 1, GIL_HOLDER_WORD = 1, GIL_LOCKED_WORD = 2, OWNED_BY_C_STACK = 3 };

typedef struct {
    __u64 interpreter;
    __u64 state;
    __u64 cframe;
    __u64 frame;
    __u64 count;
    __u64 words[24]; // of the struct that was read last
} PythonWalk;

_Static_assert(sizeof(PythonWalk) <= sizeof((UserThread *)0)->scratch, "it is kept there");

#define PLAN_OF(thread) ((const PythonPlan *)(thread)->plan.words)
#define WALK_OF(thread) ((volatile PythonWalk *)(thread)->scratch)
#define STACK_OF(thread) ((PythonStack *)(thread)->record.words)

static __always_inline bool read_struct(const StepContext *at, __u64 address, __u32 words) {
    return read_user(at->thread, at->task, (void *)WALK_OF(at->thread)->words, words * 8, address);
}

// The mask tells the verifier the bounds, without a branch for it to follow.
static __always_inline __u64 field_at(const StepContext *at, __u16 offset) {
    return at->thread->scratch[__builtin_offsetof(PythonWalk, words) / 8 + (offset / 8 & 31)];
}

// A pthread_t is the thread pointer on x86-64, and lies a little below that on arm64. A state
// without frames may be one that this thread has made for another, or for another interpreter.
STEP(find_python_thread) {
    enum { MAX_DISTANCE = 4096, STATE_WORDS = 23 };
    const PythonLayout *layout = &PLAN_OF(at->thread)->layout;
    volatile PythonWalk *walk = WALK_OF(at->thread);
    if (!walk->state) {
        __u64 next = user_word(at->thread, at->task, walk->interpreter + layout->interpreter_next);
        walk->interpreter = next;
        walk->state = user_word(at->thread, at->task, next + layout->interpreter_threads);
        return !next;
    }
    if (!read_struct(at, walk->state, STATE_WORDS))
        return 1;
    if (at->thread->thread_pointer - field_at(at, layout->thread_id) < MAX_DISTANCE) {
        walk->cframe = field_at(at, layout->thread_cframe);
        walk->frame = layout->thread_frame
                          ? field_at(at, layout->thread_frame)
                          : user_word(at->thread, at->task, walk->cframe + layout->cframe_frame);
        if (walk->frame)
            return 1;
    }
    walk->state = field_at(at, layout->thread_next);
    return 0;
}

static __always_inline __u32 check_python_name(const StepContext *at, __u64 name) {
    const PythonLayout *layout = &PLAN_OF(at->thread)->layout;
    __u64 *words = (__u64 *)WALK_OF(at->thread)->words;
    if (!read_struct(at, name, sizeof(PythonString) / 8))
        return 0;
    const volatile PythonString *string = (PythonString *)words;
    __u64 length = string->length;
    __u64 text = name + (string->state & STRING_IS_ASCII ? layout->ascii_text : layout->wide_text);
    __u64 size = length < CHECKED_NAME_WORDS * 8 ? length : CHECKED_NAME_WORDS * 8;
    barrier_var(size);
    __builtin_memset(words, 0, CHECKED_NAME_WORDS * 8);
    if (!read_user(at->thread, at->task, words, size & 127, text))
        return 0;
    return python_name_check(length, words);
}

STEP(add_python_frame) {
    const PythonPlan *plan = PLAN_OF(at->thread);
    const PythonLayout *layout = &plan->layout;
    volatile PythonWalk *walk = WALK_OF(at->thread);
    PythonFrame *frames = STACK_OF(at->thread)->frames;
    __u64 address = walk->frame;
    __u64 count = walk->count;
    if (!address || count >= MAX_PYTHON_FRAMES)
        return 1;
    if (!read_struct(at, address, FRAME_WORDS)) {
        STACK_OF(at->thread)->flags |= PYTHON_IS_UNREADABLE;
        return 1;
    }
    walk->frame = field_at(at, layout->frame_previous);
    __u8 mark = (__u8)(field_at(at, layout->frame_mark) >> layout->frame_mark % 8 * 8);

    // From 3.12, each call of the interpreter starts with a frame of no function on the C stack.
    if (layout->minor >= 12 && mark >= OWNED_BY_C_STACK) {
        __u64 last = count - 1;
        barrier_var(last);
        if (last < MAX_PYTHON_FRAMES && !frames[last].anchor)
            frames[last].anchor = address;
        return 0;
    }
    PythonFrame *frame = &frames[count];
    walk->count = count + 1;
    *frame = (PythonFrame){.code = field_at(at, layout->frame_code) & ~3ULL}; // 3.14 tags it
    if (layout->minor == 10 || (layout->minor == 11 && mark)) {
        frame->anchor = walk->cframe;
        walk->cframe = user_word(at->thread, at->task, frame->anchor + layout->cframe_previous);
    }
    if (!read_struct(at, frame->code, CODE_WORDS) || walk->words[TYPE_WORD] != plan->code_type)
        return 0;
    __u64 name = field_at(at, layout->code_name);
    frame->code_check = python_code_check(name, field_at(at, layout->code_file));
    frame->name_check = check_python_name(at, name);
    return 0;
}

static __always_inline void note_python_state(const StepContext *at) {
    const PythonPlan *plan = PLAN_OF(at->thread);
    volatile PythonWalk *walk = WALK_OF(at->thread);
    PythonStack *stack = STACK_OF(at->thread);
    stack->gil =
        plan->gil
            ?: user_word(at->thread, at->task, walk->interpreter + plan->layout.interpreter_gil);
    if (read_struct(at, stack->gil, GIL_LOCKED_WORD + 1) &&
        walk->words[GIL_HOLDER_WORD] == walk->state && (__u32)walk->words[GIL_LOCKED_WORD] == 1)
        stack->flags |= PYTHON_HAS_GIL;
    if ((__u32)user_word(at->thread, at->task,
                         walk->interpreter + plan->layout.interpreter_collecting))
        stack->flags |= PYTHON_IS_COLLECTING;
}

static __always_inline void take_python_stack(UserThread *thread, struct task_struct *task) {
    StepContext at = {.thread = thread, .task = task};
    const PythonPlan *plan = PLAN_OF(thread);
    volatile PythonWalk *walk = WALK_OF(thread);
    PythonStack *stack = STACK_OF(thread);
    stack->flags = stack->gil = 0;
    walk->frame = walk->count = 0;
    walk->interpreter = user_word(thread, task, plan->interpreters);
    walk->state = user_word(thread, task, walk->interpreter + plan->layout.interpreter_threads);
    REPEAT(MAX_PYTHON_THREADS, find_python_thread, &at);
    if (walk->frame) {
        note_python_state(&at);
        REPEAT(MAX_PYTHON_FRAMES, add_python_frame, &at);
        if (walk->frame)
            stack->flags |= PYTHON_IS_CUT;
    } else if (walk->interpreter) { // the search ended early
        stack->flags |= PYTHON_IS_UNREADABLE;
    }
    thread->record.count =
        (__u32)(__builtin_offsetof(PythonStack, frames) + walk->count * sizeof(PythonFrame)) / 8;
}
