// The diagnosis's history: what each workload did in each interval of the last 15 minutes, and for
// the last minute also where its samples fell. It knows no collector; recorder.h fills it.
//
// Only what happened takes memory, so an idle workload costs little. Past the budget, the oldest
// intervals go first. Times are seconds on the monotonic clock, so setting the date changes no
// rate.
#pragma once

#include <math.h>

#include "collectors/linux/bpf/shared.h"
#include "collectors/linux/host/cpus.h"
#include "exporter/diagnosis/place.h"
#include "exporter/diagnosis/stalls.h"

#define TIMELINE_SECONDS 900.0
#define MINUTE_SECONDS 60.0
#define SIGHTINGS_SECONDS 70.0 // a minute, and the rest of the interval in which it begins

enum {
    TIMELINE_MAX_BYTES = 8 << 20,
    MAX_INTERVALS = 300,
    MAX_ENDED_TRACKS = 2048,
    MAX_CULPRITS = 32, // or servers, of one workload in one interval; the smallest give way
};

typedef enum {
    // From the cgroup collector.
    KIND_CPU,
    KIND_FAULTS,
    KIND_SWITCHES,
    KIND_INSTRUCTIONS,
    KIND_CYCLES,
    KIND_SLOTS,
    KIND_RETIRING,
    KIND_BAD_SPEC,
    KIND_FE_BOUND,
    KIND_BE_BOUND,
    KIND_SMT_CONTENTION,
    COUNTER_KINDS,
    // From the scheduler collector; see WaitTimes.
    KIND_WAITING = COUNTER_KINDS,
    KIND_LONG_WAITS,
    KIND_BEHIND_SELF,
    KIND_BEHIND_SYSTEM,
    KIND_THROTTLED,
    KIND_WAKEUPS,
    KIND_TIMER_WAKEUPS,
    // From the requests collector; see RequestTimes.
    KIND_REQUESTS,
    KIND_REQUEST_SECONDS,
    KIND_REQUEST_LOGS,
    KIND_REQUEST_BYTES,
    KIND_UNANSWERED,
    KIND_HANGING,
    KIND_UNREAD,
    KIND_UNTIMED_REQUESTS,
    KIND_OUT_OF_TURN,
    KIND_UNTIMED_CALLS,
    KIND_BLOCKED, // from the scheduler collector; plus a BlockedReason
    KINDS = KIND_BLOCKED + BLOCKED_REASONS,

    // No rate: what couldn't be judged of it, until that changed at the interval's start.
    KIND_FORMER_DOUBTS = KINDS,
    KIND_DELAY,           // plus the id of the culprit's track
    KIND_CALLS = 1 << 29, // plus that of the server's
    KIND_CALL_SECONDS = 2 << 29,
} Kind;

enum { MAX_TRACK_ID = KIND_CALLS / 2 }; // which leaves room for those of one more interval

typedef uint64_t Kinds;
#define KIND_BIT(kind) ((Kinds)1 << (kind))
_Static_assert(KINDS <= 64, "each has a bit");

typedef struct {
    uint32_t track_id;
    uint32_t kind;
    float amount; // NAN if it wasn't measured for this workload
} Amount;

// The samples that found one workload in one place.
typedef struct {
    uint32_t track_id;
    uint32_t samples;
    uint32_t wakings; // of those, the ones that found a thread in a new sleep
    float seconds;
    const Place *place;
} Sighting;

typedef VECTOR(const Sighting) Sightings;

// One cgroup's path, through all its lives.
typedef struct Track {
    TAILQ_ENTRY(Track) link; // among the ended
    uint32_t id;
    bool is_outsider; // it isn't selected, and is known only as a culprit or a server
    Labels *labels;   // NULL until its name is known
    const char *path; // or the address of a server
    double since;     // it has been measured from then on
    double started;   // when its present life began; 0 if that was before ours
    double ended;     // 0 while it lives; for an outsider, when it was last a culprit
    bool is_empty;    // the kernel said so, and nothing has been counted for it since
    // Of its sampled processes, in the last interval that had any and the one before that; or 0.
    uint32_t highest_pids[2];
    VECTOR(Amount) open;
    StallLog stalls;

    struct Bookmark *bookmark; // the recorder's, for free()
    struct Case *file;         // the judge's
} Track;

