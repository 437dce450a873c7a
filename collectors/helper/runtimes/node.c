// node. V8 keeps its frames on the native stack, so the native walk finds them,
// and BPF has listed their functions at the sample (linux/bpf/node.bpf.h). This names those.
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "collectors/helper/runtimes/module.h"
#include "collectors/linux/bpf/node_shared.h"

// These are the same in all known versions.
enum { MAP_TYPE = 12, STRING_LENGTH = 12, STRING_BODY = 16, STRING_SECOND = 24, DEBUG_SCRIPT = 24 };
enum { STRING_TYPES = 128, STRING_FORM = 7, STRING_IS_LATIN1 = 8, STRING_IS_UNCACHED = 16 };
enum { SEQUENTIAL = 0, JOINED = 1, EXTERNAL = 2, SLICED = 3, THIN = 5 };

enum { MAX_STRING_PARTS = 64, MAX_SCANNED_LETTERS = 256 << 10, CHUNK_LETTERS = 2048 };

// The numbers of V8's types.
typedef struct {
    int32_t shared;
    int32_t scope;
    int32_t script;
    int32_t debug_info;
    int32_t oddball; // such as `undefined`
} Node;

static inline __u64 node_word(const void *reader, __u64 address) {
    return memory_word((Memory *)reader, address);
}

static NodePlan *plan_of(RuntimeProcess *process) {
    return (NodePlan *)process->plan.words;
}

// -1 if it isn't exported.
static int32_t constant(RuntimeProcess *process, const char *symbol) {
    uint64_t address = loaded_file_symbol(&process->file, &process->memory, symbol, NULL);
    int32_t value = 0;
    return address && memory_read(&process->memory, address, &value, sizeof value) ? value : -1;
}

// node exports only a part of V8's layout, so the rest holds only for versions that were tested.
static bool is_known_version(RuntimeProcess *process) {
    // Those of node 18, 20, 22, 24, 25 and 26.
    static const int32_t known[][2] = {{10, 2}, {11, 3}, {12, 4}, {13, 6}, {14, 1}, {14, 6}};
    int32_t major = constant(process, "_ZN2v88internal7Version6major_E");
    int32_t minor = constant(process, "_ZN2v88internal7Version6minor_E");
    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        if (major == known[i][0] && minor == known[i][1])
            return true;
    return false;
}

static RuntimeProblem node_open(RuntimeProcess *process) {
    enum { UNCOMPRESSED_SHIFT = 31, SCOPE_BEFORE_FLAGS = 32, SCRIPT_BEFORE_FLAGS = 16 };
    enum { WORDS_BEFORE_START = 3 };
    if (!is_known_version(process) || constant(process, "v8dbg_SmiShiftSize") != UNCOMPRESSED_SHIFT)
        return RUNTIME_UNSUPPORTED;
    Node *node = process->state;
    *node = (Node){
        .shared = constant(process, "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE"),
        .scope = constant(process, "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE"),
        .script = constant(process, "v8dbg_type_Script__SCRIPT_TYPE"),
        .debug_info = constant(process, "v8dbg_type_DebugInfo__DEBUG_INFO_TYPE"),
        .oddball = constant(process, "v8dbg_type_Oddball__ODDBALL_TYPE")};
    int32_t shared = constant(process, "v8dbg_class_JSFunction__shared__SharedFunctionInfo");
    int32_t flags = constant(process, "v8dbg_class_SharedFunctionInfo__flags__int");
    int32_t scope_words = constant(process, "v8dbg_scopeinfo_idx_first_vars");
    if (node->shared < 0 || node->scope < 0 || node->script < 0 || node->debug_info < 0 ||
        shared < 0 || flags < SCOPE_BEFORE_FLAGS || scope_words < WORDS_BEFORE_START)
        return RUNTIME_UNSUPPORTED;
    *plan_of(process) = (NodePlan){
        .function_shared = (uint16_t)shared,
        .shared_scope = (uint16_t)(flags - SCOPE_BEFORE_FLAGS),
        .shared_script = (uint16_t)(flags - SCRIPT_BEFORE_FLAGS),
        .scope_locals = (uint16_t)(8 + 8 * (uint16_t)scope_words),
        .scope_start = scope_words > WORDS_BEFORE_START ? 8 + 8 * WORDS_BEFORE_START : 0};
    process->has_plan = true;
    return RUNTIME_FINE;
}

