// The pages' history: by how much each workload's series grew in each interval of the last 15
// minutes. Only growth takes memory, so an idle workload costs none. Past the budget, the oldest
// intervals go first.
//
// The interval since the last record is open: its growth is in the store, as of the last reading.
#pragma once

#include "base/clock.h"
#include "collectors/core/workloads/workloads.h"
#include "collectors/linux/host/cpus.h"

#define TIMELINE_LENGTH_NS (900 * NS_PER_SECOND)

// Once an interval is 12 s old, any reading ends it. Only at 20 s does the timeline take a reading
// of its own, so with a scrape every 15 s it never does.
#define SHORTEST_INTERVAL_NS (12 * NS_PER_SECOND)
#define LONGEST_INTERVAL_NS (20 * NS_PER_SECOND)

enum {
    TIMELINE_MAX_BYTES = 4 << 20,
    MAX_INTERVALS = TIMELINE_LENGTH_NS / SHORTEST_INTERVAL_NS + 1,
};

// The families that it follows.
typedef enum {
    KIND_CPU,
    KIND_FAULTS,
    KIND_INSTRUCTIONS,
    KIND_CYCLES,
    KIND_SLOTS,
    KIND_RETIRING,
    KIND_BAD_SPEC,
    KIND_FE_BOUND,
    KIND_BE_BOUND,
    KIND_SMT_CONTENTION,
    KIND_WAITING,
    KIND_THROTTLED,
    KIND_DELAY,
    KIND_BLOCKED,
    KINDS,
} Kind;

typedef struct {
    const Family *of[KINDS]; // NULL where it isn't measured
} Families;

Families families_find(const Store *store);

// KINDS for a series of any other family.
Kind families_kind(const Families *families, const Series *series);

typedef struct {
    uint32_t timeline_id;
    float amount; // NAN if the series was withheld
} Growth;

typedef struct {
    uint64_t start_ns;
    CpuTimes at_start;
    VECTOR(Growth) growths; // by id
} Interval;

typedef struct {
    Interval intervals[MAX_INTERVALS + 1]; // the oldest first, and the open one last
    size_t open;                           // its index
    size_t bytes;
    uint32_t last_id;
    uint64_t opened_ns;
    uint64_t missing_ns[KINDS]; // the last record at which the family wasn't measured
} Timeline;

// What was counted before it opens belongs to the first interval.
void timeline_open(Timeline *timeline, uint64_t now_ns, CpuTimes times);
void timeline_close(Timeline *timeline);

static inline uint64_t timeline_recorded_ns(const Timeline *timeline) {
    return timeline->intervals[timeline->open].start_ns;
}

// Ends the open interval, after a reading. `workloads` may be NULL.
void timeline_record(Timeline *timeline, const Workloads *workloads, uint64_t now_ns,
                     CpuTimes times);

// The intervals from `first` to `last`, both included.
typedef struct {
    size_t first;
    size_t last;
} Span;

// The one that ends now, and whose length comes closest to the given one.
Span timeline_latest(const Timeline *timeline, uint64_t length_ns, uint64_t now_ns);

// Whether the series was there when the span began.
static inline bool timeline_covers(const Timeline *timeline, Span span, const Series *series) {
    return series->records > timeline->open - span.first;
}

// NAN if the series was withheld in between.
double timeline_growth(const Timeline *timeline, Span span, const Series *series);
