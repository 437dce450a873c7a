// CPython 3.9 to 3.15. BPF lists a thread's code objects at the sample (linux/bpf/python.bpf.h).
// This names them, and puts them in the place of the interpreter's own frames.
#include <stdio.h>

#include "base/text.h"
#include "collectors/helper/runtimes/module.h"
#include "collectors/linux/bpf/python_shared.h"

enum { OLDEST_MINOR = 9, NEWEST_MINOR = 15, TYPE_OFFSET = 8, GIL_BYTES = 208 };

#ifdef __x86_64__
enum { REGISTER_FIRST_ARGUMENT = 5 };
#else
enum { REGISTER_FIRST_ARGUMENT = 0 };
#endif

typedef struct {
    uint64_t string_type;
} Python;

static PythonPlan *plan_of(RuntimeProcess *process) {
    return (PythonPlan *)process->plan.words;
}

static uint64_t symbol(RuntimeProcess *process, const char *name, uint64_t *size) {
    return loaded_file_symbol(&process->file, &process->memory, name, size);
}

// Versions before 3.13 tell nothing of their layout, so it is taken from their headers.
static const struct {
    uint16_t runtime_interpreters;
    uint16_t runtime_gil;
    PythonLayout layout;
} fixed_layouts[] = {
    {.runtime_interpreters = 32,
     .runtime_gil = 352,
     .layout = {.minor = 9,
                .interpreter_threads = 8,
                .interpreter_collecting = 816,
                .thread_next = 8,
                .thread_id = 176,
                .thread_frame = 24,
                .frame_previous = 24,
                .frame_code = 32,
                .code_file = 104,
                .code_name = 112,
                .ascii_text = 48,
                .wide_text = 72}},
    {.runtime_interpreters = 32,
     .runtime_gil = 352,
     .layout = {.minor = 10,
                .interpreter_threads = 8,
                .interpreter_collecting = 816,
                .thread_next = 8,
                .thread_id = 176,
                .thread_frame = 24,
                .thread_cframe = 48,
                .cframe_previous = 8,
                .frame_previous = 24,
                .frame_code = 32,
                .code_file = 104,
                .code_name = 112,
                .ascii_text = 48,
                .wide_text = 72}},
    {.runtime_interpreters = 40,
     .runtime_gil = 360,
     .layout = {.minor = 11,
                .interpreter_threads = 16,
                .interpreter_collecting = 848,
                .thread_next = 8,
                .thread_id = 152,
                .thread_cframe = 56,
                .cframe_previous = 16,
                .cframe_frame = 8,
                .frame_previous = 48,
                .frame_code = 32,
                .frame_mark = 68,
                .code_file = 112,
                .code_name = 128,
                .ascii_text = 48,
                .wide_text = 72}},
    {.runtime_interpreters = 40,
     .layout = {.minor = 12,
                .interpreter_threads = 72,
                .interpreter_collecting = 312,
                .interpreter_gil = 384,
                .thread_next = 8,
                .thread_id = 136,
                .thread_cframe = 56,
                .frame_previous = 8,
                .frame_mark = 70,
                .code_file = 112,
                .code_name = 128,
                .ascii_text = 40,
                .wide_text = 56}},
};

// Later ones start _PyRuntime with a table of offsets. These say where in that table each one is.
static const struct OffsetTable {
    uint16_t interpreter_gc;
    uint16_t gc_collecting;
    PythonLayout places;
} offset_tables[] = {
    {.interpreter_gc = 80,
     .gc_collecting = 576,
     .places = {.minor = 13,
                .interpreter_next = 64,
                .interpreter_threads = 72,
                .interpreter_gil = 112,
                .thread_next = 168,
                .thread_id = 192,
                .thread_frame = 184,
                .frame_previous = 232,
                .frame_code = 240,
                .frame_mark = 264,
                .code_file = 280,
                .code_name = 296,
                .ascii_text = 560}},
    {.interpreter_gc = 88,
     .gc_collecting = 656,
     .places = {.minor = 14,
                .interpreter_next = 64,
                .interpreter_threads = 72,
                .interpreter_gil = 120,
                .thread_next = 192,
                .thread_id = 216,
                .thread_frame = 208,
                .frame_previous = 256,
                .frame_code = 264,
                .frame_mark = 288,
                .code_file = 320,
                .code_name = 336,
                .ascii_text = 640}},
    {.interpreter_gc = 88,
     .gc_collecting = 760,
     .places = {.minor = 15,
                .interpreter_next = 64,
                .interpreter_threads = 72,
                .interpreter_gil = 120,
                .thread_next = 192,
                .thread_id = 240,
                .thread_frame = 208,
                .frame_previous = 320,
                .frame_code = 328,
                .frame_mark = 352,
                .code_file = 384,
                .code_name = 400,
                .ascii_text = 736}},
};

