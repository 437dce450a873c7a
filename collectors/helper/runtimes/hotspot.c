// Java on HotSpot. Its frames lie on the native stack, so the sample's copy has them
// all, but they have no CFI. This steps over them, from where native code was called or the thread
// was interrupted to where native code has called Java.
//
// The code cache is read later than the sample, and the innermost frame may be half built. So such
// a run of frames is kept only if every return address in it is that of a call.
#include "collectors/helper/runtimes/hotspot.h"

#include "base/text.h"

enum { WORD = sizeof(uint64_t) };

// Adapters and the interpreter's entry have the return address in REGISTER_RETURN, on x86-64 only
// at times. arm64 keeps an interpreted frame's size even.
#ifdef __x86_64__
enum { IS_ARM64 = false, REGISTER_RETURN = 0, PADDING = 0 };
#else
enum { IS_ARM64 = true, REGISTER_RETURN = REGISTER_LR, PADDING = WORD };
#endif

// Below an interpreted frame's frame pointer.
enum {
    CALLERS_SP_AT = 1 * WORD,
    LAST_SP_AT = 2 * WORD, // 0 unless it is in a call of another method
    METHOD_AT = 3 * WORD,
    POOL_CACHE_AT = 6 * WORD + PADDING,
    FIXED_PART = 9 * WORD + PADDING,
};

enum { MAX_STUB_FRAME = 4096, MAX_FRAME = 64 << 10, MAX_PUSHED_WORDS = 48 };

typedef struct {
    uint64_t pc;
    uint64_t sp;
    uint64_t fp;
    bool is_interrupted;
    bool is_in_call; // of a Java method, so the pc has to be that of a call
} JavaPosition;

typedef enum {
    RUN_GOES_ON,
    RUN_ENDED,  // in native code
    RUN_CUT,    // the copy has ended, or the stack is too deep
    RUN_BROKEN, // something didn't fit
} RunState;

static uint64_t stack_word(const RuntimeWalk *walk, uint64_t address) {
    uint64_t word = 0;
    return thread_read(walk->thread, address, &word) ? word : 0;
}

static bool find_site(RuntimeWalk *walk, const JavaPosition *at, CodeSite *site) {
    return hotspot_site_at(walk->process, at->pc, at->is_interrupted, walk->sample->time_ns, site);
}

// `end` is just above the return address.
static RunState leave_frame(RuntimeWalk *walk, JavaPosition *at, uint64_t end, bool has_saved_fp) {
    if (end <= at->sp)
        return RUN_BROKEN;
    if (!thread_read(walk->thread, end - WORD, &at->pc))
        return end - at->sp < MAX_FRAME ? RUN_CUT : RUN_BROKEN;
    if (has_saved_fp)
        at->fp = stack_word(walk, end - WORD - WORD);
    at->pc &= ADDRESS_MASK;
    at->sp = end;
    at->is_interrupted = false;
    return RUN_GOES_ON;
}

static uint64_t return_register(const RuntimeWalk *walk) {
    return walk->thread->registers[REGISTER_RETURN] & ADDRESS_MASK;
}

static RunState leave_by_link(RuntimeWalk *walk, JavaPosition *at, uint64_t end) {
    at->pc = return_register(walk);
    at->sp = end;
    at->is_interrupted = false;
    return RUN_GOES_ON;
}

static RunState leave_by_record(RuntimeWalk *walk, JavaPosition *at) {
    return leave_frame(walk, at, at->fp + WORD + WORD, true);
}

static RunState write_method(RuntimeWalk *walk, const Frame *method) {
    if (!method)
        return RUN_BROKEN;
    return runtime_keep_frame(walk, method) ? RUN_GOES_ON : RUN_CUT;
}

// It has moved its caller's SP, to make room for its locals.
static RunState step_interpreted(RuntimeWalk *walk, JavaPosition *at) {
    uint64_t fp = at->fp;
    if (fp < at->sp + FIXED_PART)
        return RUN_BROKEN;
    RunState state = leave_by_record(walk, at);
    if (state != RUN_GOES_ON)
        return state;
    at->sp = stack_word(walk, fp - CALLERS_SP_AT);
    at->is_in_call = true;
    // There it starts within the room that an interpreted caller has kept for its operands.
    if (IS_ARM64)
        at->sp = MAX(at->sp, fp + WORD + WORD);
    if (at->sp <= fp)
        return RUN_BROKEN;
    return write_method(walk, hotspot_interpreted_method(
                                  walk->process, stack_word(walk, fp - METHOD_AT),
                                  stack_word(walk, fp - POOL_CACHE_AT), walk->sample->time_ns));
}

