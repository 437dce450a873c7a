#include "collectors/helper/walk.h"

#include "base/text.h"
#include "collectors/helper/address_spaces.h"
#include "collectors/helper/frame.h"
#include "collectors/helper/kernel_symbols.h"
#include "collectors/helper/runtimes/runtimes.h"

// On arm64 a return address may be signed in its upper bits.
#ifdef __x86_64__
#define ADDRESS_MASK UINT64_MAX
#else
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)
#endif

typedef VECTOR(const uint64_t) Chain;

typedef struct {
    const SampleMessage *sample;
    uint64_t now_ns;
    Buffer *out;
    size_t depth;
    AddressSpace *space;
    Thread thread;
    uint64_t first_frame_pointer;
    bool is_interrupted; // so the pc is an instruction's own, and no return address

    // The frame that was written last. A name lasts until the next one.
    Code code;
    const char *name;
} StackWalk;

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
        frame_write(walk->out, &(Frame){.is_kernel = true}, name ?: "[kernel]", "[kernel]", "");
        walk->depth++;
    }
}

// False if no code is mapped there.
static bool write_frame(StackWalk *walk, uint64_t pc) {
    uint64_t address = pc & ADDRESS_MASK;
    // A return address may lie past the end of the function that made the call.
    if (!walk->is_interrupted)
        address--;
    const Mapping *mapping = space_mapping_at(walk->space, address, walk->now_ns);
    if (!mapping || walk->depth == MAX_FRAMES)
        return false;
    walk->depth++;
    const Code *code = file_code_at(mapping, address, walk->now_ns);
    if (code) {
        walk->code = *code;
        walk->name = frame_name(code->frame);
        buffer_add(walk->out, code->frame, code->frame->size);
        return true;
    }
    const char *path = mapping->file->name->path;
    const char *jit_name = space_jit_name(walk->space, address, walk->sample->time_ns);
    bool is_jit = jit_name || !path[0];
    walk->code = (Code){.is_unsound = !is_jit};
    walk->name = jit_name ?: "[jit]";
    if (is_jit)
        frame_write(walk->out, &(Frame){0}, walk->name, "[jit]", "");
    else
        binary_write_unread_frame(address - mapping->start + mapping->offset, path, walk->out);
    return true;
}

