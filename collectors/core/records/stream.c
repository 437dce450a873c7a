#include "collectors/core/records/stream.h"

#include <sys/epoll.h>

#include "base/clock.h"
#include "base/log.h"
#include "collectors/linux/perf/ring.h"
#include "collectors/linux/perf/syscall.h"

enum {
    SIDEBAND_BYTES = 128 << 10,
    SMALL_BYTES = 256 << 10,
    LARGE_BYTES = 4 << 20,
    ALL_LARGE_BYTES = 64 << 20
};

#define FOR_EACH_SET(set, stream)                                                                  \
    for (RingSet *set = (stream)->sets; set < (stream)->sets + RING_KINDS; set++)

static size_t wanted_size(const Stream *stream, const RingSet *set) {
    if (set == &stream->sets[RING_STACKS])
        return stream->stack_ring_bytes;
    if (set != &stream->sets[RING_LARGE])
        return set == &stream->sets[RING_SIDEBAND] ? SIDEBAND_BYTES : SMALL_BYTES;
    size_t size = LARGE_BYTES;
    while (size > SMALL_BYTES &&
           size * cpuset_count(&stream->context->cpus.online) > ALL_LARGE_BYTES)
        size /= 2;
    return size;
}

// Rings are merged by time, so all CPUs must have the same clock.
void stream_complete_spec(PerfSpec *spec) {
    spec->attr.disabled = 1;
    spec->attr.sample_type |= RECORD_BASICS;
    spec->attr.sample_id_all = 1;
    spec->attr.use_clockid = 1;
    spec->attr.clockid = CLOCK_MONOTONIC;
    spec->attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
}

static void read_event(Source *source, SourceEvent *event) {
    uint64_t words[4] = {0}; // count, enabled, running, lost
    if (!event->perf ||
        perf_sys_read(event->perf->fds[0], words, sizeof words) < (ssize_t)(3 * sizeof *words))
        return;
    Reading now = {.count = words[0], .enabled_ns = words[1], .running_ns = words[2]};
    Reading interval = reading_since(event->times, now);
    if (interval.running_ns > 0) {
        event->scale = reading_is_partial(interval)
                           ? (double)interval.enabled_ns / (double)interval.running_ns
                           : 1;
        event->times = now;
    }
    source->lost += words[3] - event->lost;
    event->lost = words[3];
}

static void read_events(Stream *stream, bool all) {
    FOR_EACH_SET (set, stream) {
        Source *source = NULL;
        LIST_FOREACH (source, &set->sources, link)
            for (int cpu = 0;
                 (all || source->on_core_pmu) && cpu < stream->context->cpus.slot_count; cpu++)
                read_event(source, &source->events[cpu]);
    }
}

void stream_count_losses(Stream *stream) {
    read_events(stream, true);
}

// Every source hears of it, since any may have lost a record.
static void note_gap(RingSet *set) {
    set->gaps++;
    const Source *source = NULL;
    LIST_FOREACH (source, &set->sources, link)
        if (source->on_gap && source->was_synced)
            source->on_gap(source->data);
}

// The kernel reports a loss only with the ring's next record, and other CPUs' records come before
// that. So the gap is taken to start with a full ring's last record, and to last for that drain.
// It is noted after each record, since the next may be a sample in a ring of another kind.
static void follow_gaps(CpuRing *ring, const struct perf_event_header *record) {
    RingSet *set = ring->set;
    if (ring->bytes_to_gap > 0) {
        ring->bytes_to_gap -= MIN(ring->bytes_to_gap, record->size);
        set->is_in_gap |= ring->bytes_to_gap == 0;
    }
    if (set->is_in_gap || record->type == PERF_RECORD_LOST)
        note_gap(set);
}

static Cursor begin_draining(CpuRing *ring) {
    uint64_t used = ring_head(&ring->ring) - ring_tail(&ring->ring);
    ring->bytes_to_gap = used > ring->ring.size - ring->ring.size / 16 ? used : 0;
    return (Cursor){.ring = &ring->ring, .data = ring};
}