// -1 if it is no object. One that has been moved has an address without the tag for its map.
static int32_t type_of(Memory *memory, uint64_t object) {
    uint64_t map = object % 8 == V8_TAG ? V8_FIELD(memory, object, 0) : 0;
    uint16_t type = 0;
    if (map % 8 != V8_TAG || !memory_read(memory, map - V8_TAG + MAP_TYPE, &type, sizeof type))
        return -1;
    return type;
}

// -1 if it is no string.
static int64_t length_of(Memory *memory, uint64_t string) {
    int32_t type = type_of(memory, string);
    if (type < 0 || type >= STRING_TYPES)
        return -1;
    return (uint32_t)V8_FIELD(memory, string, STRING_LENGTH);
}

// Reads up to `count` letters from the one part of the string that has `position`. Returns how many
// those are, or 0.
static size_t read_part(Memory *memory, uint64_t string, uint64_t position, uint16_t *letters,
                        size_t count) {
    for (size_t depth = 0; depth < MAX_STRING_PARTS; depth++) {
        int64_t length = length_of(memory, string);
        if (length < 0 || position >= (uint64_t)length)
            return 0;
        count = MIN(count, (uint64_t)length - position);
        int32_t type = type_of(memory, string);
        int32_t form = type & STRING_FORM;
        if (form == SEQUENTIAL || (form == EXTERNAL && !(type & STRING_IS_UNCACHED))) {
            uint64_t text = form == SEQUENTIAL ? string - V8_TAG + STRING_BODY
                                               : V8_FIELD(memory, string, STRING_SECOND);
            size_t width = type & STRING_IS_LATIN1 ? 1 : 2;
            if (!memory_read(memory, text + position * width, letters, count * width))
                return 0;
            for (size_t i = count; width == 1 && i-- > 0;)
                letters[i] = ((const uint8_t *)letters)[i];
            return count;
        }
        if (form != JOINED && form != SLICED && form != THIN)
            return 0;
        uint64_t inner = V8_FIELD(memory, string, STRING_BODY);
        int64_t inner_length = length_of(memory, inner);
        if (inner_length < 0)
            return 0;
        if (form == SLICED) {
            position += V8_FIELD(memory, string, STRING_SECOND) >> V8_INTEGER_SHIFT;
        } else if (form == JOINED && position >= (uint64_t)inner_length) {
            position -= (uint64_t)inner_length;
            inner = V8_FIELD(memory, string, STRING_SECOND);
        }
        string = inner;
    }
    return 0;
}

static bool read_letters(Memory *memory, uint64_t string, uint64_t position, uint16_t *letters,
                         size_t count) {
    for (size_t done = 0, parts = 0; done < count; parts++) {
        size_t more = read_part(memory, string, position + done, letters + done, count - done);
        if (more == 0 || parts == MAX_STRING_PARTS)
            return false;
        done += more;
    }
    return true;
}

// As UTF-8, cut to fit. It is empty for another object, such as `undefined`.
static bool read_string(Memory *memory, uint64_t string, char text[MAX_NAME_BYTES]) {
    enum { HIGH = 0xd800, LOW = 0xdc00, HALF_BITS = 10, HALF_MASK = 0xfc00, REPLACEMENT = 0xfffd };
    uint16_t letters[MAX_NAME_BYTES];
    size_t length = (size_t)MIN(MAX(length_of(memory, string), 0), MAX_NAME_BYTES);
    if (type_of(memory, string) < 0 || !read_letters(memory, string, 0, letters, length))
        return false;
    size_t size = 0;
    for (size_t i = 0; i < length && size + sizeof(uint32_t) < MAX_NAME_BYTES; i++) {
        uint32_t letter = letters[i];
        if ((letter & HALF_MASK) == HIGH && i + 1 < length && (letters[i + 1] & HALF_MASK) == LOW)
            letter = 0x10000 + ((letter - HIGH) << HALF_BITS) + (letters[++i] - (uint32_t)LOW);
        else if ((letter & HALF_MASK) == HIGH || (letter & HALF_MASK) == LOW || letter < ' ')
            letter = REPLACEMENT;
        size += runtime_encode_utf8(letter, text + size);
    }
    text[size] = '\0';
    return true;
}