static bool read_offset_table(RuntimeProcess *process, uint64_t runtime,
                              const struct OffsetTable *table) {
    enum { FREE_THREADED = 16, INTERPRETERS = 40, TABLE_BYTES = 768, UTF8_CACHE_BYTES = 16 };
    uint64_t words[TABLE_BYTES / 8];
    if (!memory_read(&process->memory, runtime, words, sizeof words) ||
        memcmp(words, "xdebugpy", 8) != 0 || words[FREE_THREADED / 8])
        return false;
#define OFFSET(field) .field = (uint16_t)words[table->places.field / 8]
    PythonPlan *plan = plan_of(process);
    plan->interpreters = runtime + words[INTERPRETERS / 8];
    plan->layout =
        (PythonLayout){.minor = table->places.minor,
                       OFFSET(interpreter_next),
                       OFFSET(interpreter_threads),
                       OFFSET(interpreter_gil),
                       OFFSET(thread_next),
                       OFFSET(thread_id),
                       OFFSET(thread_frame),
                       OFFSET(frame_previous),
                       OFFSET(frame_code),
                       OFFSET(frame_mark),
                       OFFSET(code_file),
                       OFFSET(code_name),
                       OFFSET(ascii_text),
                       .interpreter_collecting = (uint16_t)(words[table->interpreter_gc / 8] +
                                                            words[table->gc_collecting / 8])};
#undef OFFSET
    plan->layout.wide_text = (uint16_t)(plan->layout.ascii_text + UTF8_CACHE_BYTES);
    return true;
}

// 0 for a version that is no final release, whose layout may be any. Before 3.11 it goes by the
// functions that each version added.
static unsigned find_minor(RuntimeProcess *process) {
    enum { FINAL_RELEASE = 0xf };
    uint64_t address = symbol(process, "Py_Version", NULL);
    if (address) {
        uint64_t version = memory_word(&process->memory, address);
        bool is_final = version >> 24 == 3 && (version >> 4 & 0xf) == FINAL_RELEASE;
        return is_final ? version >> 16 & 0xff : 0;
    }
    if (symbol(process, "PyIter_Send", NULL))
        return 10;
    return symbol(process, "PyFrame_GetCode", NULL) ? 9 : 0;
}

// The first thread must point back at its interpreter, and the GIL's interval must be a plausible
// number of microseconds. That fails for most layouts other than the expected one.
static RuntimeProblem check_layout(RuntimeProcess *process) {
    enum { THREAD_INTERPRETER = 16, MAX_INTERVAL = 1000000000 };
    const PythonPlan *plan = plan_of(process);
    Memory *memory = &process->memory;
    uint64_t interpreter = memory_word(memory, plan->interpreters);
    uint64_t thread =
        interpreter ? memory_word(memory, interpreter + plan->layout.interpreter_threads) : 0;
    if (!thread)
        return RUNTIME_UNRECORDED; // it is still starting
    uint64_t gil = plan->gil ?: memory_word(memory, interpreter + plan->layout.interpreter_gil);
    uint64_t interval = memory_word(memory, gil);
    bool fits = memory_word(memory, thread + THREAD_INTERPRETER) == interpreter && interval > 0 &&
                interval <= MAX_INTERVAL;
    return fits ? RUNTIME_FINE : RUNTIME_UNSUPPORTED;
}

static RuntimeProblem python_open(RuntimeProcess *process) {
    Python *python = process->state;
    PythonPlan *plan = plan_of(process);
    uint64_t runtime = symbol(process, "_PyRuntime", NULL);
    plan->code_type = symbol(process, "PyCode_Type", NULL);
    python->string_type = symbol(process, "PyUnicode_Type", NULL);
    unsigned minor = find_minor(process);
    // Only debug builds, and those that trace references, export the last two.
    if (!runtime || !plan->code_type || !python->string_type || minor < OLDEST_MINOR ||
        minor > NEWEST_MINOR || symbol(process, "_Py_NegativeRefcount", NULL) ||
        (minor < 13 && symbol(process, "_Py_ForgetReference", NULL)))
        return RUNTIME_UNSUPPORTED;
    size_t index = minor - OLDEST_MINOR;
    if (index < ARRAY_SIZE(fixed_layouts)) {
        plan->layout = fixed_layouts[index].layout;
        plan->interpreters = runtime + fixed_layouts[index].runtime_interpreters;
        if (fixed_layouts[index].runtime_gil)
            plan->gil = runtime + fixed_layouts[index].runtime_gil;
    } else if (!read_offset_table(process, runtime,
                                  &offset_tables[index - ARRAY_SIZE(fixed_layouts)])) {
        return RUNTIME_UNSUPPORTED;
    }
    process->has_plan = true;
    return check_layout(process);
}

