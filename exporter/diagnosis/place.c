#include "exporter/diagnosis/place.h"

#include <fnmatch.h>

#include "base/text.h"
#include "collectors/helper/frame.h"
#include "collectors/linux/bpf/reasons.h"

enum { OVERHEAD_BYTES = 96, MAX_FOLDED_DEPTH = 24, MAX_FOLDED_NAME = 120 };

// A lock's own function lies among these innermost frames. A language's lies above its runtime's.
enum { WAITING_FRAMES = 6, LANGUAGE_WAITING_FRAMES = 14 };

// And the loop of Java's pools, which is all that an idle thread there shares with a busy one.
static const char *const mains[] = {"main",
                                    "main.main",
                                    "java.util.concurrent.*.runWorker",
                                    "node::Start",
                                    "node::NodeMainInstance::Run",
                                    "node::SpinEventLoop*",
                                    NULL};
static const char *const thread_starts[] = {"_start",
                                            "__libc_start_*",
                                            "start_thread",
                                            "clone",
                                            "clone3",
                                            "__clone*",
                                            "runtime.main",
                                            "runtime.goexit*",
                                            "runtime.mstart*",
                                            "runtime.systemstack*",
                                            "runtime.mcall*",
                                            "*::lang_start*",
                                            "Thread._bootstrap*",
                                            "Thread.run",
                                            "java.lang.Thread.run*",
                                            NULL};

static const char *const interpreters[] = {"_PyEval_Eval*",
                                           "PyEval_Eval*",
                                           "_TAIL_CALL_*",
                                           "Builtins_*",
                                           "Interpreter",
                                           "vm_exec*",
                                           "rb_vm_exec",
                                           "execute_ex",
                                           "luaV_execute",
                                           "Perl_runops_*",
                                           "process_main",
                                           "v8::*",
                                           NULL};

static const char *const standard_libraries[] = {
    "runtime.*", "runtime/*",    "internal/*",  "syscall.*", "sync.*",
    "os.*",      "std::*",       "<std::*",     "core::*",   "<core::*",
    "alloc::*",  "__gnu_cxx::*", "java.*",      "javax.*",   "jdk.*",
    "sun.*",     "com.sun.*",    "*$$Lambda.*", NULL};

// No thread waits for work in these.
static const char *const mutexes[] = {"*mutex_*lock*",
                                      "*rwlock_*lock*",
                                      "*lll_lock_wait*",
                                      "mtx_*lock",
                                      "*lock_contended*",
                                      "*read_contended*",
                                      "*write_contended*",
                                      "*::lock_slow*",
                                      "*::lock_*_slow*",
                                      "ObjectMonitor::*nter*",
                                      "java.util.concurrent.locks.Reentrant*Lock.lock",
                                      NULL};

static const char *const go_schedulers[] = {"runtime.schedule",
                                            "runtime.findRunnable",
                                            "runtime.stopm",
                                            "runtime.sysmon",
                                            "runtime.notesleep",
                                            "runtime.notetsleep*",
                                            NULL};

// What the kernel's frames tell beyond the reason.
static const char *const stops[] = {"get_signal", "do_signal_stop", "ptrace_stop", "*refrigerator",
                                    NULL};
static const char *const accepts[] = {"*_accept", "*_accept4", NULL};
static const char *const sends[] = {"*_sendmsg", "*_connect", "*pipe_write", NULL};

// What its name says of a wait is worked out once, since patterns are slow.
typedef struct {
    Function function;
    double used;
    bool is_go;
    WaitKind wait; // or WAIT_NONE
} KnownFunction;

