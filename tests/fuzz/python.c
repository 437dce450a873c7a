#include "fuzz/python.h"

#include "collectors/helper/runtimes/module.h"
#include "support/test.h"

enum { SIDE_RECORD_AT = 0x1000, STACK_AT = 0x10000, NATIVE_FRAMES = 3 };

// Returns whether the innermost function of Python's is `f`.
static bool merge(RuntimeProcess *process, const SideRecord *side) {
    static const char *const names[NATIVE_FRAMES] = {"memcpy", "_PyEval_EvalFrameDefault", "main"};
    Buffer natives[NATIVE_FRAMES] = {0};
    WalkedFrame walked[NATIVE_FRAMES];
    for (size_t i = 0; i < NATIVE_FRAMES; i++) {
        frame_write(&natives[i], &(Frame){.segment_end = 1}, names[i], "/bin/python3", "");
        walked[i] =
            (WalkedFrame){.frame = (const Frame *)natives[i].data, .sp = STACK_AT + 256 * i};
    }
    CLEANUP(buffer_free) Buffer out = {0};
    size_t depth = 0;
    RuntimeWalk walk = {.process = process,
                        .sample = &(SampleMessage){.pid = 1},
                        .side = side,
                        .out = &out,
                        .depth = &depth};
    python_module.merge(&walk, walked, NATIVE_FRAMES, true);
    for (size_t i = 0; i < NATIVE_FRAMES; i++)
        buffer_free(&natives[i]);

    const Frame *frames[MAX_FRAMES];
    size_t count = 0;
    for (size_t offset = 0; offset < out.length; offset += frames[count++]->size) {
        REQUIRE(count < MAX_FRAMES);
        frames[count] = (const Frame *)(out.data + offset);
        REQUIRE(frame_is_valid(frames[count], out.length - offset));
    }
    const Frame *own = frames_language_function(frames, count);
    REQUIRE(count == depth && !(own && walk.problem));
    return own && text_equal(frame_name(own), "f");
}

// All of a process's memory. It starts with the program, and has a sample's side record too.
bool fuzz_python(const char *text, size_t size) {
    static uint32_t serials;
    static SideRecord side;
    RuntimeProcess process = {.memory = {.serial = ++serials, .image = text, .image_size = size}};
    if (!loaded_file_open(&process.file, &process.memory, 0) ||
        !memory_read(&process.memory, SIDE_RECORD_AT, &side, SIDE_RECORD_SIZE(0)) ||
        side.count > SIDE_WORDS ||
        !memory_read(&process.memory, SIDE_RECORD_AT, &side, SIDE_RECORD_SIZE(side.count)))
        return false;
    process.state = calloc(1, python_module.state_size);
    bool has_f = python_module.open(&process) == RUNTIME_FINE && merge(&process, &side);
    free(process.state);
    return has_f;
}
