#include "collectors/helper/walk.h"

#include <errno.h>

#include "base/text.h"
#include "collectors/helper/address_spaces.h"
#include "collectors/helper/frame.h"
#include "collectors/helper/kernel_symbols.h"
#include "collectors/helper/runtimes/runtimes.h"

typedef VECTOR(const uint64_t) Chain;

typedef struct {
    const SampleMessage *sample;
    uint64_t stack_size;
    uint64_t now_ns;
    Buffer *out;
    size_t depth;
    ProblemSet problems;
    bool has_gap;
    bool has_root;
    AddressSpace *space;
    Thread thread;
    bool is_interrupted; // so the pc is an instruction's own, and no return address

    // The kernel's chain starts with the pc, and then has the return address of each frame record.
    // That of `record` is at `index`.
    Chain chain;
    uint64_t record;
    size_t index;

    // The frame that was written last. Its rules and its name last until the next one.
    Code code;
    const char *name;
    bool is_at_start; // of a JIT compiler's function
} StackWalk;

// Returns false, for the caller to pass on.
static bool give_up(StackWalk *walk, StackProblem problem) {
    walk->problems |= PROBLEM(problem);
    return false;
}

// The part that follows one of the kernel's markers.
static Chain chain_part(const SampleMessage *sample, uint64_t marker) {
    const uint64_t *end = sample->words + sample->chain_length;
    Chain part = {.items = sample->words};
    while (part.items < end && *part.items++ != marker)
        continue;
    while (part.items + part.count < end && part.items[part.count] < (uint64_t)PERF_CONTEXT_MAX)
        part.count++;
    return part;
}

static bool is_tracing(const char *name) {
    return !name || strstr(name, "bpf_") || strstr(name, "_trampoline") ||
           strstr(name, "__traceiter_") || text_after(name, "__trace_");
}

static void write_kernel_frames(StackWalk *walk) {
    Chain chain = chain_part(walk->sample, (uint64_t)PERF_CONTEXT_KERNEL);
    for (size_t i = 0; i < MIN(chain.count, MAX_FRAMES / 2); i++) {
        // All but the first are return addresses.
        uint64_t address = i == 0 ? chain.items[i] : chain.items[i] - 1;
        const char *name = kernel_symbols_find(address, walk->now_ns);
        if (walk->depth == 0 && walk->sample->is_from_bpf && is_tracing(name))
            continue;
        if (!name)
            walk->problems |= PROBLEM(STACK_NO_KERNEL_SYMBOL);
        frame_write(walk->out, &(Frame){.is_kernel = true}, name ?: "[kernel]", "[kernel]", "");
        walk->depth++;
    }
}

static StackProblem problem_of(const MappedFile *file) {
    switch (file->error) {
    case -EBADMSG:
    case -ENOENT: // its segments don't have the address
        return STACK_FILE_DAMAGED;
    case -ENOTSUP:
        return STACK_NO_UNWIND_TABLE;
    case -ENOMEM:
        return STACK_FILE_TOO_LARGE;
    case -EBUSY:
        return STACK_SLOW_FILES;
    default:
        return STACK_FILE_UNREACHABLE;
    }
}

static const Mapping *mapping_at(const StackWalk *walk, uint64_t pc) {
    return space_mapping_at(walk->space, pc & ADDRESS_MASK);
}

// A return probe has put this in place of a return address.
static bool is_trampoline(const Mapping *mapping) {
    return mapping && mapping->file->name->path[0] == '[' &&
           text_after(mapping->file->name->path, "[uprobes");
}

static void write_jit_frame(StackWalk *walk, uint64_t address) {
    const JitFunction *function = space_jit_function(walk->space, walk->sample, address);
    walk->code = (Code){.step = STEP_OUT_OF_JIT};
    walk->name = function ? function->name : "[jit]";
    walk->is_at_start = function && walk->is_interrupted && function->start == address;
    if (!function)
        walk->problems |= PROBLEM(STACK_NO_PERF_MAP);
    frame_write(walk->out, &(Frame){0}, walk->name, "[jit]", "");
}