static RunState step_compiled(RuntimeWalk *walk, JavaPosition *at, CodeSite *site) {
    if (site->is_deopt_handler) {
        uint64_t blob = site->blob;
        if (!thread_read(walk->thread, at->sp + site->original_pc_at, &at->pc))
            return RUN_CUT;
        at->is_interrupted = false;
        if (!find_site(walk, at, site) || site->blob != blob)
            return RUN_BROKEN;
    }
    if (at->is_in_call && !site->is_call)
        return RUN_BROKEN;
    for (size_t i = site->method_count; i-- > 0;) {
        RunState state = write_method(
            walk, hotspot_compiled_method(walk->process, site->methods[i], site->identity));
        if (state != RUN_GOES_ON)
            return state;
    }
    at->is_in_call = true;
    if (site->returns_by_link)
        return leave_by_link(walk, at, at->sp + site->frame_bytes);
    return leave_frame(walk, at, at->sp + site->frame_bytes, site->has_saved_fp);
}

// A stub gets no frame, so its time is its caller's. A method returns to one where the rest of a
// virtual thread's frames are in the heap.
static RunState step_stub(RuntimeWalk *walk, JavaPosition *at, const CodeSite *site) {
    if (at->is_in_call)
        return RUN_CUT;
    if (site->frame_bytes)
        return leave_frame(walk, at, at->sp + site->frame_bytes, true);
    return site->has_record && at->fp - at->sp < MAX_STUB_FRAME ? leave_by_record(walk, at)
                                                                : RUN_BROKEN;
}

static RunState step_once(RuntimeWalk *walk, JavaPosition *at) {
    const Hotspot *vm = walk->process->state;
    if (at->pc == vm->call_stub_return)
        return leave_by_record(walk, at) ?: RUN_ENDED;
    CodeSite site;
    if (!find_site(walk, at, &site))
        return RUN_BROKEN;
    if (site.kind == SITE_INTERPRETER)
        return step_interpreted(walk, at);
    return site.kind == SITE_COMPILED ? step_compiled(walk, at, &site) : step_stub(walk, at, &site);
}

static void move_thread(RuntimeWalk *walk, const JavaPosition *to) {
    walk->thread->registers[REGISTER_PC] = to->pc;
    walk->thread->registers[REGISTER_SP] = to->sp;
    walk->thread->registers[REGISTER_FP] = to->fp;
    walk->thread->has_lost_sp = false;
    *walk->is_interrupted = false;
}

// Writes the run of frames that starts there, and moves the thread past it; or else does nothing.
// A guess has to be borne out by several frames.
static RunState try_run(RuntimeWalk *walk, JavaPosition at, bool is_guess) {
    enum { CONVINCING_STEPS = 4 };
    size_t length = walk->out->length;
    size_t depth = *walk->depth;
    RunState state = RUN_GOES_ON;
    size_t steps = 0;
    for (; state == RUN_GOES_ON; steps++)
        state = step_once(walk, &at);
    if (state == RUN_BROKEN || (state == RUN_CUT && is_guess && steps < CONVINCING_STEPS)) {
        walk->out->length = length;
        *walk->depth = depth;
        walk->is_too_deep = false;
        return RUN_BROKEN;
    }
    move_thread(walk, &at);
    return state;
}

static JavaPosition frameless_caller(const RuntimeWalk *walk, JavaPosition at) {
    if (IS_ARM64)
        return (JavaPosition){.pc = return_register(walk), .sp = at.sp, .fp = at.fp};
    return (JavaPosition){.pc = stack_word(walk, at.sp), .sp = at.sp + WORD, .fp = at.fp};
}

// Adapters and the interpreter's entry keep it in a register. On arm64 the interpreter may have
// raised SP above it already.
static uint64_t sp_of_caller(const RuntimeWalk *walk, JavaPosition at) {
    const Hotspot *vm = walk->process->state;
    uint64_t sp = walk->thread->registers[vm->version >= 20 && IS_ARM64 ? 19 : 13];
    return IS_ARM64 ? MAX(sp, at.sp) : sp;
}

// For code that has no frame yet, or none any more.
static RunState try_callers(RuntimeWalk *walk, JavaPosition at, bool is_interpreter) {
    uint64_t top = stack_word(walk, at.sp);
    uint64_t callers_sp = sp_of_caller(walk, at);
    const JavaPosition callers[] = {
        frameless_caller(walk, at),
        {.pc = stack_word(walk, at.sp + WORD), .sp = at.sp + WORD + WORD, .fp = top},
        {.pc = IS_ARM64 ? 0 : top, .sp = callers_sp, .fp = at.fp, .is_in_call = true},
        {.pc = return_register(walk), .sp = callers_sp, .fp = at.fp, .is_in_call = true},
        {.pc = stack_word(walk, at.fp + WORD),
         .sp = at.fp - at.sp <= FIXED_PART ? stack_word(walk, at.fp - CALLERS_SP_AT) : 0,
         .fp = stack_word(walk, at.fp),
         .is_in_call = true},
    };
    RunState state = RUN_BROKEN;
    for (size_t i = is_interpreter ? 2 : 0; i < ARRAY_SIZE(callers) && state == RUN_BROKEN; i++)
        if (callers[i].sp - at.sp < MAX_STUB_FRAME)
            state = try_run(walk, callers[i], true);
    return state;
}

