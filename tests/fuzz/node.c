#include "fuzz/node.h"

#include "collectors/helper/runtimes/module.h"
#include "support/test.h"

enum { SAMPLE_AT = 0x1000, STACK_WORDS = 8, NATIVE_FRAMES = 2, FRAME_BYTES = 32 };

typedef struct {
    uint64_t stack[STACK_WORDS];
    SideRecord side;
} Sample;

// Returns whether the innermost function is `fé`, or is on line 3 and has no name.
static bool merge(RuntimeProcess *process, const Sample *sample) {
    CLEANUP(buffer_free) Buffer native = {0};
    frame_write(&native, &(Frame){0}, "[jit]", "[jit]", "");
    uint64_t sp = sample->side.stack_pointer;
    WalkedFrame walked[NATIVE_FRAMES];
    for (size_t i = 0; i < NATIVE_FRAMES; i++)
        walked[i] = (WalkedFrame){.frame = (const Frame *)native.data,
                                  .fp = sp + FRAME_BYTES * (i + 1) - 8};
    CLEANUP(buffer_free) Buffer out = {0};
    size_t depth = 0;
    RuntimeWalk walk = {
        .process = process,
        .side = &sample->side,
        .sampled = {.stack = sample->stack, .stack_start = sp, .stack_size = sizeof sample->stack},
        .out = &out,
        .depth = &depth};
    node_module.merge(&walk, walked, NATIVE_FRAMES, true);

    REQUIRE(depth == NATIVE_FRAMES);
    for (size_t offset = 0; offset < out.length;) {
        const Frame *frame = (const Frame *)(out.data + offset);
        REQUIRE(frame_is_valid(frame, out.length - offset));
        REQUIRE(!(walk.problem && frame_is_of_runtime(frame)));
        offset += frame->size;
    }
    const char *name = frame_name((const Frame *)out.data);
    return text_equal(name, "fé") || text_equal(name, "(anonymous) (a.js:3)");
}

// All of a process's memory. It starts with the program, and has a sample too.
bool fuzz_node(const char *text, size_t size) {
    static uint32_t serials;
    static Sample sample;
    const size_t head = offsetof(Sample, side.words);
    RuntimeProcess process = {.memory = {.serial = ++serials, .image = text, .image_size = size}};
    if (!loaded_file_open(&process.file, &process.memory, 0) ||
        !memory_read(&process.memory, SAMPLE_AT, &sample, head) || sample.side.count > SIDE_WORDS ||
        !memory_read(&process.memory, SAMPLE_AT, &sample,
                     head + sample.side.count * sizeof(uint64_t)))
        return false;
    process.state = calloc(1, node_module.state_size);
    bool is_named = node_module.open(&process) == RUNTIME_FINE && merge(&process, &sample);
    free(process.state);
    return is_named;
}
