#include "collectors/helper/epilogue.h"

enum { MAX_STEPS = 4096, MAX_PATHS = 512, MAX_RUN = 256, MAX_FRAME_BYTES = 1 << 28 };

#ifdef __x86_64__
enum { PUSHED_BY_CALL = 8 };
#else
enum { PUSHED_BY_CALL = 0 };
#endif

// NULL outside the code.
static const uint8_t *bytes_at(CodeReader *code, uint64_t offset) {
    if (offset < code->start || offset >= code->end || code->error)
        return NULL;
    uint64_t window_end = code->window_at + code->window_size;
    if (offset < code->window_at || offset >= window_end ||
        (offset + MAX_INSTRUCTION_BYTES > window_end && window_end < code->end)) {
        code->window_at = offset;
        code->window_size = MIN(code->end - offset, sizeof code->window - MAX_INSTRUCTION_BYTES);
        memset(code->window + code->window_size, 0, MAX_INSTRUCTION_BYTES);
        code->error = elf_file_read(code->file, offset, code->window_size, code->window);
    }
    return code->error ? NULL : code->window + (offset - code->window_at);
}

static Instruction instruction_at(CodeReader *code, uint64_t offset) {
    const uint8_t *bytes = bytes_at(code, offset);
    return bytes ? instruction_decode(bytes) : (Instruction){.length = 1, .flow = FLOW_STOP};
}

// An address on the stack, by the registers as they are where the search starts.
typedef enum { PLACE_UNKNOWN, PLACE_BY_SP, PLACE_BY_FP } PlaceBase;
typedef struct {
    PlaceBase base;
    int64_t offset;
} StackPlace;

// Where the caller's value of a register is. The first save or load on a path tells.
typedef enum { KEPT_UNTOLD, KEPT_IN_REGISTER, KEPT_ON_STACK, KEPT_NOWHERE } KeptWhere;
typedef struct {
    KeptWhere where;
    StackPlace place;
    bool is_overwritten; // in the register, by a call
} CallersValue;

typedef struct {
    uint64_t offset;
    StackPlace sp;
    StackPlace fp;
    CallersValue frame_pointer;
    CallersValue link;
    StackPlace highest_call; // the stack pointer at a call
    unsigned calls;
    bool is_done;
} CodePath;

typedef struct {
    CodeReader *code;
    CodePath paths[MAX_PATHS];
    size_t count;
    size_t steps;
    bool has_guess;
    FrameLayout guess; // that an indirect jump is a tail call
} EpilogueSearch;

static StackPlace moved(StackPlace place, int64_t by) {
    return (StackPlace){.base = place.base, .offset = place.offset + by};
}

static void note_use(CallersValue *value, SlotAccess access, StackPlace sp) {
    if (value->where != KEPT_UNTOLD || access.use == SLOT_UNUSED)
        return;
    value->place = moved(sp, access.offset);
    if (access.use == SLOT_LOADED)
        value->where = KEPT_ON_STACK;
    else
        value->where = value->is_overwritten ? KEPT_NOWHERE : KEPT_IN_REGISTER;
}

static void note_call(CodePath *path) {
    path->calls++;
    path->link.is_overwritten = true;
    if (path->sp.base != path->highest_call.base || path->sp.offset > path->highest_call.offset)
        path->highest_call = path->sp;
}

static void execute(CodePath *path, const Instruction *instruction) {
    if (instruction->sp == SP_FROM_FP)
        path->sp = path->fp;
    if (instruction->sp == SP_LOST)
        path->sp.base = PLACE_UNKNOWN;
    path->sp.offset += instruction->sp_before;
    note_use(&path->frame_pointer, instruction->frame_pointer, path->sp);
    note_use(&path->link, instruction->link, path->sp);
    if (instruction->frame_pointer.use == SLOT_LOADED)
        path->fp.base = PLACE_UNKNOWN;
    if (instruction->sets_frame_pointer)
        path->fp = moved(path->sp, instruction->frame_offset);
    path->sp.offset += instruction->sp_after;
    if (instruction->flow == FLOW_CALL)
        note_call(path);
}

// From the CFA, or 0 for the register.
static bool find_slot(const CallersValue *value, StackPlace cfa, int32_t *offset) {
    *offset = 0;
    if (value->where != KEPT_ON_STACK)
        return value->where == KEPT_IN_REGISTER ||
               (value->where == KEPT_UNTOLD && !value->is_overwritten);
    *offset = (int32_t)(value->place.offset - cfa.offset);
    return value->place.base == cfa.base && *offset < 0;
}

// As if the path returned now. After a call that never returns, such as abort(), a path runs into
// the next function, whose return would pass for ours. It then seems that the call was made without
// a frame.
static bool layout_of(const CodePath *path, FrameLayout *layout) {
    StackPlace cfa = moved(path->sp, PUSHED_BY_CALL);
    if (cfa.base == PLACE_UNKNOWN || cfa.offset < PUSHED_BY_CALL || cfa.offset > MAX_FRAME_BYTES ||
        (path->highest_call.base == cfa.base && path->highest_call.offset >= path->sp.offset))
        return false;
    *layout = (FrameLayout){.base = cfa.base == PLACE_BY_SP ? REGISTER_SP : REGISTER_FP,
                            .size = (int32_t)cfa.offset,
                            .return_at = -PUSHED_BY_CALL};
    if (!find_slot(&path->frame_pointer, cfa, &layout->frame_pointer_at) ||
        (!PUSHED_BY_CALL && !find_slot(&path->link, cfa, &layout->return_at)))
        return false;
    bool has_record = layout->frame_pointer_at && layout->return_at == layout->frame_pointer_at + 8;
    layout->keeps_frame_pointer = has_record && (cfa.base == PLACE_BY_FP || !PUSHED_BY_CALL);
    return true;
}

