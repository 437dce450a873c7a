// One stream of the records of all sources and CPUs, in the order of their time.
//
// A source is an event that is kept open on each CPU, across hotplug. Sources share a few rings on
// each CPU, which open with their first source and close with their last. Since a record is handed
// over only after all that led to it, whoever follows the stream knows a task as it was then.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/core/counting/owner.h"
#include "collectors/core/records/jitter.h"
#include "collectors/linux/perf/record.h"
#include "collectors/linux/perf/ring.h"

typedef enum {
    RING_SIDEBAND, // apart, so that a flood of samples can't crowd it
    RING_SMALL,    // enough for a fixed frequency
    RING_LARGE,    // holds a burst of an event's every hit
    RING_STACKS,   // for samples with a copy of the stack
    RING_KINDS,
} RingKind;

// A source on one CPU.
typedef struct {
    PerfGroup *perf; // NULL where it isn't open
    uint64_t id;
    bool counts_losses; // by itself, since Linux 6.0
    bool is_hooked;     // to the program of side records, or not to be
    uint64_t lost;      // as last read
    Reading times;
    double scale; // makes up for the time that it was off the PMU
} SourceEvent;

typedef struct Source {
    // These are the caller's, who may change `data` at any time.
    RingKind ring;
    bool on_core_pmu;
    // False if it isn't for that CPU. NULL for a source whose events come by stream_adopt.
    bool (*spec_for)(void *data, int cpu, PerfSpec *spec);
    void (*take)(void *data, const struct perf_event_header *record, int cpu, double scale);
    void (*on_gap)(void *data); // records of its rings may be missing here; may be NULL
    void *data;

    bool was_synced;
    int error;          // why it is missing on some CPU, or 0
    uint64_t lost;      // the caller resets it
    bool may_have_lost; // likewise; for kernels that count only the whole ring's losses
    uint64_t throttles; // likewise
    Jitter jitter;      // if it samples a clock
    LIST_ENTRY(Source) link;
    SourceEvent events[]; // by CPU slot
} Source;

typedef struct {
    PerfGroup *owner; // NULL while it is closed
    Ring ring;
    int cpu;
    uint64_t generation;
    struct RingSet *set;
    uint64_t bytes_to_gap; // during a drain, if it was found full
} CpuRing;

typedef struct RingSet {
    struct Stream *stream;
    size_t size; // shrinks to what can be locked
    LIST_HEAD(, Source) sources;
    CpuRing *rings; // by CPU slot
    // If it is the same at two records, none of these rings has lost one between them.
    uint64_t gaps;
    bool is_in_gap;
} RingSet;

typedef struct Stream {
    Context *context;
    Arena arena;
    RingSet sets[RING_KINDS];
    struct Cursor *cursors; // room for one for each ring
    int epoll_fd;           // readable when a ring is filling up; -1 before the first
    uint64_t malformed;     // the caller resets it
    uint64_t drain_ns;      // when the latest drain began, by our clock and in Unix time
    double drain_seconds;
    size_t stack_ring_bytes; // the caller sets it
    Watch jitter_watch;      // for the source whose jitter is due first
} Stream;

// Call stream_close either way.
int stream_open(Stream *stream, Context *context, Error *error);
void stream_close(Stream *stream);

// Adds a copy of the source, which the next stream_sync opens. NULL when memory runs out.
Source *stream_add(Stream *stream, const Source *source);

// Its records that have not been drained are lost. Takes NULL.
void stream_remove(Stream *stream, Source **source);

// For a source whose events are too slow to open here: shares a disabled event, sends its records
// to the CPU's ring, and starts it. A ring that closes lets go of it, so call it after each sync.
int stream_adopt(Stream *stream, Source *source, int cpu, PerfGroup *perf);
void stream_disown(Stream *stream, Source *source, int cpu);

// Follows the CPUs, and opens what is missing. Fails if some CPU is left without a ring.
int stream_sync(Stream *stream, Error *error);

// Hands over every record that was written before the call.
void stream_drain(Stream *stream);

// Brings each source's `lost` up to date, which interrupts every CPU.
void stream_count_losses(Stream *stream);

// Adds what every source's spec needs.
void stream_complete_spec(PerfSpec *spec);