// As UTF-8, cut to fit. Also gives what BPF would have made its check.
static bool read_string(RuntimeProcess *process, uint64_t address, char text[MAX_NAME_BYTES],
                        uint32_t *check) {
    const PythonLayout *layout = &plan_of(process)->layout;
    PythonString string;
    if (!memory_read(&process->memory, address, &string, sizeof string) ||
        string.type != ((Python *)process->state)->string_type ||
        !(string.state & STRING_IS_COMPACT))
        return false;
    size_t width = string.state >> STRING_KIND_SHIFT & 7;
    size_t length = MIN(string.length, MAX_NAME_BYTES);
    char letters[MAX_NAME_BYTES * sizeof(uint32_t)];
    address += string.state & STRING_IS_ASCII ? layout->ascii_text : layout->wide_text;
    if ((width != 1 && width != 2 && width != 4) ||
        !memory_read(&process->memory, address, letters, length * width))
        return false;
    __u64 start[CHECKED_NAME_WORDS] = {0};
    memcpy(start, letters, MIN(length, sizeof start));
    *check = python_name_check(string.length, start);

    size_t size = 0;
    for (size_t i = 0; i < length && size + sizeof(uint32_t) < MAX_NAME_BYTES; i++) {
        uint32_t letter = 0;
        memcpy(&letter, letters + i * width, width);
        if (letter == 0 || letter > 0x10ffff)
            return false;
        size += runtime_encode_utf8(letter, text + size);
    }
    text[size] = '\0';
    return true;
}

// BPF has no check for an object whose page was absent. That does no harm if the object is part of
// the program, since it is then never freed.
static bool is_same(const RuntimeProcess *process, uint64_t object, uint32_t then, uint32_t now) {
    return then ? then == now : loaded_file_has(&process->file, object);
}

static const Frame *function_of(RuntimeProcess *process, const PythonFrame *frame) {
    FunctionKey key = {.words = {frame->code, frame->code_check, frame->name_check}};
    const Frame *known = runtime_cached_function(process, key);
    if (known)
        return known;
    const PythonPlan *plan = plan_of(process);
    Memory *memory = &process->memory;
    uint64_t name_object = memory_word(memory, frame->code + plan->layout.code_name);
    uint64_t file_object = memory_word(memory, frame->code + plan->layout.code_file);
    char name[2 * MAX_NAME_BYTES + 8];
    char file[MAX_NAME_BYTES];
    uint32_t check = 0;
    if (memory_word(memory, frame->code + TYPE_OFFSET) != plan->code_type ||
        !is_same(process, frame->code, frame->code_check,
                 python_code_check(name_object, file_object)) ||
        !read_string(process, file_object, file, &check) ||
        !read_string(process, name_object, name, &check) ||
        !is_same(process, name_object, frame->name_check, check))
        return NULL;
    // Alone, <module> or <lambda> would say nothing.
    if (name[0] == '<') {
        const char *slash = strrchr(file, '/');
        size_t length = strlen(name);
        snprintf(name + length, sizeof name - length, " (%s)", slash ? slash + 1 : file);
    }
    return runtime_cache_function(process, key, name, file);
}

typedef struct {
    RuntimeWalk *walk;
    const PythonStack *stack;
    size_t count;
    size_t next; // of the stack's frames, to be written
    const char *mark;
} Merge;

// The end of the frames from `first` on that one call of the interpreter runs.
static size_t end_of_call(const Merge *merge, size_t first) {
    bool is_one_each = plan_of(merge->walk->process)->layout.minor < 11;
    size_t last = first;
    while (!is_one_each && last + 1 < merge->count && !merge->stack->frames[last].anchor)
        last++;
    return last + 1;
}

static void write_call(Merge *merge) {
    RuntimeWalk *walk = merge->walk;
    if (merge->next == 0 && merge->mark)
        runtime_write_mark(walk, merge->mark);
    for (size_t end = end_of_call(merge, merge->next); merge->next < end; merge->next++) {
        const Frame *function = function_of(walk->process, &merge->stack->frames[merge->next]);
        // From 3.13, a frame of no function lies below that of an __init__.
        if (function && !text_equal(frame_file(function), "__init__"))
            runtime_keep_frame(walk, function);
    }
}

static bool is_interpreter_loop(const WalkedFrame *native) {
    return text_after(frame_name(native->frame), "_PyEval_EvalFrameDefault");
}