static bool matches(const char *name, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

static Mark mark_of(const Frame *frame) {
    static const char *const marks[] = {GC_MARK, GIL_MARK, NO_GIL_MARK, NULL};
    return frame_is_of_runtime(frame) ? (Mark)(text_index(frame_name(frame), marks) + 1)
                                      : MARK_NONE;
}

// node has its own modules built in.
static bool is_built_in(const Frame *frame) {
    return frame_is_of_runtime(frame) && text_after(frame_file(frame), "node:");
}

static Role role_of(const Frame *frame) {
    const char *name = frame_name(frame);
    if (mark_of(frame) != MARK_NONE || is_built_in(frame))
        return ROLE_LIBRARY;
    if (matches(name, mains) || matches(name, thread_starts))
        return ROLE_ROOT;
    if (frame->is_kernel || frame_is_in_c_library(frame) || matches(name, standard_libraries))
        return ROLE_LIBRARY;
    if (name[0] == '[' || matches(name, interpreters))
        return ROLE_OPAQUE;
    return frame_has_name(frame) ? ROLE_OWN : ROLE_STRIPPED;
}

static WaitKind wait_told_by(const Frame *frame) {
    const char *name = frame_name(frame);
    if (!frame->is_kernel) {
        if (matches(name, go_schedulers))
            return WAIT_SCHEDULER;
        return matches(name, mutexes) ? WAIT_MUTEX : WAIT_NONE;
    }
    if (matches(name, stops))
        return WAIT_STOPPED;
    if (matches(name, accepts))
        return WAIT_ACCEPT;
    return matches(name, sends) ? WAIT_SEND : WAIT_NONE;
}

static size_t bytes_of(const char *name) {
    return sizeof(KnownFunction) + strlen(name) + OVERHEAD_BYTES;
}

// NULL when memory runs out.
static const KnownFunction *function_of(Functions *functions, const Frame *frame, double now) {
    // A program may have a function with the name of one in the kernel or the C library.
    char key[MAX_NAME_BYTES + 2];
    size_t length = strnlen(frame_name(frame), MAX_NAME_BYTES);
    memcpy(key, frame_name(frame), length);
    key[length] = '\0';
    key[length + 1] = (char)(frame->is_kernel             ? 2
                             : frame_is_of_runtime(frame) ? 3 + is_built_in(frame)
                                                          : frame_is_in_c_library(frame));
    KnownFunction *known = dict_get(&functions->by_name, key, length + 2);
    if (!known) {
        if (!(known = dict_put(&functions->by_name, key, length + 2, sizeof *known)))
            return NULL;
        *known = (KnownFunction){.function = {.name = dict_key(known),
                                              .id = table_hash(key, length + 2),
                                              .role = role_of(frame),
                                              .mark = mark_of(frame),
                                              .is_native = frame->segment_end != 0,
                                              .is_thread_start = matches(key, thread_starts)},
                                 .is_go = text_after(key, "runtime."),
                                 .wait = wait_told_by(frame)};
        functions->bytes += bytes_of(key);
    }
    if (known->used != now)
        dict_touch(&functions->by_name, known);
    known->used = now;
    return known;
}

void functions_forget(Functions *functions, double before) {
    for (KnownFunction *oldest;
         (oldest = dict_oldest(&functions->by_name)) && oldest->used < before;) {
        functions->bytes -= bytes_of(oldest->function.name);
        dict_remove(&functions->by_name, oldest);
    }
    if (dict_count(&functions->by_name) == 0)
        dict_clear(&functions->by_name);
}

// `told` is what the frames say, or WAIT_NONE.
static WaitKind wait_of(BlockedReason reason, WaitKind told) {
    if (told == WAIT_SCHEDULER)
        return told;
    switch (reason) {
    case BLOCKED_DISK:
    case BLOCKED_MEMORY:
    case BLOCKED_LOCK:
        return WAIT_KERNEL;
    case BLOCKED_FUTEX:
        return told == WAIT_MUTEX ? told : WAIT_CONDITION;
    case BLOCKED_NETWORK:
    case BLOCKED_PIPE:
        return told == WAIT_ACCEPT || told == WAIT_SEND ? told : WAIT_READ;
    case BLOCKED_POLL:
        return WAIT_POLL;
    case BLOCKED_SLEEP:
        return WAIT_TIMER;
    case BLOCKED_CHILD:
        return WAIT_CHILD;
    default:
        return told == WAIT_STOPPED ? told : WAIT_OTHER;
    }
}

// Beside a language's own functions, those of its runtime and its extensions say less.
static bool is_worth_keeping(const Place *place, const Function *function) {
    if (function->mark == MARK_NO_GIL)
        return false;
    return !place->has_language || !function->is_native || function->role == ROLE_LIBRARY;
}

const Place *place_of(Functions *functions, const Stack *stack, const char *reason, double now,
                      Arena *arena) {
    Place *place = arena_alloc(arena, sizeof *place + stack->count * sizeof(Function *));
    if (!place)
        return NULL;
    WaitKind told = WAIT_NONE;
    size_t user_frames = 0;
    place->has_language = frames_language_function(stack->frames, stack->count) != NULL;
    for (size_t i = 0; i < stack->count; i++) {
        const Frame *frame = stack->frames[i];
        if (frame->is_kernel && !reason)
            continue;
        if (text_equal(frame_name(frame), TRUNCATED_NAME)) {
            place->is_truncated = true;
            continue;
        }
        const KnownFunction *known = function_of(functions, frame, now);
        if (!known)
            return NULL;
        size_t reach = frame_is_of_runtime(frame) ? LANGUAGE_WAITING_FRAMES : WAITING_FRAMES;
        if (told == WAIT_NONE && user_frames < reach)
            told = known->wait;
        place->is_go |= known->is_go;
        user_frames += !frame->is_kernel;
        place->mark = place->mark ?: known->function.mark;
        if (!frame->is_kernel && is_worth_keeping(place, &known->function))
            place->functions[place->depth++] = &known->function;
    }
    for (uint8_t i = 0; reason && i < BLOCKED_REASONS; i++)
        if (reason == reason_names[i])
            place->reason = i;
    if (place_is_runtimes(place))
        told = WAIT_SCHEDULER;
    place->wait = reason ? wait_of(place->reason, told) : WAIT_NONE;
    return place;
}

size_t place_first_own(const Place *place) {
    size_t index = 0;
    while (index < place->depth && place->functions[index]->role == ROLE_LIBRARY)
        index++;
    return index;
}

bool place_is_trampoline(const Place *place, size_t index) {
    for (size_t i = 0; i < index && place->functions[index]->is_native; i++)
        if (place->functions[i]->role == ROLE_OPAQUE || !place->functions[i]->is_native)
            return true;
    return false;
}

int wait_idleness(WaitKind wait) {
    if (wait >= WAIT_ACCEPT)
        return 3;
    if (wait >= WAIT_CONDITION)
        return 2;
    return wait >= WAIT_READ ? 1 : 0;
}

const char *place_fold(const Place *place, Arena *arena) {
    CLEANUP(buffer_free) Buffer text = {0};
    buffer_add_text(&text, place->is_truncated ? TRUNCATED_NAME : "");
    for (size_t i = place->depth; i-- > 0;) {
        bool is_cut = i >= MAX_FOLDED_DEPTH * 3 / 4 && place->depth - i > MAX_FOLDED_DEPTH / 4;
        if (is_cut && i > MAX_FOLDED_DEPTH * 3 / 4)
            continue;
        buffer_printf(&text, "%s%.*s", text.length > 0 ? ";" : "", MAX_FOLDED_NAME,
                      is_cut ? "..." : place->functions[i]->name);
    }
    arena->failed |= text.failed;
    return arena_printf(arena, "%s", buffer_string(&text));
}
