#include "collectors/core/collector.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/closing.h"
#include "collectors/linux/perf/group.h"

Setup *setup_hold(Setup *setup) {
    setup->users++;
    return setup;
}

void setup_release(Setup **setup) {
    Setup *held = *setup;
    *setup = NULL;
    if (!held || --held->users > 0)
        return;
    catalog_free(&held->catalog);
    if (held->lender)
        setup_release(&held->lender);
    else
        config_free(&held->config);
    free(held);
}

Instance *instance_new(const Collector *type, size_t index, Context *context, Setup *setup) {
    Arena arena = {0};
    Instance *instance = arena_alloc(&arena, sizeof *instance);
    void *state = arena_alloc(&arena, type->state_size);
    if (!instance || !state) {
        arena_free(&arena);
        return NULL;
    }
    *instance = (Instance){.type = type,
                           .index = index,
                           .context = context,
                           .setup = setup_hold(setup),
                           .settings = config_settings(&setup->config, &type->section),
                           .state = state,
                           .arena = arena,
                           .users = 1,
                           .engine = "events",
                           .read = "syscall"};
    return instance;
}

void instance_close(Instance *instance) {
    if (!instance || instance->is_closed)
        return;
    if (instance->type->close)
        instance->type->close(instance);
    for (Series **held = dict_oldest(&instance->held_series); held; held = dict_next(held))
        store_release(&instance->context->store, held);
    dict_clear(&instance->held_series);
    FOR_EACH (declared, instance->families)
        if ((*declared)->family)
            store_undeclare(&instance->context->store, (*declared)->family);
    instance->is_running = false;
    instance->is_closed = true;
}

Instance *instance_hold(Instance *instance) {
    instance->users++;
    return instance;
}

void instance_release(Instance **instance) {
    Instance *held = *instance;
    *instance = NULL;
    if (!held || --held->users > 0)
        return;
    close_later(held->held_fds.items, held->held_fds.count);
    held->context->limits.event_descriptors_used -= held->held_fds.count;
    setup_release(&held->setup);
    arena_free(&held->statuses.arena);
    Arena arena = held->arena;
    arena_free(&arena);
}

const Declared *instance_declare(Instance *instance, FamilySpec spec) {
    Declared *declared = arena_alloc(&instance->arena, sizeof *declared);
    if (!declared)
        return NULL;
    declared->spec = spec;
    ARENA_APPEND(&instance->arena, instance->families, declared);
    return declared;
}

static Series *hold_once(Instance *instance, const Declared *declared, LabelList labels) {
    Store *store = &instance->context->store;
    Series *series = store_hold(store, declared->family, NULL, labels, unix_time_seconds());
    if (!series)
        return NULL;
    uintptr_t key = (uintptr_t)series;
    Series **held = dict_get(&instance->held_series, &key, sizeof key);
    if (!held && (held = dict_put(&instance->held_series, &key, sizeof key, sizeof key)))
        return *held = series;
    store_release(store, &series);
    return held ? *held : NULL;
}

Series *instance_count(Instance *instance, const Declared *declared, LabelList labels,
                       uint64_t *pending) {
    Series *series = hold_once(instance, declared, labels);
    if (series) {
        series_add(series, (double)*pending, 1);
        *pending = 0;
    }
    return series;
}

void instance_gauge(Instance *instance, const Declared *declared, LabelList labels,
                    uint64_t value) {
    Series *series = hold_once(instance, declared, labels);
    if (series)
        series_set(series, (double)value);
}

// Its descriptor, or -1.
static int held_fd(const Instance *instance, uint64_t id) {
    for (size_t i = 0; instance && i < instance->held_fds.count; i++)
        if (instance->held_tracepoints.items[i] == id)
            return instance->held_fds.items[i];
    return -1;
}

void instance_hold_tracepoint(Instance *instance, const Preparation *preparation, uint64_t id) {
    Limits *limits = &instance->context->limits;
    if (held_fd(instance, id) >= 0 || !limits_have_descriptors(limits, 1))
        return;
    PerfSpec spec = {.attr = {.type = PERF_TYPE_TRACEPOINT, .config = id}};
    PerfTarget any_cpu = WHOLE_CPU(cpuset_next(&preparation->online, 0));
    int earlier = held_fd(preparation->old, id);
    CLEANUP(close_fd)
    int fd = earlier >= 0 ? fcntl(earlier, F_DUPFD_CLOEXEC, 0) : perf_open(&spec, any_cpu, -1);
    if (fd < 0)
        return;
    ARENA_APPEND(&instance->arena, instance->held_tracepoints, id);
    int *place = instance->arena.failed ? NULL : ARENA_PUSH(&instance->arena, instance->held_fds);
    if (!place)
        return;
    *place = take_fd(&fd);
    limits->event_descriptors_used++;
}