static bool write_frame(StackWalk *walk, uint64_t pc) {
    pc &= ADDRESS_MASK;
    // A return address may lie past the end of the function that made the call.
    uint64_t address = walk->is_interrupted ? pc : pc - 1;
    const Mapping *mapping = mapping_at(walk, address);
    if (is_trampoline(mapping ?: mapping_at(walk, pc)))
        return give_up(walk, STACK_RETURN_PROBE);
    if (!mapping)
        return give_up(walk, STACK_NO_UNWIND_TABLE);
    if (walk->depth >= MAX_FRAMES - 1) // the last may be for [unknown]
        return give_up(walk, STACK_TOO_DEEP);
    walk->depth++;
    const Code *code = space_code_at(walk->space, walk->sample, mapping, pc, walk->is_interrupted);
    if (code) {
        walk->code = *code;
        walk->name = frame_name(code->frame);
        walk->problems |= code->problems;
        buffer_add(walk->out, code->frame, code->frame->size);
    } else if (mapping->file->error == -ENOEXEC) {
        write_jit_frame(walk, address);
    } else {
        walk->code = (Code){.step = STEP_NONE};
        walk->name = "";
        walk->problems |= PROBLEM(problem_of(mapping->file));
        binary_write_unread_frame(address - mapping->start + mapping->offset,
                                  mapping->file->name->path, walk->out);
    }
    return true;
}

static void write_gap(StackWalk *walk) {
    frame_write(walk->out, &(Frame){0}, "[unknown]", "[unknown]", "");
    walk->depth++;
    walk->has_gap = true;
    walk->problems |= PROBLEM(STACK_NO_UNWIND_TABLE);
}

// A frame record is the caller's frame pointer, and then the return address.
static bool step_by_frame_pointer(Thread *thread) {
    uint64_t *registers = thread->registers;
    uint64_t record = registers[REGISTER_FP];
    if (record < registers[REGISTER_SP] || record % 8 != 0 ||
        !thread_read(thread, record + 8, &registers[REGISTER_PC]) ||
        !thread_read(thread, record, &registers[REGISTER_FP]))
        return false;
    registers[REGISTER_SP] = record + 16;
#ifndef __x86_64__
    thread->has_lost_sp = true;
#endif
    return true;
}

#ifdef __x86_64__
enum { CALL_BYTES = 8 }; // that a call puts on the stack

// perf lists the registers in another order than DWARF.
static void take_registers(Thread *thread, const uint64_t *sampled) {
    static const uint8_t numbers[REGISTER_COUNT] = {0, 3, 2,  1,  4,  5,  6,  7, 16,
                                                    8, 9, 10, 11, 12, 13, 14, 15};
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        thread->registers[numbers[i]] = sampled[i];
}

static bool step_out_of_signal(Thread *thread) {
    enum { REGISTERS_IN_SIGNAL_FRAME = 40 }; // ucontext.uc_mcontext, in its own order
    static const uint8_t numbers[REGISTER_COUNT] = {8, 9, 10, 11, 12, 13, 14, 15, 5,
                                                    4, 6, 3,  1,  0,  2,  7,  16};
    uint64_t saved = thread->registers[REGISTER_SP] + REGISTERS_IN_SIGNAL_FRAME;
    uint64_t registers[REGISTER_COUNT];
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        if (!thread_read(thread, saved + 8 * i, &registers[numbers[i]]))
            return false;
    memcpy(thread->registers, registers, sizeof registers);
    return true;
}

static bool holds_code(const StackWalk *walk, uint64_t address) {
    uint64_t value = 0;
    return thread_read(&walk->thread, address, &value) && mapping_at(walk, value);
}

// For code that has no frame record at this moment. False if it seems to have one.
static bool step_without_record(StackWalk *walk) {
    Thread *thread = &walk->thread;
    uint64_t *registers = thread->registers;
    uint64_t sp = registers[REGISTER_SP];
    uint64_t top = 0;
    if (registers[REGISTER_FP] == sp || !thread_read(thread, sp, &top))
        return false;
    // Before 3.15, Python's trampolines take one word of the stack, and keep no frame pointer.
    bool has_one_word =
        text_after(walk->name, "py::") || (walk->is_interrupted && top == registers[REGISTER_FP]);
    uint64_t return_at = walk->is_at_start ? sp : sp + 8;
    if ((!walk->is_at_start && !has_one_word) || !holds_code(walk, return_at))
        return false;
    registers[REGISTER_SP] = return_at + 8;
    return thread_read(thread, return_at, &registers[REGISTER_PC]);
}

