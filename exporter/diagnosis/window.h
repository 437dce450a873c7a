// What one workload did in some intervals, in the form that the rules and the baseline take.
#pragma once

#include "exporter/diagnosis/timeline.h"

// A function in the samples of a window, with all that it calls.
typedef struct {
    const Function *function;
    double samples;   // on the CPU
    double innermost; // those in which it ran itself, or a library or the kernel for it
    double slept;     // seconds
    double wakings;
    // Sums, weighted by `samples` and `slept`.
    double running_depth; // how many of the program's frames lay below it
    double sleeping_depth;
    double idleness;
    const Sighting *last; // so that a recursive function counts once
} Tally;

typedef struct {
    const Timeline *timeline;
    const Track *track;
    Span span;
    Usage usage;
    double cpus;    // from the exact counter, or else from the samples
    double wakeups; // a second: the measure of its work, unless its requests are timed
    DiskUse disk_use;
    Paging paging;

    // The rest is empty unless the profile has all of the window.
    bool has_running;
    bool has_sleeping;
    double samples; // on the CPU
    double wakings;
    VECTOR(Sighting) running; // one for each place and interval
    VECTOR(Sighting) sleeping;
    VECTOR(Tally *) tallies;
    Table by_function;
    Arena *arena;
} Window;

Window window_open(const Timeline *timeline, const Track *track, Span span, Arena *arena);
void window_close(Window *window);

// Whether the workload is known to have had no threads.
bool window_is_empty(const Window *window);

static inline Calls window_calls(const Window *window) {
    return timeline_calls(window->timeline, window->track, window->span, window->usage.seconds,
                          window->arena);
}

// Blocked on it, or with requests under way for which no thread blocks; a second.
double window_disk_seconds(const Window *window);

// All zeros for a function that no sample has.
Tally window_tally(const Window *window, const Function *function);

// Whether a sleep of this kind is one that a thread could be idle or stuck in. The others are a
// part of its work, or of its runtime's.
static inline bool wait_is_comparable(WaitKind wait) {
    return wait != WAIT_KERNEL && wait != WAIT_SCHEDULER;
}

// Whether the function at this index counts for a sample in that place.
static inline bool place_counts(const Place *place, size_t index) {
    if (place_is_runtimes(place))
        return place->functions[index]->mark != MARK_NONE;
    return place->wait != WAIT_NONE || !place_is_trampoline(place, index);
}

// The sighting with the most seconds among those that `accepts` takes, or NULL.
typedef bool SightingTest(const Sighting *sighting, const void *data);
const Sighting *window_heaviest(Sightings sightings, SightingTest *accepts, const void *data);

#define SIGHTINGS(vector) ((Sightings){(vector).items, (vector).count})
