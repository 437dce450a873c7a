#include "collectors/core/counting/interrupts.h"

#include "base/log.h"
#include "collectors/linux/events/tracepoint.h"

// Below MIN_HITS nothing is said, and above ENOUGH_HITS the watch ends.
enum { MIN_HITS = 10, ENOUGH_HITS = 10000 };

#define FOR_EACH_PLACE(place, watch)                                                               \
    for (struct WatchedEvent *place = (watch)->watched;                                            \
         place < (watch)->watched + MAX_WATCHED_EVENTS; place++)

void interrupts_leave_out(Arena *arena, PerfSpec *spec) {
    const char *in_a_task = arena_printf(arena, "!(common_flags & %#x)", TRACEPOINT_IN_INTERRUPT);
    spec->filter =
        spec->filter ? arena_printf(arena, "%s && (%s)", in_a_task, spec->filter) : in_a_task;
}

bool interrupts_warn(const char *who, const Event *event, uint64_t hits, uint64_t in_interrupts) {
    if (hits < MIN_HITS || in_interrupts <= hits / 2)
        return false;
    log_warn("%s: %.0f%% of the hits of %s came in interrupts, and are charged to no cgroup or "
             "process; set 'interrupts: true' to charge the task that was interrupted, though it "
             "is seldom the cause",
             who, 100.0 * (double)in_interrupts / (double)hits, event->text);
    return true;
}

// A CPU on which it doesn't open is left out of both counts.
static void open_place(Instance *owner, struct WatchedEvent *place, const Event *event) {
    Context *context = owner->context;
    CLEANUP(arena_free) Arena arena = {0};
    CLEANUP(buffer_free) Buffer key = {0};
    PerfSpec specs[] = {event->encodings.items[0].spec, event->encodings.items[0].spec};
    interrupts_leave_out(&arena, &specs[1]);
    pmu_add_key(&key, &specs[0]);
    buffer_add_text(&key, "interrupts");
    if (arena.failed || key.failed ||
        !(place->groups = calloc((size_t)context->cpus.slot_count, sizeof(PerfGroup *))))
        return;
    place->event = event;
    GroupRequest request = {.count = ARRAY_SIZE(specs), .specs = specs, .key = buffer_string(&key)};
    FOR_EACH_CPU (cpu, &context->cpus.online)
        pmu_open_group(context->pmu, request, WHOLE_CPU(cpu), context->cpus.slots[cpu].generation,
                       &place->groups[cpu]);
}

static void close_place(const Context *context, struct WatchedEvent *place) {
    for (int cpu = 0; cpu < context->cpus.slot_count; cpu++)
        pmu_close(context->pmu, &place->groups[cpu]);
    free(place->groups);
    *place = (struct WatchedEvent){0};
}

static void fill_places(InterruptWatch *watch) {
    const Counters *counters = watch->counters;
    FOR_EACH_PLACE (place, watch) {
        while (!place->event && watch->next_column < counters->columns.count) {
            const Event *event = counters->columns.items[watch->next_column++].event;
            if (event->skips_interrupts && !event->probe)
                open_place(counters->owner, place, event);
        }
    }
}

void interrupts_watch(InterruptWatch *watch, const Counters *counters) {
    watch->counters = counters;
    fill_places(watch);
}

// Returns whether there is no more to learn.
static bool judge_place(const Instance *owner, const struct WatchedEvent *place) {
    uint64_t hits = 0;
    uint64_t in_tasks = 0;
    for (int cpu = 0; cpu < owner->context->cpus.slot_count; cpu++) {
        Reading readings[2];
        if (!place->groups[cpu] || perf_group_read(place->groups[cpu]->fds, 2, readings) < 0)
            continue;
        hits += readings[0].count;
        in_tasks += readings[1].count;
    }
    char who[64];
    snprintf(who, sizeof who, "%s collector", owner->type->section.name);
    return interrupts_warn(who, place->event, hits, hits - MIN(in_tasks, hits)) ||
           hits > ENOUGH_HITS;
}

void interrupts_judge(InterruptWatch *watch) {
    if (!watch->counters)
        return;
    FOR_EACH_PLACE (place, watch)
        if (place->event && judge_place(watch->counters->owner, place))
            close_place(watch->counters->owner->context, place);
    fill_places(watch);
}

void interrupts_close(InterruptWatch *watch) {
    FOR_EACH_PLACE (place, watch)
        if (place->event)
            close_place(watch->counters->owner->context, place);
}
