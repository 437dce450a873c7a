#include "fuzz/hotspot.h"

#include "collectors/helper/runtimes/module.h"
#include "support/test.h"

enum { REGISTERS_AT = 0x200, STACK_AT = 0x300, STACK_BYTES = 0x200 };

// Returns whether the frames are those that the corpus was made with.
static bool walk_java(RuntimeProcess *process, Thread *thread) {
    CLEANUP(buffer_free) Buffer out = {0};
    CLEANUP(buffer_free) Buffer names = {0};
    size_t depth = 0;
    bool is_interrupted = thread->registers[1] != 0;
    RuntimeWalk walk = {.process = process,
                        .sample = &(SampleMessage){.pid = 1},
                        .thread = thread,
                        .is_interrupted = &is_interrupted,
                        .out = &out,
                        .depth = &depth};
    bool goes_on = hotspot_module.step(&walk);
    size_t count = 0;
    for (size_t offset = 0; offset < out.length; count++) {
        const Frame *frame = (const Frame *)(out.data + offset);
        REQUIRE(frame_is_valid(frame, out.length - offset) && frame_is_of_runtime(frame));
        buffer_printf(&names, "%s;", frame_name(frame));
        offset += frame->size;
    }
    REQUIRE(count == depth && depth < MAX_FRAMES && !(walk.problem && count > 0));
    return goes_on && text_equal(buffer_string(&names), "a.B.inlined;a.B.compiled;a.B.main;");
}

// All of a process's memory. It starts with libjvm, and has a sample's registers and stack too.
bool fuzz_hotspot(const char *text, size_t size) {
    static uint32_t serials;
    RuntimeProcess process = {.memory = {.serial = ++serials, .image = text, .image_size = size}};
    uint64_t stack[STACK_BYTES / sizeof(uint64_t)];
    uint64_t pc_sp_fp[3];
    Thread thread = {.stack = stack, .stack_start = STACK_AT, .stack_size = sizeof stack};
    if (!loaded_file_open(&process.file, &process.memory, 0) ||
        !memory_read(&process.memory, REGISTERS_AT, pc_sp_fp, sizeof pc_sp_fp) ||
        !memory_read(&process.memory, REGISTERS_AT + sizeof pc_sp_fp, thread.registers,
                     16 * sizeof(uint64_t)) ||
        !memory_read(&process.memory, STACK_AT, stack, sizeof stack))
        return false;
    thread.registers[REGISTER_PC] = pc_sp_fp[0];
    thread.registers[REGISTER_SP] = pc_sp_fp[1];
    thread.registers[REGISTER_FP] = pc_sp_fp[2];
    process.state = calloc(1, hotspot_module.state_size);
    bool is_known = hotspot_module.open(&process) == RUNTIME_FINE && walk_java(&process, &thread);
    free(process.state);
    return is_known;
}