// 0 if that isn't known.
static uint64_t line_at(Memory *memory, uint64_t source, uint64_t position) {
    if (position > MAX_SCANNED_LETTERS)
        return 0;
    uint64_t line = 1;
    for (uint64_t done = 0; done < position; done += CHUNK_LETTERS) {
        uint16_t letters[CHUNK_LETTERS];
        size_t count = MIN(position - done, CHUNK_LETTERS);
        if (!read_letters(memory, source, done, letters, count))
            return 0;
        for (size_t i = 0; i < count; i++)
            line += letters[i] == '\n';
    }
    return line;
}

static void name_by_place(Memory *memory, const NodeFunction *function, const char *file,
                          char name[MAX_NAME_BYTES]) {
    const char *slash = strrchr(file, '/');
    const char *base = slash && !text_after(file, "node:") ? slash + 1 : file;
    uint64_t source = V8_FIELD(memory, function->script, V8_SCRIPT_SOURCE);
    uint64_t line = line_at(memory, source, function->start);
    snprintf(name, MAX_NAME_BYTES, "(anonymous) (%.400s%c%" PRIu64 ")", base, line ? ':' : '@',
             line ?: (uint64_t)function->start);
}

// A builtin, such as Array.map, has `undefined` for a script, and keeps its native name. A function
// whose script has been freed has anything there.
static bool is_builtin(RuntimeProcess *process, const NodeFrame *frame) {
    Memory *memory = &process->memory;
    const Node *node = process->state;
    if (type_of(memory, frame->shared) != node->shared)
        return false;
    uint64_t script = V8_FIELD(memory, frame->shared, plan_of(process)->shared_script);
    int32_t type = type_of(memory, script);
    return type >= 0 && type == node->oddball;
}

static const Frame *function_of(RuntimeProcess *process, const NodeFrame *frame) {
    FunctionKey key = {.words = {frame->shared, frame->check}};
    const Frame *known = runtime_cached_function(process, key);
    if (known)
        return known;
    const Node *node = process->state;
    Memory *memory = &process->memory;
    if (type_of(memory, frame->shared) != node->shared)
        return NULL;
    NodeFunction function = node_find_function(memory, plan_of(process), frame->shared);
    // Before node 21, a function that is debugged or counted for coverage has its script elsewhere.
    if (type_of(memory, function.script) == node->debug_info)
        function.script = V8_FIELD(memory, function.script, DEBUG_SCRIPT);
    char name[MAX_NAME_BYTES] = "";
    char file[MAX_NAME_BYTES];
    if (function.check != frame->check || type_of(memory, function.scope) != node->scope ||
        type_of(memory, function.script) != node->script ||
        (function.name && !read_string(memory, function.name, name)) ||
        !read_string(memory, V8_FIELD(memory, function.script, V8_SCRIPT_NAME), file))
        return NULL;
    if (!file[0])
        strcpy(file, "eval");
    if (!name[0])
        name_by_place(memory, &function, file, name);
    return runtime_cache_function(process, key, name, file);
}

static bool is_jit(const Frame *frame) {
    return text_equal(frame_file(frame), "[jit]");
}

// In a stripped library, the builtins and the interpreter have no names.
static bool may_be_generated(const Frame *frame) {
    return is_jit(frame) || text_after(frame_name(frame), "Builtins_") ||
           (!frame_has_name(frame) && runtime_of_file(frame_file(frame)) == RUNTIME_NODE);
}

// Code that has no frame of its own shares the frame pointer of its caller, and the last of them
// has the function.
static bool is_javascript(const RuntimeWalk *walk, const WalkedFrame *natives, size_t count) {
    uint64_t fp = natives->fp;
    uint64_t words[V8_CALLER];
    if (!may_be_generated(natives->frame) || (count > 1 && natives[1].fp == fp))
        return false;
    for (size_t i = 0; i < V8_CALLER; i++)
        if (!thread_read(&walk->sampled, fp - 8 * (V8_CALLER - i), &words[i]))
            return false;
    return !v8_frame_flaws(words[V8_ARGUMENT_COUNT], words[V8_FUNCTION], words[V8_CONTEXT]);
}

