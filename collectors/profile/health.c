#include "collectors/profile/health.h"

#include "base/clock.h"

enum { RESTARTS, FILE_ERRORS, MEMORY, RETAINED };

void health_declare(ProfilerHealth *health, Instance *owner) {
    static const FamilySpec specs[HEALTH_FAMILIES] = {
        {"perf_profile_unwinder_restarts", METRIC_COUNTER,
         .help = "Times that the unwinder crashed, hung or could not be started."},
        {"perf_profile_file_errors", METRIC_COUNTER,
         .help = "Programs and libraries that could not be read, or only in part."},
        {"perf_profile_memory_bytes", METRIC_GAUGE, "bytes",
         .help = "Memory that the unwinder and the retained samples take."},
        {"perf_profile_retained_seconds", METRIC_GAUGE, "seconds",
         .help = "How far back profiles reach."},
    };
    for (size_t i = 0; i < HEALTH_FAMILIES; i++)
        health->families[i] = instance_declare(owner, specs[i]);
}

void health_publish(ProfilerHealth *health, Profiler *profiler) {
    Unwinding *unwinding = &profiler->unwinding;
    uint64_t *problems = unwinding->file_problems;
    uint64_t now_ns = kernel_monotonic_ns();
    uint64_t whole_ns = now_ns - MIN(now_ns, profiler->history.whole_since_ns);
    const struct {
        int family;
        Label label;
        uint64_t *value;
    } lines[HEALTH_SERIES] = {
        {RESTARTS, {0}, &unwinding->restarts},
        {FILE_ERRORS, {"reason", "unreachable"}, &problems[FILE_UNREACHABLE]},
        {FILE_ERRORS, {"reason", "damaged"}, &problems[FILE_DAMAGED]},
        {FILE_ERRORS, {"reason", "too_large"}, &problems[FILE_TOO_LARGE]},
        {MEMORY, {"part", "unwinder"}, &unwinding->memory_bytes},
        {MEMORY, {"part", "history"}, &(uint64_t){profiler->history.bytes}},
        {RETAINED,
         {0},
         &(uint64_t){MIN(whole_ns, profiler->settings->retention_ns) / NS_PER_SECOND}},
    };
    for (size_t i = 0; i < HEALTH_SERIES; i++) {
        Family *family = health->families[lines[i].family]->family;
        Series **series = &health->series[i];
        if (!*series && !(*series = store_hold(&unwinding->context->store, family, NULL,
                                               LABELS(lines[i].label), unix_time_seconds())))
            continue;
        bool is_gauge = family->spec.type == METRIC_GAUGE;
        series_add(*series, (double)*lines[i].value - (is_gauge ? (*series)->count : 0), 1);
        if (!is_gauge)
            *lines[i].value = 0;
    }
}

void health_close(ProfilerHealth *health, Store *store) {
    for (size_t i = 0; i < HEALTH_SERIES; i++)
        store_release(store, &health->series[i]);
}
