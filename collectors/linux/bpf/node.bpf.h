// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Lists the functions of a thread of node, by following its frame pointers.
//
// A library such as libc may use that register for something else. Then this searches the stack for
// words that look like a JavaScript frame. It also finds dead ones, which do no harm: the unwinder
// asks only for the frames that its own walk comes to.
#pragma once

#include "collectors/linux/bpf/node_shared.h"
#include "collectors/linux/bpf/user_thread.bpf.h"

// Reading a file takes a buffer of 8 KiB on the stack. A sleeper may be in an event loop, which has
// 16 KiB of them.
#ifdef READS_SLEEPERS
enum { NODE_ROUNDS = 1024, NODE_SEARCH_WORDS = 32, NODE_SEARCH_BYTES = 32 << 10 };
#else
enum { NODE_ROUNDS = 384, NODE_SEARCH_WORDS = 16, NODE_SEARCH_BYTES = 12 << 10 };
#endif

enum { NODE_FRAME_SIZE_BITS = 20, NODE_TRUSTED_LINKS = 6 };

typedef struct {
    __u64 frame;    // 0 during a search
    __u64 searched; // the lowest frame pointer that a search has yet to try; 0 before the first
    __u64 links;
    __u64 count;
    __u64 words[NODE_SEARCH_WORDS + V8_CALLER];
} NodeWalk;

_Static_assert(sizeof(NodeWalk) <= sizeof((UserThread *)0)->scratch, "it is kept there");

#define NODE_PLAN_OF(thread) ((const NodePlan *)(thread)->plan.words)
#define NODE_WALK_OF(thread) ((volatile NodeWalk *)(thread)->scratch)
#define NODE_FRAMES_OF(thread) ((NodeFrame *)(thread)->record.words)

static __always_inline __u64 node_word(const void *reader, __u64 address) {
    const StepContext *at = reader;
    return user_word(at->thread, at->task, address);
}

// 0 if `caller` could be the frame pointer that follows `frame`.
static __always_inline __u64 link_flaws(__u64 frame, __u64 caller) {
    return (caller - frame - 1) >> NODE_FRAME_SIZE_BITS | (caller & 7);
}

static __always_inline bool read_node_frames(const StepContext *at, __u64 frame, __u32 count) {
    return read_user(at->thread, at->task, (void *)NODE_WALK_OF(at->thread)->words,
                     (V8_CALLER + count) * 8, frame - V8_CALLER * 8);
}

// These two return whether the walk is over.
static __always_inline bool search_node_frame(const StepContext *at) {
    volatile NodeWalk *walk = NODE_WALK_OF(at->thread);
    __u64 first = walk->searched;
    if (first - at->thread->sp > NODE_SEARCH_BYTES ||
        !read_node_frames(at, first, NODE_SEARCH_WORDS))
        return true;
    walk->searched = first + NODE_SEARCH_WORDS * 8;
#pragma unroll
    for (__u64 i = 0; i < NODE_SEARCH_WORDS; i++) {
        const volatile __u64 *words = walk->words + i;
        __u64 flaws =
            v8_frame_flaws(words[V8_ARGUMENT_COUNT], words[V8_FUNCTION], words[V8_CONTEXT]) |
            link_flaws(first + 8 * i, words[V8_CALLER]);
        barrier_var(flaws);
        if (!flaws) {
            walk->frame = first + 8 * i;
            break;
        }
    }
    return false;
}

static __always_inline bool follow_node_frame(const StepContext *at) {
    volatile NodeWalk *walk = NODE_WALK_OF(at->thread);
    const volatile __u64 *words = walk->words;
    __u64 frame = walk->frame;
    if (!read_node_frames(at, frame, 1) || link_flaws(frame, words[V8_CALLER])) {
        if (!walk->searched && walk->links >= NODE_TRUSTED_LINKS)
            return true;
        walk->searched = walk->searched || walk->count ? frame + 8 : at->thread->sp;
        walk->frame = 0;
        return false;
    }
    walk->frame = words[V8_CALLER];
    walk->links++;
    if (v8_frame_flaws(words[V8_ARGUMENT_COUNT], words[V8_FUNCTION], words[V8_CONTEXT]))
        return false;
    __u64 shared = V8_FIELD(at, words[V8_FUNCTION], NODE_PLAN_OF(at->thread)->function_shared);
    __u64 count = walk->count;
    barrier_var(count);
    if (count >= MAX_NODE_FRAMES)
        return true;
    NODE_FRAMES_OF(at->thread)
    [count] = (NodeFrame){.shared = shared, .offset = (__u32)(frame - at->thread->sp)};
    walk->count = count + 1;
    return false;
}

STEP(find_node_frame) {
    return NODE_WALK_OF(at->thread)->frame ? follow_node_frame(at) : search_node_frame(at);
}

STEP(check_node_frame) {
    __u64 index = round;
    barrier_var(index);
    if (index >= MAX_NODE_FRAMES || index >= NODE_WALK_OF(at->thread)->count)
        return 1;
    NodeFrame *frame = &NODE_FRAMES_OF(at->thread)[index];
    frame->check = node_find_function(at, NODE_PLAN_OF(at->thread), frame->shared).check;
    return 0;
}

static __always_inline void take_node_stack(UserThread *thread, struct task_struct *task) {
    StepContext at = {.thread = thread, .task = task};
    volatile NodeWalk *walk = NODE_WALK_OF(thread);
    bool has_frame = !link_flaws(thread->sp - 1, thread->fp);
    walk->frame = has_frame ? thread->fp : 0;
    walk->searched = has_frame ? 0 : thread->sp;
    walk->links = walk->count = 0;
    REPEAT(NODE_ROUNDS, find_node_frame, &at);
    REPEAT(MAX_NODE_FRAMES, check_node_frame, &at);
    thread->record.count = (__u32)(walk->count * sizeof(NodeFrame) / 8);
}