// Sets each native frame's function, or NULL.
static RuntimeProblem match_frames(RuntimeWalk *walk, const WalkedFrame *natives, size_t count,
                                   const NodeFrame **functions) {
    RuntimeProcess *process = walk->process;
    const NodeFrame *next = (const NodeFrame *)walk->side->words;
    const NodeFrame *end = next + walk->side->count * sizeof(uint64_t) / sizeof *next;
    for (size_t i = 0; i < count; i++) {
        if (!is_javascript(walk, natives + i, count - i))
            continue;
        if (!walk->side->stack_pointer) // the kernel is older than 5.15
            return RUNTIME_UNSUPPORTED;
        uint64_t offset = natives[i].fp - walk->side->stack_pointer;
        while (next < end && next->offset < offset)
            next++;
        if (next == end && walk->side->count * sizeof(uint64_t) == MAX_NODE_FRAMES * sizeof *next)
            break;
        if (next == end || next->offset != offset)
            return RUNTIME_UNRECORDED;
        process->memory.error = 0;
        if (function_of(process, next))
            functions[i] = next;
        else if (!is_builtin(process, next))
            return memory_problem(&process->memory) ?: RUNTIME_STALE;
    }
    return RUNTIME_FINE;
}

// The collector's entries, on the program's thread and on its helpers.
static bool is_collector(const Frame *frame) {
    static const char *const entries[] = {"Heap::CollectGarbage",
                                          "Heap::PerformGarbageCollection",
                                          "Heap::StartIncrementalMarking",
                                          "IncrementalMarking::",
                                          "IncrementalMarkingJob::",
                                          "ConcurrentMarking::",
                                          "Scavenger",
                                          "MarkCompactCollector::",
                                          "MinorMarkSweepCollector::",
                                          "Sweeper::",
                                          "ArrayBufferSweeper::",
                                          "Evacuator::",
                                          "PageEvacuationJob::",
                                          "PointersUpdatingJob::"};
    const char *name = text_after(frame_name(frame), "v8::internal::");
    for (size_t i = 0; name && i < ARRAY_SIZE(entries); i++)
        if (text_after(name, entries[i]))
            return true;
    return false;
}

// The index of the frame that the mark goes before, or 0. That is the innermost function, and
// without one the collector's caller.
static size_t find_gc_mark(const WalkedFrame *natives, size_t count,
                           const NodeFrame *const *functions) {
    size_t mark = 0;
    for (size_t i = 0; i < count; i++) {
        if (functions[i])
            return mark ? i : 0;
        if (is_collector(natives[i].frame))
            mark = i + 1;
    }
    return mark;
}

static bool is_gap(const Frame *frame) {
    return text_equal(frame_file(frame), "[unknown]");
}

// V8's frames other than functions' have their type there, doubled.
static bool has_typed_frame(const RuntimeWalk *walk, const WalkedFrame *native) {
    enum { MAX_MARKER = 128 };
    uint64_t marker = 0;
    return may_be_generated(native->frame) &&
           thread_read(&walk->sampled, native->fp - 8, &marker) && marker > 0 &&
           marker < MAX_MARKER && marker % 2 == 0;
}

// A function takes the place of its frame, unless that names a builtin which the function has
// called.
//
// Where the walk can't tell whether code has a frame of its own, it fears that it has skipped the
// frame pointer's owner. But a function is named by that pointer, and a builtin that has made a
// call has a frame.
static bool node_merge(RuntimeWalk *walk, const WalkedFrame *natives, size_t count,
                       bool is_complete) {
    const NodeFrame *functions[MAX_FRAMES] = {0};
    if ((walk->problem = match_frames(walk, natives, count, functions)))
        memset(functions, 0, sizeof functions);
    size_t mark = find_gc_mark(natives, count, functions);
    bool has_gap = false;
    for (size_t i = 0; i < count; i++) {
        const Frame *native = natives[i].frame;
        if (is_gap(native) && i > 0 &&
            (functions[i - 1] || (i > 1 && has_typed_frame(walk, &natives[i - 1]))))
            continue;
        has_gap |= is_gap(native);
        const char *builtin = text_after(frame_name(native), "Builtins_");
        const Frame *function = functions[i] ? function_of(walk->process, functions[i]) : NULL;
        if (!function || (builtin && !text_after(builtin, "InterpreterEntryTrampoline")))
            runtime_keep_frame(walk, native);
        if (function)
            runtime_keep_frame(walk, function);
        if (i + 1 == mark)
            runtime_write_mark(walk, GC_MARK);
    }
    return is_complete || (*walk->has_root && !has_gap);
}

const RuntimeModule node_module = {
    .state_size = sizeof(Node),
    .open = node_open,
    .merge = node_merge,
};
