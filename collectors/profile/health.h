// The metrics that tell how the profiler is doing.
#pragma once

#include "collectors/profile/profiler.h"

enum { HEALTH_FAMILIES = 4, HEALTH_SERIES = 4 + FILE_PROBLEMS };

typedef struct {
    const Declared *families[HEALTH_FAMILIES];
    Series *series[HEALTH_SERIES];
} ProfilerHealth;

void health_declare(ProfilerHealth *health, Instance *owner); // for `prepare`
void health_publish(ProfilerHealth *health, Profiler *profiler);
void health_close(ProfilerHealth *health, Store *store);