static RunState run_from_interrupted(RuntimeWalk *walk, JavaPosition at, const CodeSite *site) {
    if (site->kind == SITE_INTERPRETER) {
        // On the way in or out of a method, the frame pointer is that of some frame further out.
        bool has_frame = at.fp >= at.sp + FIXED_PART && !stack_word(walk, at.fp - LAST_SP_AT);
        return has_frame ? try_run(walk, at, false) : try_callers(walk, at, true);
    }
    // libjvm calls a few stubs itself. The link register doesn't tell what they have pushed.
    JavaPosition caller = frameless_caller(walk, at);
    if (site->kind == SITE_STUB && loaded_file_has(&walk->process->file, caller.pc)) {
        bool has_record = IS_ARM64 && stack_word(walk, at.fp + WORD) == caller.pc;
        if (has_record)
            caller.fp = stack_word(walk, at.fp);
        move_thread(walk, &caller);
        walk->thread->has_lost_sp = IS_ARM64;
        return RUN_ENDED;
    }
    if (site->frame_bytes || site->returns_by_link) {
        RunState state = try_run(walk, at, site->kind == SITE_STUB);
        return state == RUN_BROKEN ? try_callers(walk, at, false) : state;
    }
    RunState state = try_callers(walk, at, false);
    return state == RUN_BROKEN ? try_run(walk, at, true) : state;
}

// Compiled code may push registers before it calls a helper, such as a collector's barrier. On
// arm64 so do the stubs that C2 has compiled.
static RunState run_from_native(RuntimeWalk *walk, JavaPosition at, const CodeSite *site) {
    bool may_push = site->kind == SITE_COMPILED ? !site->is_call : IS_ARM64 && site->frame_bytes;
    RunState state = try_run(walk, at, false);
    for (size_t i = 0; may_push && i < MAX_PUSHED_WORDS && state == RUN_BROKEN; i++) {
        at.sp += WORD;
        state = try_run(walk, at, true);
    }
    return state;
}

// After a failure the native walk has only guessed its way, so no more frames are named.
static bool hotspot_step(RuntimeWalk *walk) {
    const uint64_t *registers = walk->thread->registers;
    JavaPosition at = {.pc = registers[REGISTER_PC] & ADDRESS_MASK,
                       .sp = registers[REGISTER_SP],
                       .fp = registers[REGISTER_FP],
                       .is_interrupted = *walk->is_interrupted};
    if (walk->problem || !hotspot_heap_at(walk->process, at.pc))
        return true;
    CodeSite site;
    RunState state = RUN_BROKEN;
    if (find_site(walk, &at, &site))
        state = at.is_interrupted ? run_from_interrupted(walk, at, &site)
                                  : run_from_native(walk, at, &site);
    if (state == RUN_BROKEN)
        walk->problem = memory_problem(&walk->process->memory) ?: RUNTIME_STALE;
    return state != RUN_CUT;
}

// The starts of the names of libjvm's functions that run a collector.
static const char *const collecting[] = {"ConcurrentGCThread::run",
                                         "GangWorker::",
                                         "GCTaskThread::run",
                                         "WorkerThread::run",
                                         "VM_G1",
                                         "VM_CGC_",
                                         "VM_CMS_",
                                         "VM_Gen",
                                         "VM_Parallel",
                                         "VM_Serial",
                                         "VM_Shenandoah",
                                         "VM_X",
                                         "VM_Z",
                                         NULL};

// And of those in which a Java thread can sleep only for a collection.
static const char *const awaiting_collection[] = {"MemAllocator::", "JVM_GC", NULL};

static bool is_one_of(const Frame *frame, const char *const *starts) {
    for (; *starts; starts++)
        if (text_after(frame_name(frame), *starts))
            return runtime_of_file(frame_file(frame)) == RUNTIME_JAVA;
    return false;
}

// Adds the collector's mark: inside the innermost method, or else inside the frame that tells.
static bool hotspot_merge(RuntimeWalk *walk, const WalkedFrame *frames, size_t count,
                          bool is_complete) {
    const char *const *signs = walk->sample->is_from_bpf ? awaiting_collection : collecting;
    size_t marked = count;
    size_t method = 0;
    for (; method < count && !frame_is_of_runtime(frames[method].frame); method++)
        if (is_one_of(frames[method].frame, signs))
            marked = method;
    if (marked < count && method < count)
        marked = method;
    for (size_t i = 0; i < count; i++) {
        if (i == marked)
            runtime_write_mark(walk, GC_MARK);
        runtime_keep_frame(walk, frames[i].frame);
    }
    return is_complete;
}

const RuntimeModule hotspot_module = {
    .state_size = sizeof(Hotspot),
    .open = hotspot_open,
    .step = hotspot_step,
    .merge = hotspot_merge,
};
