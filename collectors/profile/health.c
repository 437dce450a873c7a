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
        uint64_t value; // of a counter, what is new
        Label label;
    } lines[HEALTH_SERIES] = {
        {RESTARTS, .value = unwinding->restarts},
        {FILE_ERRORS, problems[FILE_UNREACHABLE], {"reason", "unreachable"}},
        {FILE_ERRORS, problems[FILE_DAMAGED], {"reason", "damaged"}},
        {FILE_ERRORS, problems[FILE_TOO_LARGE], {"reason", "too_large"}},
        {MEMORY, unwinding->memory_bytes, {"part", "unwinder"}},
        {MEMORY, profiler->history.bytes, {"part", "history"}},
        {RETAINED, .value = MIN(whole_ns, profiler->settings->retention_ns) / NS_PER_SECOND},
    };
    for (size_t i = 0; i < HEALTH_SERIES; i++) {
        Family *family = health->families[lines[i].family]->family;
        if (!health->series[i])
            health->series[i] = store_hold(&unwinding->context->store, family, NULL,
                                           LABELS(lines[i].label), unix_time_seconds());
        if (!health->series[i])
            return; // nothing is added before all are held, so nothing counts twice
    }
    for (size_t i = 0; i < HEALTH_SERIES; i++) {
        if (health->series[i]->key.family->spec.type == METRIC_GAUGE)
            series_set(health->series[i], (double)lines[i].value);
        else
            series_add(health->series[i], (double)lines[i].value, 1);
    }
    unwinding->restarts = 0;
    memset(problems, 0, sizeof unwinding->file_problems);
}

void health_close(ProfilerHealth *health, Store *store) {
    for (size_t i = 0; i < HEALTH_SERIES; i++)
        store_release(store, &health->series[i]);
}
