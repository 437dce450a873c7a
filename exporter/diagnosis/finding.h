// A finding as a value: why one workload is slow. words.h makes its sentences.
#pragma once

#include "exporter/diagnosis/place.h"
#include "exporter/diagnosis/stalls.h"

// One that can bring about another comes before it.
typedef enum {
    CAUSE_FUNCTION,
    CAUSE_GC,
    CAUSE_THROTTLED,
    CAUSE_NEIGHBOUR,
    CAUSE_STEAL,
    CAUSE_MEMORY,
    CAUSE_DISK,
    CAUSE_LOCK,
    CAUSE_GIL,
    CAUSE_SERVER,
    CAUSE_STUCK,
    CAUSE_SYSTEM,
    CAUSE_OWN_THREADS,
    CAUSE_LATENCY,
    CAUSES,
} Cause;

// As the label `cause` has them.
extern const char *const cause_names[CAUSES];

// Figures are seconds a second, and NAN where they are unknown. Texts are UTF-8, or NULL.
typedef struct Finding {
    Cause cause;
    double seconds; // that it loses; for a function, that it takes more than for the same work
    double total;   // of all its waits for a CPU; or in the function
    double before;  // what `total` was in the baseline
    double cpus;    // that the workload uses
    double share; // of `total` that the culprit has; of the CPU in the function; or that is stolen
    double share_before;
    double traffic;       // its work, as a multiple of the baseline's
    bool counts_requests; // as that work, and not wake-ups
    double latency; // in seconds, of a call to the server or of its own requests; NAN if they hang
    double latency_before;
    double symptoms; // that it waits behind its own threads or its limit, because of the function
                     // or of paging
    WaitKind wait;   // in which it is stuck
    bool is_change;  // so the baseline must not learn from it
    bool is_routine; // the baseline has had as much for a moment

    // For memory and the disk. `share` is the culprit's of that memory or of the disk's I/O, and
    // without one the workload's own of the I/O.
    Stall stall;
    double short_bytes; // the limit, or the node's memory
    double paged_bytes; // that come back a second
    bool swaps;
    bool is_async; // no thread blocks for its I/O
    ReachedIoLimit io_limit;

    uint32_t culprit_id;
    const char *culprit; // its name
    const char *culprit_cgroup;
    const char *function;
    const char *stack; // the heaviest, folded

    // The judge's, on the timeline's clock.
    double since;
    double seen;    // when it was last true
    double until;   // 0 while it holds
    bool is_fading; // it holds, though it isn't true now

    // Only in an answer: the server's own first finding, or NULL.
    const struct Finding *next;
} Finding;

static inline bool finding_is_paging(const Finding *finding) {
    return finding->seconds > 0 && finding->paged_bytes > 0;
}

// One block that borrows nothing, for free(); NULL when memory runs out.
Finding *finding_copy(const Finding *finding);

// What couldn't be judged, a bit for each.
typedef enum {
    DOUBT_TOO_EARLY,
    DOUBT_STARTING,
    DOUBT_NO_PAST,
    DOUBT_NO_THREADS,
    DOUBT_WAITS_UNMEASURED,
    DOUBT_BLOCKED_UNMEASURED,
    DOUBT_FUNCTIONS_UNMEASURED,
    DOUBT_SLEEPS_UNMEASURED,
    DOUBT_UNCONFIRMED,
    DOUBT_COSTLIER,
    DOUBT_COSTLIER_REQUESTS,
    DOUBT_OTHER_WORK,
    DOUBT_MOVED,
    DOUBT_TRUNCATED,
    DOUBT_INTERPRETER,
    DOUBT_GO,
    DOUBT_EVENT_LOOP,
    DOUBT_LONG_REQUESTS,
    DOUBT_UNTIMED_REQUESTS,
    DOUBT_UNTIMED_CALLS,
    DOUBT_DISK_UNTRACED,
    DOUBT_MEMORY_UNREAD,
    DOUBT_FORGOTTEN,
    DOUBT_OOM_KILL,
    DOUBTS,
} Doubt;

typedef uint32_t Doubts;
_Static_assert(DOUBTS <= 24, "the timeline keeps them in a float");
#define DOUBT(name) (1U << DOUBT_##name)