// A return address on top of the stack may be the function's own, or one that was left there.
static bool may_lack_record(const StackWalk *walk) {
    const uint64_t *registers = walk->thread.registers;
    return walk->is_interrupted && registers[REGISTER_FP] != registers[REGISTER_SP] &&
           holds_code(walk, registers[REGISTER_SP]);
}
#else
enum { CALL_BYTES = 0 };

static void take_registers(Thread *thread, const uint64_t *sampled) {
    memcpy(thread->registers, sampled, sizeof thread->registers);
}

static bool step_out_of_signal(Thread *thread) {
    enum { REGISTERS_IN_SIGNAL_FRAME = 312 }; // rt_sigframe.uc.uc_mcontext.regs
    uint64_t saved = thread->registers[REGISTER_SP] + REGISTERS_IN_SIGNAL_FRAME;
    uint64_t registers[REGISTER_COUNT];
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        if (thread->has_lost_sp || !thread_read(thread, saved + 8 * i, &registers[i]))
            return false;
    take_registers(thread, registers);
    return true;
}

// For code that has no frame record at this moment. False if it seems to have one. After a call of
// its own, the link register points into the same code.
static bool step_without_record(StackWalk *walk) {
    uint64_t *registers = walk->thread.registers;
    uint64_t link = registers[REGISTER_LR] & ADDRESS_MASK;
    uint64_t saved = 0;
    bool is_from_elsewhere = walk->is_interrupted && mapping_at(walk, link) &&
                             mapping_at(walk, link) != mapping_at(walk, registers[REGISTER_PC]) &&
                             thread_read(&walk->thread, registers[REGISTER_FP] + 8, &saved) &&
                             (saved & ADDRESS_MASK) != link;
    if (!walk->is_at_start && !is_from_elsewhere)
        return false;
    registers[REGISTER_PC] = link;
    walk->thread.has_lost_sp = !walk->is_at_start;
    return true;
}

// The link register has told all that can be known.
static bool may_lack_record(UNUSED const StackWalk *walk) {
    return false;
}
#endif

// Whether the frame in hand has a record of its own, as far as that can be told without its stack.
static bool keeps_record(const Code *code) {
    if (code->step == STEP_BY_RULES || code->step == STEP_BY_INFERRED_RULES)
        return code->rules->keeps_frame_pointer;
    return code->step == STEP_BY_FRAME_POINTER || code->step == STEP_OUT_OF_JIT;
}

static bool has_record(const StackWalk *walk) {
    const Code *code = &walk->code;
    return keeps_record(code) && (!code->rules || rules_have_set_frame(code->rules, &walk->thread));
}

// Moves on to this record; false if it isn't one of the kernel's chain.
static bool find_in_chain(StackWalk *walk, uint64_t record) {
    for (; walk->record != record && walk->index < walk->chain.count; walk->index++)
        if (!thread_read(&walk->thread, walk->record, &walk->record))
            return false;
    return walk->index < walk->chain.count;
}

// The copy is shorter than it could be if the stack ends, or couldn't be read.
static StackProblem problem_beyond_copy(const StackWalk *walk) {
    enum { RECORD_ROOM = 2048 }; // of the 64 KiB of a record, for its other parts
    const SampleMessage *sample = walk->sample;
    if (sample->lacks_copy)
        return STACK_UNWINDER_BEHIND;
    if (sample->stack_size + RECORD_ROOM >= walk->stack_size)
        return STACK_BEYOND_COPY;
    bool is_by_rules = walk->code.step == STEP_BY_RULES;
    return is_by_rules || sample->stack_size == 0 ? STACK_NOT_COPIED : STACK_NO_UNWIND_TABLE;
}

