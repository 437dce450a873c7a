// What a module for one language runtime has to do, and what it gets for that. It runs in the
// unwinder. To add one:
//
// 1. Give the runtime a RuntimeKind, and its files' names in kinds.c. The opener reads only
// processes
//    that map such a file.
// 2. Define a RuntimeModule, and list it in runtimes.c.
// 3. If its frames are gone before the unwinder looks, fill in a plan when it opens, and add the
// BPF
//    code that follows the plan to linux/bpf/runtimes.bpf.h. user_thread.bpf.h has its means.
// 4. Add a fuzz target that sets Memory.image, a file in tests/runtimes, and a section in
//    docs/languages.md.
//
// It never serves a wrong name. It opens only versions and builds whose layout it knows, bounds
// every length and loop, and checks an object's type before it takes a name from it. When in doubt
// it sets the walk's `problem`, and leaves the native frames.
#pragma once

#include "collectors/helper/cfi.h"
#include "collectors/helper/runtimes/memory.h"

typedef struct {
    Memory memory;
    LoadedFile file;  // that holds the runtime
    const char *path; // of that file; only while it is being opened
    void *state;      // the module's: `state_size` bytes, zeros at first

    // A module that wants side records sets `has_plan` and the plan's words.
    bool has_plan;
    RuntimePlan plan;
} RuntimeProcess;

// A frame as the walk has left it.
typedef struct {
    const Frame *frame;
    uint64_t pc; // these are 0 where they aren't known, as beyond the copy of the stack
    uint64_t sp;
    uint64_t fp;
} WalkedFrame;

// One sample's walk.
typedef struct {
    RuntimeProcess *process;
    const SampleMessage *sample; // `is_from_bpf` is set for a sleeper
    const SideRecord *side;      // never NULL with a plan. Its words are untrusted
    Thread sampled;              // as it was in the innermost frame
    Thread *thread;              // as it is in the present one
    bool *is_interrupted;        // so the pc is an instruction's own, and no return address
    const bool *has_root;        // once the walk is over: it lacks nothing but at [unknown] frames
    RuntimeProblem problem;      // for the module to set; it is counted

    // For the functions below.
    Buffer *out;
    size_t *depth;
    bool is_too_deep;
} RuntimeWalk;

typedef struct {
    size_t state_size;

    // Verifies the version and the build. It is tried on each of the process's files that has the
    // runtime's name, and after a failure again later, since the runtime may still be starting.
    RuntimeProblem (*open)(RuntimeProcess *process);
    void (*close)(RuntimeProcess *process); // after every `open`; may be NULL

    // For frames that only the module can step over; may be NULL. It is called before each native
    // frame. While `thread` is in a frame of its own, it writes that, turns `thread` into the
    // caller, and clears `is_interrupted`. False ends the stack as truncated.
    bool (*step)(RuntimeWalk *walk);

    // For frames that it adds or renames once the walk is over; may be NULL. It gets the frames of
    // user space, the innermost first, and writes those that the stack is to have in their place.
    // It returns whether the stack is still whole.
    bool (*merge)(RuntimeWalk *walk, const WalkedFrame *frames, size_t count, bool is_complete);
} RuntimeModule;

extern const RuntimeModule hotspot_module;
extern const RuntimeModule python_module;
extern const RuntimeModule node_module;

// These append a frame. False once the stack is too deep, which truncates it.
bool runtime_keep_frame(RuntimeWalk *walk, const Frame *frame);
bool runtime_write_function(RuntimeWalk *walk, const char *name, const char *source_file);
bool runtime_write_mark(RuntimeWalk *walk, const char *mark); // such as GC_MARK

// One cache of functions' frames for all processes, which drops those that were used longest ago. A
// key has whatever must be the same for the name to hold. A frame lasts until the next is cached.
typedef struct {
    uint64_t words[3];
} FunctionKey;
const Frame *runtime_cached_function(const RuntimeProcess *process, FunctionKey key); // or NULL

// NULL for an empty name, for control characters, and when memory runs out.
const Frame *runtime_cache_function(const RuntimeProcess *process, FunctionKey key,
                                    const char *name, const char *source_file);

void runtime_limit_cache(size_t bytes);

// Writes up to 4 bytes, and returns how many.
size_t runtime_encode_utf8(uint32_t letter, char *into);