typedef struct {
    double start;
    double end;
    Kinds measured;
    CpuTimes node;          // its growth
    VECTOR(Amount) amounts; // in the order of the tracks' ids, as are the sightings

    bool has_running; // the sightings are whole, for threads that ran
    bool has_sleeping;
    VECTOR(Sighting) sightings;
    Arena arena; // of those and their places
    size_t arena_bytes;
} Interval;

typedef struct {
    Interval intervals[MAX_INTERVALS + 1]; // the oldest first
    size_t open;                           // the index of the last; its amounts are in the tracks
    Dict tracks;                           // by path, in the order of their ids
    Table by_id;
    TAILQ_HEAD(, Track) ended;
    size_t ended_count;
    uint32_t last_id;
    Functions functions;
    size_t bytes;       // of the intervals
    double unix_offset; // a time here plus this is Unix time
    void (*on_forget)(void *data, Track *track);
    void *data;
} Timeline;

void timeline_open(Timeline *timeline, double now);
void timeline_close(Timeline *timeline);

static inline Track *timeline_find(const Timeline *timeline, const char *path) {
    return dict_get(&timeline->tracks, path, strlen(path));
}

static inline Track *timeline_track(const Timeline *timeline, uint32_t id) {
    return table_get(&timeline->by_id, &id, sizeof id);
}

#define FOR_EACH_TRACK(track, timeline)                                                            \
    for (Track *track = dict_oldest(&(timeline)->tracks); track; track = dict_next(track))

// A live one, for a path that has none. NULL when memory runs out.
Track *timeline_add_track(Timeline *timeline, const char *path, double since);

// With 0, it lives again.
void timeline_set_ended(Timeline *timeline, Track *track, double ended);

// To the open interval.
void timeline_add(Track *track, uint32_t kind, double amount);

// Ends the open interval at its `end`, and forgets what is too old or too much.
void timeline_end_interval(Timeline *timeline);

// The intervals from `first` up to, and without, `end`.
typedef struct {
    size_t first;
    size_t end;
} Span;

// The intervals before the one at `end` whose length comes closest to the given one. It has at
// least one, unless `end` is 0.
Span timeline_before(const Timeline *timeline, size_t end, double seconds);

// How many intervals have their middle before that time, the open one included.
size_t timeline_index_at(const Timeline *timeline, double time);

// A workload's rates over a span: each is per second of the time in which the workload was there
// and that kind was measured. What was not measured is NAN, never 0.
typedef struct {
    double rates[KINDS];
    double seconds; // for which it was there
} Usage;

Usage timeline_usage(const Timeline *timeline, const Track *track, Span span);

// Its sum of all reasons; and of those for which a thread that wants to work is blocked.
double usage_asleep(const Usage *usage);
double usage_blocked(const Usage *usage);

// How it answers. All but `typical` are per second, and NAN where they are unknown.
typedef struct {
    double requests;
    double seconds; // of those requests
    double typical; // the geometric mean of their latencies
    double bytes;
    double unanswered; // of those requests
    double hanging;    // seconds of requests that still last
    double untimed;
    double out_of_turn;
} Speed;

Speed speed_of(const Usage *usage);

static inline double speed_mean(Speed speed) {
    return speed.seconds / speed.requests;
}

// A second.
typedef struct {
    const Track *server;
    double count;
    double seconds;
} ServerCalls;

typedef VECTOR(ServerCalls) Calls;

// Whom it called. `seconds` is that of its usage.
Calls timeline_calls(const Timeline *timeline, const Track *track, Span span, double seconds,
                     Arena *arena);

typedef struct {
    const Track *culprit;
    double seconds; // a second
} Delay;

typedef VECTOR(Delay) Delays;

// Whom it waited behind, the largest first. `seconds` is that of its usage.
Delays timeline_delays(const Timeline *timeline, const Track *track, Span span, double seconds,
                       Arena *arena);

// One kind's sum, which may be 0.
double timeline_sum(const Timeline *timeline, const Track *track, Span span, uint32_t kind);

// The first amount of that kind in the span, or NAN.
double timeline_first(const Timeline *timeline, const Track *track, Span span, uint32_t kind);

Sightings timeline_sightings(const Interval *interval, const Track *track);

typedef struct {
    double cpus;
    double share; // of the time in which the node's CPUs had work
} Steal;

Steal timeline_steal(const Timeline *timeline, Span span);