static bool is_outermost(const StackWalk *walk) {
    static const char *const go_roots[] = {"runtime.goexit", "runtime.mstart",    "runtime.rt0_go",
                                           "runtime.mcall",  "runtime.morestack", NULL};
    if (walk->code.rules)
        return walk->code.rules->is_outermost;
    return walk->code.is_entry || text_index(walk->name, go_roots) >= 0;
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
// perf lists the registers in another order than DWARF.
static void take_registers(Thread *thread, const uint64_t *sampled) {
    static const uint8_t numbers[REGISTER_COUNT] = {0, 3, 2,  1,  4,  5,  6,  7, 16,
                                                    8, 9, 10, 11, 12, 13, 14, 15};
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        thread->registers[numbers[i]] = sampled[i];
}

static bool step_without_cfi(StackWalk *walk) {
    Thread *thread = &walk->thread;
    if (!text_after(walk->name, "py::"))
        return step_by_frame_pointer(thread);
    // Python's trampolines take one word of the stack, and keep no frame pointer.
    uint64_t sp = thread->registers[REGISTER_SP];
    thread->registers[REGISTER_SP] = sp + 16;
    return thread_read(thread, sp + 8, &thread->registers[REGISTER_PC]);
}
#else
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

// A stub, or a function of the vdso, may have left its return address in the link register.
static bool is_frameless(const StackWalk *walk) {
    const uint64_t *registers = walk->thread.registers;
    uint64_t link = registers[REGISTER_LR] & ADDRESS_MASK;
    uint64_t saved = 0;
    if (!walk->is_interrupted || !(walk->code.is_in_vdso || walk->code.has_cfi_nearby) ||
        !thread_read(&walk->thread, registers[REGISTER_FP] + 8, &saved))
        return false;
    bool is_from_own_call = walk->code.is_in_vdso &&
                            space_mapping_at(walk->space, link, walk->now_ns) ==
                                space_mapping_at(walk->space, registers[REGISTER_PC], walk->now_ns);
    return (saved & ADDRESS_MASK) != link && !is_from_own_call;
}

static bool step_without_cfi(StackWalk *walk) {
    Thread *thread = &walk->thread;
    if (walk->code.is_sigreturn)
        return step_out_of_signal(thread);
    if (!is_frameless(walk))
        return step_by_frame_pointer(thread);
    thread->registers[REGISTER_PC] = thread->registers[REGISTER_LR];
    thread->has_lost_sp = walk->code.is_in_vdso;
    return true;
}
#endif

static bool keeps_frame_pointer(const Code *code) {
    return code->rules ? code->rules->keeps_frame_pointer : !code->is_unsound;
}

// The C library's own frames keep no frame pointer, so the chain ends one short of the outermost.
static bool is_near_outermost(const StackWalk *walk) {
    return text_equal(walk->name, "main") || text_equal(walk->name, "start_thread");
}

// The kernel's chain starts with the pc, and then has the return address of each frame record. It
// serves only if the present frame's record is one of those.
static bool follow_kernel_chain(StackWalk *walk) {
    Chain chain = chain_part(walk->sample, (uint64_t)PERF_CONTEXT_USER);
    size_t next = 1;
    for (uint64_t record = walk->first_frame_pointer;
         record != walk->thread.registers[REGISTER_FP];)
        if (++next >= chain.count || !thread_read(&walk->thread, record, &record))
            return false;
    bool is_complete = is_near_outermost(walk);
    walk->is_interrupted = false;
    while (next < chain.count && keeps_frame_pointer(&walk->code) &&
           write_frame(walk, chain.items[next++])) {
        if (is_outermost(walk))
            return true;
        is_complete |= is_near_outermost(walk);
    }
    return is_complete;
}

static bool step(StackWalk *walk) {
    const Rules *rules = walk->code.rules;
    if (rules && !walk->code.is_sigreturn)
        return rules_apply(rules, &walk->thread);
    return !walk->code.is_unsound && step_without_cfi(walk);
}

static bool write_user_frames(StackWalk *walk) {
    const SampleMessage *sample = walk->sample;
    Thread *thread = &walk->thread;
    const uint64_t *registers = thread->registers;
    take_registers(thread, sample->registers);
    thread->stack = sample->words + sample->chain_length;
    thread->stack_start = registers[REGISTER_SP];
    thread->stack_size = sample->stack_size;
    walk->first_frame_pointer = registers[REGISTER_FP];
    walk->is_interrupted = true;
    if (!space_mapping_at(walk->space, registers[REGISTER_PC], walk->now_ns)) {
        space_doubt(walk->space, sample);
        return false;
    }
    runtimes_begin((RuntimeWalk){.sample = sample,
                                 .thread = thread,
                                 .is_interrupted = &walk->is_interrupted,
                                 .out = walk->out,
                                 .depth = &walk->depth},
                   walk->space, walk->now_ns);
    while (runtimes_step() && write_frame(walk, registers[REGISTER_PC])) {
        if (is_outermost(walk))
            return true;
        uint64_t pc = registers[REGISTER_PC];
        uint64_t sp = registers[REGISTER_SP];
        if (!step(walk))
            return follow_kernel_chain(walk);
        if (registers[REGISTER_PC] == pc && registers[REGISTER_SP] == sp)
            return false;
        walk->is_interrupted =
            walk->code.is_sigreturn || (walk->code.rules && walk->code.rules->is_signal_frame);
    }
    return false;
}

bool walk_sample(const SampleMessage *sample, uint64_t now_ns, Buffer *out) {
    StackWalk walk = {.sample = sample, .now_ns = now_ns, .out = out, .name = ""};
    write_kernel_frames(&walk);
    if (sample->is_kernel_only || !(walk.space = spaces_find(sample)))
        return false;
    // A thread of the kernel has no more to it.
    if (!sample->has_registers)
        return walk.space->count == 0 && !walk.space->exited_ns;
    return runtimes_finish(write_user_frames(&walk));
}