static void hand_to_source(const CpuRing *ring, const struct perf_event_header *record) {
    uint64_t id = record_event_id(record);
    Source *source = LIST_FIRST(&ring->set->sources);
    while (source && (source->events[ring->cpu].id != id || !source->events[ring->cpu].perf))
        source = LIST_NEXT(source, link);
    // One that was removed may have left some behind.
    if (!source)
        return;

    const SourceEvent *event = &source->events[ring->cpu];
    if (record->type == PERF_RECORD_THROTTLE)
        source->throttles++;
    // This is the whole ring's loss, so it serves only where events don't count their own.
    if (record->type == PERF_RECORD_LOST && !event->counts_losses &&
        record_word_count(record) >= 2) {
        source->lost += record_words(record)[1];
        Source *any = NULL;
        LIST_FOREACH (any, &ring->set->sources, link)
            any->may_have_lost = true;
    }
    source->take(source->data, record, ring->cpu, event->scale);
}

static void take_record(const struct perf_event_header *record, void *ring) {
    hand_to_source(ring, record);
    follow_gaps(ring, record);
}

void stream_drain(Stream *stream) {
    // Each read interrupts a CPU, so here only the events that need a scale are read.
    read_events(stream, false);
    stream->drain_ns = monotonic_ns();
    stream->drain_seconds = unix_time_seconds();
    size_t count = 0;
    FOR_EACH_SET (set, stream)
        for (int cpu = 0; set->size > 0 && cpu < stream->context->cpus.slot_count; cpu++)
            if (set->rings[cpu].owner)
                stream->cursors[count++] = begin_draining(&set->rings[cpu]);
    stream->malformed += merge_drain(stream->cursors, count, take_record);
    FOR_EACH_SET (set, stream) {
        if (set->is_in_gap)
            note_gap(set);
        set->is_in_gap = false;
    }
}

static void close_event(Stream *stream, Source *source, int cpu) {
    read_event(source, &source->events[cpu]);
    pmu_close(stream->context->pmu, &source->events[cpu].perf);
}

static void close_ring(CpuRing *ring) {
    Stream *stream = ring->set->stream;
    Source *source = NULL;
    LIST_FOREACH (source, &ring->set->sources, link)
        close_event(stream, source, ring->cpu);
    ring_unmap(&ring->ring);
    pmu_close(stream->context->pmu, &ring->owner);
}

static void close_rings(RingSet *set) {
    for (int cpu = 0; set->size > 0 && cpu < set->stream->context->cpus.slot_count; cpu++)
        close_ring(&set->rings[cpu]);
}