static bool is_interpreters(const WalkedFrame *native) {
    return runtime_of_file(frame_file(native->frame)) == RUNTIME_PYTHON ||
           text_after(frame_name(native->frame), "py::"); // a trampoline of -X perf
}

// How many more calls of the interpreter there are than native frames that are known to be such. In
// a stripped program, the seldom used part of the loop has no name.
static size_t count_unseen_calls(const Merge *merge, const WalkedFrame *natives, size_t count) {
    size_t calls = 0;
    for (size_t i = merge->next; i < merge->count; i = end_of_call(merge, i))
        calls++;
    for (size_t i = 0; i < count && calls > 0; i++)
        calls -= is_interpreter_loop(&natives[i]);
    return calls;
}

// Writes the calls that the first of these native frames runs: by their places on the stack, or
// where those aren't known, by its name.
static void write_calls_in(Merge *merge, const WalkedFrame *natives, size_t count,
                           bool is_complete) {
    uint64_t frame_end = count > 1 ? natives[1].sp : 0;
    while (merge->next < merge->count) {
        uint64_t anchor = merge->stack->frames[end_of_call(merge, merge->next) - 1].anchor;
        if (!anchor || !frame_end)
            break;
        if (anchor >= frame_end)
            return;
        write_call(merge);
        if (is_interpreter_loop(natives))
            return;
    }
    if (!is_interpreter_loop(natives))
        return;
    size_t calls = 1 + (is_complete ? count_unseen_calls(merge, natives, count) : 0);
    for (; calls > 0 && merge->next < merge->count; calls--)
        write_call(merge);
}

// A thread that waits for the GIL is in a futex that lies within it. The flag of the collector is
// also set while that runs a finalizer, which shows as the interpreter's loop.
static const char *find_mark(const RuntimeWalk *walk, const PythonStack *stack,
                             const WalkedFrame *innermost) {
    if (stack->flags & PYTHON_HAS_GIL)
        return stack->flags & PYTHON_IS_COLLECTING && !is_interpreter_loop(innermost) ? GC_MARK
                                                                                      : NULL;
    if (walk->sampled.registers[REGISTER_FIRST_ARGUMENT] - stack->gil < GIL_BYTES)
        return GIL_MARK;
    return walk->sample->is_from_bpf ? NULL : NO_GIL_MARK;
}

static RuntimeProblem check_frames(const Merge *merge) {
    RuntimeProcess *process = merge->walk->process;
    if (merge->stack->flags & PYTHON_IS_UNREADABLE)
        return RUNTIME_STALE;
    for (size_t i = 0; i < merge->count; i++)
        if (!function_of(process, &merge->stack->frames[i]))
            return memory_problem(&process->memory) ?: RUNTIME_STALE;
    return RUNTIME_FINE;
}

// The interpreter's own frames between two of Python's are left out. Those of extensions stay.
static bool python_merge(RuntimeWalk *walk, const WalkedFrame *natives, size_t count,
                         bool is_complete) {
    enum { HEAD_BYTES = offsetof(PythonStack, frames) };
    size_t size = walk->side->count * sizeof(uint64_t);
    Merge merge = {.walk = walk, .stack = (const PythonStack *)walk->side->words};
    if (size >= HEAD_BYTES) {
        merge.count = MIN((size - HEAD_BYTES) / sizeof(PythonFrame), MAX_PYTHON_FRAMES);
        walk->problem = check_frames(&merge);
    }
    // BPF can miss a thread while the interpreter changes its list of them.
    for (size_t i = 0; i < count && merge.count == 0 && !walk->problem; i++)
        if (text_equal(frame_name(natives[i].frame), "_PyEval_EvalFrameDefault"))
            walk->problem = RUNTIME_UNRECORDED;
    if (walk->problem || count == 0)
        merge.count = 0;
    bool is_cut = merge.count > 0 && merge.stack->flags & PYTHON_IS_CUT;
    if (merge.count > 0)
        merge.mark = find_mark(walk, merge.stack, natives);

    for (size_t i = 0; i < count; i++) {
        size_t before = merge.next;
        write_calls_in(&merge, natives + i, count - i, is_complete);
        if (is_cut && merge.next == merge.count)
            return false;
        bool is_among_python = merge.next > 0 && before < merge.count;
        if (!is_among_python || !is_interpreters(&natives[i]))
            runtime_keep_frame(walk, natives[i].frame);
    }
    // The rest lie beyond the native frames that were found.
    is_complete &= merge.next == merge.count;
    while (merge.next < merge.count)
        write_call(&merge);
    return is_complete;
}

const RuntimeModule python_module = {
    .state_size = sizeof(Python),
    .open = python_open,
    .merge = python_merge,
};