// That settles it, however the function then drops its arguments.
static bool has_popped_record(const CodePath *path) {
    const CallersValue *saved = &path->frame_pointer;
    return PUSHED_BY_CALL > 0 && saved->where == KEPT_ON_STACK &&
           saved->place.base == PLACE_BY_FP && saved->place.offset == 0;
}

static void add_path(EpilogueSearch *search, const CodePath *from, uint64_t offset) {
    for (size_t i = 0; i < search->count; i++)
        if (search->paths[i].offset == offset)
            return;
    if (search->count == MAX_PATHS) {
        search->steps = MAX_STEPS;
        return;
    }
    search->paths[search->count] = *from;
    search->paths[search->count++].offset = offset;
}

// Up to the next call, jump or return.
static bool follow(EpilogueSearch *search, CodePath path, FrameLayout *layout) {
    for (; search->steps < MAX_STEPS; search->steps++) {
        Instruction instruction = instruction_at(search->code, path.offset);
        uint64_t target = path.offset + (uint64_t)instruction.target;
        execute(&path, &instruction);
        path.offset += instruction.length;
        if (instruction.flow == FLOW_RETURN || has_popped_record(&path))
            return layout_of(&path, layout);
        if (instruction.flow == FLOW_BRANCH || instruction.flow == FLOW_JUMP)
            add_path(search, &path, target);
        if (instruction.flow == FLOW_CALL)
            add_path(search, &path, path.offset);
        if (instruction.flow == FLOW_INDIRECT_JUMP && !search->has_guess)
            search->has_guess = layout_of(&path, &search->guess);
        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_BRANCH)
            break;
    }
    return false;
}

// The one with the fewest calls, since any of those may never return.
static CodePath *next_path(EpilogueSearch *search) {
    CodePath *best = NULL;
    for (CodePath *path = search->paths; path < search->paths + search->count; path++)
        if (!path->is_done && (!best || path->calls < best->calls))
            best = path;
    return best;
}

#ifndef __x86_64__
// The PLT's header pushes what only the loader pops, so the way ahead doesn't tell. It has a
// landing pad or none, the push, and four instructions more.
static bool find_layout_of_plt_header(CodeReader *code, uint64_t offset, FrameLayout *layout) {
    static const uint32_t push = 0xa9bf7bf0; // stp x16, x30, [sp, #-16]!
    for (uint64_t at = offset - 4 * sizeof push; at <= offset + sizeof push; at += sizeof push) {
        const uint8_t *bytes = bytes_at(code, at);
        if (bytes && memcmp(bytes, &push, sizeof push) == 0) {
            *layout =
                (FrameLayout){.base = REGISTER_SP, .size = at < offset ? PLT_PUSHED_BYTES : 0};
            return true;
        }
    }
    return false;
}
#endif

bool epilogue_find_layout(CodeReader *code, uint64_t offset, bool is_interrupted,
                          FrameLayout *layout) {
#ifndef __x86_64__
    if (is_interrupted && find_layout_of_plt_header(code, offset, layout))
        return true;
#endif
    EpilogueSearch search = {.code = code};
    CodePath first = {.sp.base = PLACE_BY_SP, .fp.base = PLACE_BY_FP};
    if (!is_interrupted)
        note_call(&first);
    add_path(&search, &first, offset);
    for (CodePath *path; search.steps < MAX_STEPS && (path = next_path(&search));) {
        if (follow(&search, *path, layout))
            return true;
        path->is_done = true;
    }
    *layout = search.guess;
    return search.has_guess && search.steps < MAX_STEPS;
}

bool code_has_set_frame(CodeReader *code, uint64_t start, uint64_t offset) {
    enum { MAX_PROLOGUE = 8 };
    bool has_saved = false;
    for (int i = 0; i < MAX_PROLOGUE && start < offset; i++) {
        Instruction instruction = instruction_at(code, start);
        if (instruction.flow != FLOW_NEXT)
            break;
        if (instruction.sets_frame_pointer)
            return has_saved && instruction.frame_offset == 0;
        has_saved |= instruction.frame_pointer.use == SLOT_SAVED;
        start += instruction.length;
    }
    return false;
}

bool code_is_sigreturn(CodeReader *code, uint64_t offset) {
    const uint8_t *bytes = bytes_at(code, offset);
    return bytes && instruction_is_sigreturn(bytes);
}

uint64_t code_end_of_run(CodeReader *code, uint64_t offset, uint64_t *called) {
    Instruction instruction = instruction_at(code, offset);
    for (int i = 0;
         i < MAX_RUN && (instruction.flow == FLOW_NEXT || instruction.flow == FLOW_BRANCH); i++) {
        offset += instruction.length;
        instruction = instruction_at(code, offset);
    }
    bool is_direct_call = instruction.flow == FLOW_CALL && instruction.target != 0;
    *called = is_direct_call ? offset + (uint64_t)instruction.target : 0;
    return offset;
}

bool code_passes_result_on(CodeReader *code, uint64_t offset) {
    enum { LOOK_BACK = 8, MAX_MOVE_BYTES = 4 };
    const uint8_t *before = bytes_at(code, offset - LOOK_BACK);
    uint64_t called = 0;
    return before && instruction_was_indirect_call(before) &&
           code_end_of_run(code, offset, &called) <= offset + MAX_MOVE_BYTES && called;
}