// The C library's own frames keep no frame pointer, so the chain ends one short of the outermost.
static bool is_near_outermost(const StackWalk *walk) {
    return text_equal(walk->name, "main") || text_equal(walk->name, "start_thread");
}

static bool follow_kernel_chain(StackWalk *walk) {
    enum { USUAL_MAX_CHAIN = 127 };
    StackProblem problem = problem_beyond_copy(walk);
    bool is_guess = walk->code.step == STEP_BY_GUESS;
    if ((!is_guess && !has_record(walk)) ||
        !find_in_chain(walk, walk->thread.registers[REGISTER_FP]))
        return give_up(walk, is_guess ? STACK_NO_UNWIND_TABLE : problem);
    bool is_complete = is_near_outermost(walk);
    walk->is_interrupted = false;
    while (walk->index < walk->chain.count && (is_guess || keeps_record(&walk->code))) {
        if (is_guess)
            write_gap(walk);
        ProblemSet before = walk->problems;
        if (!write_frame(walk, walk->chain.items[walk->index++])) {
            walk->problems = is_complete ? before : walk->problems;
            return is_complete;
        }
        if (walk->code.step == STEP_OUTERMOST)
            return true;
        is_complete |= is_near_outermost(walk);
        is_guess = walk->code.step == STEP_BY_GUESS && !is_complete;
    }
    bool is_cut = walk->index == walk->chain.count && walk->sample->chain_length >= USUAL_MAX_CHAIN;
    return is_complete || give_up(walk, is_cut ? STACK_TOO_DEEP : problem);
}

static bool step_by_guess(StackWalk *walk) {
    walk->code = (Code){.step = STEP_BY_GUESS};
    if (!step_by_frame_pointer(&walk->thread))
        return false;
    if (mapping_at(walk, walk->thread.registers[REGISTER_PC]))
        write_gap(walk);
    return true;
}

static bool step_by_inferred_rules(StackWalk *walk) {
    Thread before = walk->thread;
    if (!rules_apply(walk->code.rules, &walk->thread))
        return false;
    // V8's handlers drop their record without popping it. No caller's frame pointer points there.
    uint64_t *registers = walk->thread.registers;
    if (registers[REGISTER_FP] == registers[REGISTER_SP] - 16)
        thread_read(&walk->thread, registers[REGISTER_FP], &registers[REGISTER_FP]);
    if (mapping_at(walk, registers[REGISTER_PC]))
        return true;
    walk->thread = before;
    return step_by_guess(walk);
}

static bool step(StackWalk *walk) {
    switch (walk->code.step) {
    case STEP_BY_RULES:
        return rules_apply(walk->code.rules, &walk->thread);
    case STEP_BY_INFERRED_RULES:
        return step_by_inferred_rules(walk);
    case STEP_OUT_OF_SIGNAL:
        return step_out_of_signal(&walk->thread);
    case STEP_OUT_OF_JIT:
        if (step_without_record(walk))
            return true;
        return may_lack_record(walk) ? step_by_guess(walk) : step_by_frame_pointer(&walk->thread);
    case STEP_BY_FRAME_POINTER:
        return step_by_frame_pointer(&walk->thread);
    default:
        return step_by_guess(walk);
    }
}

// After a step that has led to a return probe. If the side record lacks the real return address,
// the kernel's chain has it since Linux 6.11, provided that the frame had a `record`.
static void undo_return_probe(StackWalk *walk, uint64_t record) {
    uint64_t *registers = walk->thread.registers;
    const SideRecord *side = side_record_of(walk->sample, 0, walk->thread.stack_start);
    const PendingReturn *pending = side ? (const PendingReturn *)side->words : NULL;
    size_t count = side ? side->count * sizeof(uint64_t) / sizeof *pending : 0;
    for (size_t i = 0; i < count && !walk->thread.has_lost_sp; i++) {
        if (pending[i].entry_sp + CALL_BYTES == registers[REGISTER_SP]) {
            registers[REGISTER_PC] = pending[i].address;
            return;
        }
    }
    if (record && find_in_chain(walk, record))
        registers[REGISTER_PC] = walk->chain.items[walk->index];
}