// The ring has an owner of its own, so that it doesn't depend on any one source.
static int open_ring(CpuRing *ring) {
    Stream *stream = ring->set->stream;
    if (stream->epoll_fd < 0 && (stream->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return last_error();
    PerfSpec owner = {.attr = {.type = PERF_TYPE_SOFTWARE,
                               .config = PERF_COUNT_SW_DUMMY,
                               .watermark = 1,
                               .wakeup_watermark = (uint32_t)(ring->set->size / 4)}};
    stream_complete_spec(&owner);
    TRY(pmu_open_sampler(stream->context->pmu, &owner, false, ring->cpu, &ring->owner));
    note_gap(ring->set); // its CPU has run without it
    int result = ring_map(&ring->ring, ring->owner->fds[0], ring->set->size);
    if (result < 0)
        return result == -EPERM ? -ENOBUFS : result;
    struct epoll_event readable = {.events = EPOLLIN};
    return epoll_ctl(stream->epoll_fd, EPOLL_CTL_ADD, ring->owner->fds[0], &readable) < 0
               ? last_error()
               : 0;
}

static int open_missing_rings(RingSet *set) {
    const CpuWatch *cpus = &set->stream->context->cpus;
    for (CpuRing *ring = set->rings; ring < set->rings + cpus->slot_count; ring++) {
        uint64_t generation = cpus->slots[ring->cpu].generation;
        if (ring->owner && ring->generation != generation) {
            stream_drain(set->stream);
            close_ring(ring);
        }
        ring->generation = generation;
        int result = generation && !ring->owner ? open_ring(ring) : 0;
        if (result < 0)
            close_ring(ring);
        if (result < 0 && result != -ENODEV)
            return result;
    }
    return 0;
}

static int sync_rings(RingSet *set, Error *error) {
    set->size = set->size ?: wanted_size(set->stream, set);
    size_t size_before = set->size;
    int result = 0;
    // All CPUs draw on one budget, so all start again with less.
    while ((result = open_missing_rings(set)) == -ENOBUFS &&
           set->size > 2 * (size_t)sysconf(_SC_PAGESIZE)) {
        stream_drain(set->stream);
        close_rings(set);
        set->size /= 2;
    }
    if (result == -ENOBUFS)
        return FAIL(error, result,
                    "no memory may be locked for the rings; raise RLIMIT_MEMLOCK (ulimit -l, "
                    "LimitMEMLOCK=) or kernel.perf_event_mlock_kb");
    if (result < 0)
        return FAIL(error, result, "can't open a ring on each CPU: %s", strerror(-result));
    if (set->size < size_before)
        log_warn("sampling with rings of %zu KiB instead of %zu, which lose samples sooner; raise "
                 "RLIMIT_MEMLOCK (ulimit -l, LimitMEMLOCK=)",
                 set->size / 1024, size_before / 1024);
    return 0;
}

static void renew_period(const Stream *stream, Source *source) {
    const CpuWatch *cpus = &stream->context->cpus;
    jitter_advance(&source->jitter, cpuset_count(&cpus->online));
    // Where this fails, the CPU has just gone offline.
    for (int cpu = 0; cpu < cpus->slot_count; cpu++)
        if (source->events[cpu].perf)
            perf_sys_ioctl(source->events[cpu].perf->fds[0], PERF_EVENT_IOC_PERIOD,
                           (uintptr_t)&source->jitter.period_ns);
}

static void jitter_clocks(void *data) {
    Stream *stream = data;
    Watch *watch = &stream->jitter_watch;
    FOR_EACH_SET (set, stream) {
        Source *source = NULL;
        LIST_FOREACH (source, &set->sources, link) {
            if (!source->jitter.asked_ns)
                continue;
            if (source->jitter.due_ns <= monotonic_ns())
                renew_period(stream, source);
            if (!watch->due_ns || source->jitter.due_ns < watch->due_ns)
                watch->due_ns = source->jitter.due_ns;
        }
    }
}

static int start_event(const CpuRing *ring, SourceEvent *event) {
    int fd = event->perf->fds[0];
    TRY(perf_sys_ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, (unsigned long)ring->owner->fds[0]));
    TRY(perf_sys_ioctl(fd, PERF_EVENT_IOC_ID, (uintptr_t)&event->id));
    return perf_sys_ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
}

static int open_event(const CpuRing *ring, Source *source, PerfSpec spec) {
    PmuOwner *pmu = ring->set->stream->context->pmu;
    SourceEvent *event = &source->events[ring->cpu];
    *event = (SourceEvent){.scale = 1};
    stream_complete_spec(&spec);
    spec.attr.read_format |= PERF_FORMAT_LOST;
    TRY(pmu_open_sampler(pmu, &spec, source->on_core_pmu, ring->cpu, &event->perf));
    event->counts_losses = event->perf->counts_losses;
    if (!source->jitter.asked_ns && jitter_init(&source->jitter, &spec.attr))
        ring->set->stream->jitter_watch.due_ns = source->jitter.due_ns;
    return start_event(ring, event);
}

int stream_adopt(Stream *stream, Source *source, int cpu, PerfGroup *perf) {
    const CpuRing *ring = &stream->sets[source->ring].rings[cpu];
    SourceEvent *event = &source->events[cpu];
    if (event->perf || !ring->owner)
        return 0;
    uint64_t words[4] = {0}; // count, enabled, running, lost
    bool counts_losses = perf_sys_read(perf->fds[0], words, sizeof words) == sizeof words;
    *event =
        (SourceEvent){.perf = perf, .counts_losses = counts_losses, .lost = words[3], .scale = 1};
    perf->users++;
    int result = start_event(ring, event);
    if (result < 0)
        pmu_close(stream->context->pmu, &event->perf);
    return result;
}

void stream_disown(Stream *stream, Source *source, int cpu) {
    close_event(stream, source, cpu);
}

static int open_missing_events(const RingSet *set, Source *source) {
    Context *context = set->stream->context;
    int failure = 0;
    FOR_EACH_CPU (cpu, &context->cpus.online) {
        PerfSpec spec;
        if (source->events[cpu].perf || !set->rings[cpu].owner || !source->spec_for ||
            !source->spec_for(source->data, cpu, &spec))
            continue;
        int result = open_event(&set->rings[cpu], source, spec);
        if (result < 0)
            pmu_close(context->pmu, &source->events[cpu].perf);
        if (result < 0 && result != -ENODEV) // the CPU has just gone offline
            failure = result;
    }
    return failure;
}

int stream_sync(Stream *stream, Error *error) {
    int failure = 0;
    FOR_EACH_SET (set, stream) {
        if (LIST_EMPTY(&set->sources)) {
            close_rings(set);
            set->size = 0;
            continue;
        }
        int result = sync_rings(set, error);
        failure = result ?: failure;
        Source *source = NULL;
        LIST_FOREACH (source, &set->sources, link) {
            source->error = open_missing_events(set, source) ?: result;
            source->was_synced = true;
        }
    }
    return failure;
}

Source *stream_add(Stream *stream, const Source *source) {
    Source *added =
        calloc(1, sizeof *added + (size_t)stream->context->cpus.slot_count * sizeof(SourceEvent));
    if (!added)
        return NULL;
    *added = *source;
    LIST_INSERT_HEAD(&stream->sets[source->ring].sources, added, link);
    return added;
}

void stream_remove(Stream *stream, Source **source) {
    if (!*source)
        return;
    for (int cpu = 0; cpu < stream->context->cpus.slot_count; cpu++)
        pmu_close(stream->context->pmu, &(*source)->events[cpu].perf);
    LIST_REMOVE(*source, link);
    free(*source);
    *source = NULL;
}

int stream_open(Stream *stream, Context *context, Error *error) {
    *stream = (Stream){.context = context, .epoll_fd = -1};
    stream->jitter_watch = (Watch){.fd = -1, .fire = jitter_clocks, .data = stream};
    loop_add(context->loop, &stream->jitter_watch);
    size_t cpu_slots = (size_t)context->cpus.slot_count;
    stream->cursors = arena_alloc(&stream->arena, RING_KINDS * cpu_slots * sizeof(Cursor));
    FOR_EACH_SET (set, stream) {
        set->stream = stream;
        set->rings = arena_alloc(&stream->arena, cpu_slots * sizeof(CpuRing));
        for (size_t cpu = 0; set->rings && cpu < cpu_slots; cpu++)
            set->rings[cpu] = (CpuRing){.cpu = (int)cpu, .set = set};
    }
    return stream->arena.failed ? FAIL_NO_MEMORY(error) : 0;
}

void stream_close(Stream *stream) {
    loop_remove(stream->context->loop, &stream->jitter_watch);
    FOR_EACH_SET (set, stream)
        close_rings(set);
    close_fd(&stream->epoll_fd);
    arena_free(&stream->arena);
}
