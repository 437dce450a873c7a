#include "collectors/profile/profiler.h"

#include "base/clock.h"
#include "base/text.h"

// Samples outlast `retention` by this much, so that a request for all of it is answered in full.
#define GRACE_NS (5 * NS_PER_SECOND)

// The kernel sets aside a whole stack_size for each sample, so the least holds just a few.
enum { MIN_RING_BYTES = 256 << 10, MAX_RING_BYTES = 16 << 20 };

static void on_gap(void *profiler) {
    ((Profiler *)profiler)->unwinding.needs_rescan = true;
}

static bool spec_for(UNUSED void *data, UNUSED int cpu, PerfSpec *spec) {
    *spec = (PerfSpec){.attr = {.type = PERF_TYPE_SOFTWARE,
                                .config = PERF_COUNT_SW_DUMMY,
                                .mmap = 1,
                                .mmap2 = 1,
                                .comm = 1,
                                .task = 1}};
    return true;
}

static void take_record(void *data, const struct perf_event_header *record, UNUSED int cpu,
                        UNUSED double scale) {
    Profiler *profiler = data;
    unwinding_add_record(&profiler->unwinding, record);
}

void profiler_unwind(Profiler *profiler, const RawSample *sample, SampleMessage head,
                     Awaited *awaited) {
    head.is_kernel_only |= !profiler->mappings || profiler->mappings->error;
    unwinding_add_sample(&profiler->unwinding, sample, head, awaited);
}

Profiler *profiler_open(Stream *stream, void (*on_settled)(void *data)) {
    Profiler *profiler = calloc(1, sizeof *profiler);
    if (!profiler)
        return NULL;
    profiler->stream = stream;
    TAILQ_INIT(&profiler->profiles);
    history_open(&profiler->history);
    unwinding_open(&profiler->unwinding, stream->context);
    profiler->unwinding.on_settled = on_settled;
    return stream->context->profiler = profiler;
}

void profiler_close(Profiler **profiler) {
    Profiler *self = *profiler;
    if (!self)
        return;
    unwinding_close(&self->unwinding);
    history_close(&self->history);
    stream_remove(self->stream, &self->mappings);
    self->stream->context->profiler = *profiler = NULL;
    free(self);
}

void profiler_configure(Profiler *profiler, const Config *config) {
    const ProfileSettings *settings = profiler->settings = profile_settings(config);
    uint64_t memory = settings->max_memory;
    UnwinderSettings wanted = {.memory_bytes = UNWINDER_SHARE(memory),
                               .queue_bytes = QUEUE_SHARE(memory) & ~UINT64_C(0xffff),
                               .excluded_cpus = config->excluded_cpus};
    char *end = wanted.debug_dirs;
    FOR_EACH (dir, settings->debug_dirs)
        end = stpcpy(end, dir->text) + 1;
    unwinding_configure(&profiler->unwinding, &wanted);
    profiler->history.max_bytes = HISTORY_SHARE(memory);

    // Rings that are open keep their size.
    size_t cpus = cpuset_count(&profiler->stream->context->cpus.online);
    size_t size = MAX_RING_BYTES;
    while (size > MIN_RING_BYTES && size * cpus > RINGS_SHARE(memory))
        size /= 2;
    profiler->stream->stack_ring_bytes = size;
}

void profiler_add_sources(Profiler *profiler) {
    if (!profiler->mappings)
        profiler->mappings = stream_add(profiler->stream, &(Source){.ring = RING_SIDEBAND,
                                                                    .spec_for = spec_for,
                                                                    .take = take_record,
                                                                    .on_gap = on_gap,
                                                                    .data = profiler});
}

uint64_t profiler_refresh(Profiler *profiler) {
    // Whatever was mapped while the source was missing is unknown.
    profiler->unwinding.needs_rescan |= !profiler->mappings || profiler->mappings->error;
    uint64_t now_ns = kernel_monotonic_ns();
    history_drop_before(&profiler->history,
                        now_ns - MIN(now_ns, profiler->settings->retention_ns + GRACE_NS));
    return unwinding_flush(&profiler->unwinding);
}

const ProfileInfo *profiler_find(const Profiler *profiler, const char *name) {
    const ProfileInfo *info = NULL;
    TAILQ_FOREACH (info, &profiler->profiles, link)
        if (text_equal(info->name, name))
            return info;
    TAILQ_FOREACH (info, &profiler->profiles, link)
        if (info->is_on_cpu && text_equal(name, "profile"))
            return info;
    return NULL;
}
