// A stack as the diagnosis sees it: which of its functions tell a reader something, and what kind
// of wait it is. All that the rules know about libraries and runtimes is here.
#pragma once

#include "collectors/profile/history.h"

// From the least to the most telling.
typedef enum {
    ROLE_ROOT,     // main and the like, which every stack has
    ROLE_OPAQUE,   // an interpreter, or generated code without names: it stands for any function
    ROLE_LIBRARY,  // of the C library, or the language's standard library
    ROLE_STRIPPED, // the program's own, known only by its address
    ROLE_OWN,
} Role;

// What a language's runtime says of a stack; see helper/frame.h.
typedef enum { MARK_NONE, MARK_GC, MARK_GIL, MARK_NO_GIL } Mark;

typedef struct {
    const char *name; // any bytes
    uint64_t id;      // a hash of the name, which a baseline keeps in its place
    Role role;
    Mark mark;            // that it is
    bool is_native;       // not compiled or interpreted at run time
    bool is_thread_start; // a root that threads of all kinds share, unlike main
} Function;

typedef enum {
    WAIT_NONE,   // it runs
    WAIT_KERNEL, // for the disk, memory or a file lock, which the scheduler collector times exactly
    WAIT_STOPPED, // by a signal, a debugger or the freezer
    WAIT_MUTEX,
    WAIT_TIMER,
    WAIT_SEND, // or connect
    WAIT_READ, // from a socket or a pipe
    WAIT_CHILD,
    WAIT_OTHER,
    WAIT_CONDITION, // or a semaphore, or a futex of unknown use
    WAIT_POLL,
    WAIT_ACCEPT,
    WAIT_SCHEDULER, // Go's, for a goroutine to run; or another runtime's lock or collector
} WaitKind;

typedef struct {
    WaitKind wait;
    uint8_t reason; // a BlockedReason, unless it runs
    bool is_truncated;
    bool is_go;
    bool has_language; // so of native code it has only the libraries
    Mark mark;
    size_t depth;
    const Function *functions[]; // the innermost first, without the kernel's
} Place;

// The functions of the places that were made lately. All zeros is an empty one.
typedef struct {
    Dict by_name;
    size_t bytes;
} Functions;

// `reason` is one of reason_names, or NULL for a thread that runs. The place lies in the arena, and
// is valid until its functions are forgotten. NULL when memory runs out.
const Place *place_of(Functions *functions, const Stack *stack, const char *reason, double now,
                      Arena *arena);

// Whether the time goes to the runtime's collector or lock, and so to none of the functions.
static inline bool place_is_runtimes(const Place *place) {
    return place->mark == MARK_GC || place->mark == MARK_GIL;
}

// Those that no place has used since then.
void functions_forget(Functions *functions, double before);

// Where the program's own code begins, from the innermost on; `depth` if it has none.
size_t place_first_own(const Place *place);

// Whether the function at this index only passes control on to an interpreter.
bool place_is_trampoline(const Place *place, size_t index);

// How much a wait of this kind looks like one for work, from 0 to 3.
int wait_idleness(WaitKind wait);

// Folded, from the outermost function on. A long one loses its middle.
const char *place_fold(const Place *place, Arena *arena);
