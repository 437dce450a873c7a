#include "collectors/core/stacks.h"

#include <sys/eventfd.h>

#include "base/text.h"

// The kernel sets aside a whole stack_size for each sample, so the least holds just a few.
enum { MIN_RING_BYTES = 256 << 10, MAX_RING_BYTES = 16 << 20 };

static bool spec_for(UNUSED void *data, UNUSED int cpu, PerfSpec *spec) {
    *spec = (PerfSpec){.attr = {.type = PERF_TYPE_SOFTWARE,
                                .config = PERF_COUNT_SW_DUMMY,
                                .mmap = 1,
                                .mmap2 = 1,
                                .comm = 1,
                                .task = 1}};
    return true;
}

static void take_record(void *unwinding, const struct perf_event_header *record, UNUSED int cpu,
                        UNUSED double scale) {
    unwinding_add_record(unwinding, record);
}

static void on_gap(void *unwinding) {
    ((Unwinding *)unwinding)->needs_rescan = true;
}

static bool lacks_mappings(const Stacks *stacks) {
    return !stacks->mappings || stacks->mappings->error;
}

static void follow_mappings(Stacks *stacks) {
    if (!lacks_mappings(stacks))
        return;
    Source source = {.ring = RING_SIDEBAND,
                     .spec_for = spec_for,
                     .take = take_record,
                     .on_gap = on_gap,
                     .data = &stacks->unwinding};
    if (!stacks->mappings)
        stacks->mappings = stream_add(&stacks->context->records->stream, &source);
    on_gap(&stacks->unwinding);
}

void stacks_unwind(Stacks *stacks, const RawSample *sample, SampleMessage head, Awaited *awaited) {
    head.lacks_mappings = lacks_mappings(stacks);
    unwinding_add_sample(&stacks->unwinding, sample, head, awaited);
}

void stacks_keep(Stacks *stacks, const SampleFacts *facts, const Unwound *stack) {
    if (!stacks->observer.keep)
        return;
    stack_problems_add(&stacks->problems, facts->workload ? facts->workload->path : NULL,
                       stack->problems, facts->time_ns);
    stacks->observer.keep(stacks->observer.data, facts, stack);
}

void stacks_open_span(const Stacks *stacks, StackSpan *span, const SampleFacts *facts,
                      const Unwound *stack) {
    if (stacks->observer.open_span)
        stacks->observer.open_span(stacks->observer.data, span, facts, stack);
}

void stacks_close_span(const Stacks *stacks, StackSpan *span) {
    if (span->stack)
        stacks->observer.close_span(stacks->observer.data, span);
}

void stacks_start_batch(Stacks *stacks, StackBatch *batch) {
    batch->is_under_way = true;
    LIST_INSERT_HEAD(&stacks->batches, batch, link);
}

void stacks_finish_batch(Stacks *stacks, StackBatch *batch) {
    if (!batch->is_under_way)
        return;
    LIST_REMOVE(batch, link);
    if (batch->is_awaited) {
        eventfd_read(batch->hurry_fd, &(eventfd_t){0});
        stacks->batch_ticket = unwinding_flush(&stacks->unwinding);
    }
    batch->is_under_way = batch->is_awaited = false;
}

uint64_t stacks_flush(Stacks *stacks) {
    if (!stacks->observer.keep)
        return 0;
    follow_mappings(stacks);
    runtime_feed_refresh(&stacks->unwinding.runtimes);
    return unwinding_flush(&stacks->unwinding);
}

void stacks_hurry_batches(Stacks *stacks) {
    StackBatch *batch = NULL;
    LIST_FOREACH (batch, &stacks->batches, link) {
        batch->is_awaited = true;
        eventfd_write(batch->hurry_fd, 1);
    }
}

bool stacks_have_served(const Stacks *stacks, uint64_t ticket) {
    const StackBatch *batch = NULL;
    LIST_FOREACH (batch, &stacks->batches, link)
        if (batch->is_awaited)
            return false;
    ticket = MAX(ticket, stacks->batch_ticket);
    return !stacks->observer.keep ||
           (stacks_are_ready(stacks) && unwinding_has_served(&stacks->unwinding, ticket));
}

void stacks_start(Stacks *stacks, const Config *config, StackObserver observer) {
    stacks->observer = observer;
    uint64_t memory = config->stacks.max_memory;
    UnwinderSettings wanted = {.memory_bytes = UNWINDER_SHARE(memory),
                               .queue_bytes = QUEUE_SHARE(memory) & ~UINT64_C(0xffff),
                               .stack_size = config->stacks.stack_size,
                               .excluded_cpus = config->excluded_cpus};
    FOR_EACH (name, config->stacks.runtimes)
        wanted.runtimes |= RUNTIME_BIT(text_index(name->text, runtime_names));
    char *end = wanted.debug_dirs;
    FOR_EACH (dir, config->stacks.debug_dirs)
        end = stpcpy(end, dir->text) + 1;
    unwinding_configure(&stacks->unwinding, &wanted);

    // Rings that are open keep their size.
    size_t cpus = cpuset_count(&stacks->context->cpus.online);
    size_t size = MAX_RING_BYTES;
    while (size > MIN_RING_BYTES && size * cpus > RINGS_SHARE(memory))
        size /= 2;
    stacks->context->records->stream.stack_ring_bytes = size;
    follow_mappings(stacks);
}

void stacks_stop(Stacks *stacks) {
    unwinding_stop(&stacks->unwinding);
    stream_remove(&stacks->context->records->stream, &stacks->mappings);
    stacks->observer = (StackObserver){0};
    stack_problems_clear(&stacks->problems);
}

void stacks_open(Stacks *stacks, Context *context) {
    *stacks = (Stacks){.context = context};
    TAILQ_INIT(&stacks->profiles);
    unwinding_open(&stacks->unwinding, context);
}

void stacks_close(Stacks *stacks) {
    if (stacks->context)
        unwinding_close(&stacks->unwinding);
}