// After a step from the frame that has this record.
static void pass_record(StackWalk *walk, uint64_t record) {
    const uint64_t *registers = walk->thread.registers;
    if (walk->record == record && registers[REGISTER_FP] != record) {
        walk->record = registers[REGISTER_FP];
        walk->index++;
    }
}

static bool write_user_frames(StackWalk *walk) {
    const SampleMessage *sample = walk->sample;
    Thread *thread = &walk->thread;
    const uint64_t *registers = thread->registers;
    take_registers(thread, sample->registers);
    thread->stack = sample->words + sample->chain_length;
    thread->stack_start = registers[REGISTER_SP];
    thread->stack_size = sample->stack_size;
    walk->chain = chain_part(sample, (uint64_t)PERF_CONTEXT_USER);
    walk->record = registers[REGISTER_FP];
    walk->index = 1;
    walk->is_interrupted = true;
    if (!mapping_at(walk, registers[REGISTER_PC])) {
        space_doubt(walk->space, sample);
        return give_up(walk, STACK_UNKNOWN_PROCESS);
    }
    runtimes_begin((RuntimeWalk){.sample = sample,
                                 .thread = thread,
                                 .is_interrupted = &walk->is_interrupted,
                                 .has_root = &walk->has_root,
                                 .out = walk->out,
                                 .depth = &walk->depth},
                   walk->space, walk->now_ns);
    while (runtimes_step() && write_frame(walk, registers[REGISTER_PC])) {
        if (walk->code.step == STEP_OUTERMOST || walk->code.step == STEP_NONE)
            return walk->code.step == STEP_OUTERMOST;
        uint64_t pc = registers[REGISTER_PC];
        uint64_t sp = registers[REGISTER_SP];
        uint64_t record = has_record(walk) ? registers[REGISTER_FP] : 0;
        if (!step(walk))
            return follow_kernel_chain(walk);
        if (registers[REGISTER_PC] == pc && registers[REGISTER_SP] == sp)
            return give_up(walk, STACK_NO_UNWIND_TABLE);
        if (is_trampoline(mapping_at(walk, registers[REGISTER_PC])))
            undo_return_probe(walk, record);
        if (record)
            pass_record(walk, record);
        walk->is_interrupted = walk->code.step == STEP_OUT_OF_SIGNAL ||
                               (walk->code.rules && walk->code.rules->is_signal_frame);
    }
    return false;
}

static bool write_user_frames_with_runtime(StackWalk *walk) {
    walk->has_root = write_user_frames(walk);
    bool is_whole = walk->has_root && !walk->has_gap;
    if (runtimes_finish(is_whole)) {
        if (walk->has_gap) // the runtime's module has closed it
            walk->problems &= (ProblemSet)~PROBLEM(STACK_NO_UNWIND_TABLE);
        return true;
    }
    if (walk->depth >= MAX_FRAMES - 1)
        return give_up(walk, STACK_TOO_DEEP);
    // The runtime's module has given up.
    if (is_whole || (walk->problems & TRUNCATING_PROBLEMS) == 0)
        return give_up(walk, STACK_NO_UNWIND_TABLE);
    return false;
}

static bool write_frames(StackWalk *walk) {
    const SampleMessage *sample = walk->sample;
    write_kernel_frames(walk);
    if (sample->is_kernel_only)
        return give_up(walk, STACK_OTHER_TASK);
    if (sample->lacks_mappings || !(walk->space = spaces_find(sample)))
        return give_up(walk, STACK_UNKNOWN_PROCESS);
    if (sample->has_registers)
        return write_user_frames_with_runtime(walk);
    // A thread of the kernel has no more to it.
    return (walk->space->count == 0 && !walk->space->exited_ns) || give_up(walk, STACK_NOT_COPIED);
}

void walk_sample(const SampleMessage *sample, uint64_t stack_size, uint64_t now_ns, Buffer *out,
                 Message *answer) {
    StackWalk walk = {
        .sample = sample, .stack_size = stack_size, .now_ns = now_ns, .out = out, .name = ""};
    answer->kind = write_frames(&walk) ? MESSAGE_COMPLETE_STACK : MESSAGE_TRUNCATED_STACK;
    answer->problems = walk.problems;
}
