// For tests of the cgroup collector, which run once for each engine ($TEST_ENGINE).
#pragma once

#include "support/exporter.h"

static inline const char *test_engine(void) {
    return getenv("TEST_ENGINE") ?: "events";
}

// `settings` are further keys of collectors.cgroup, in YAML's flow style.
static inline const char *cgroup_config(const char *settings) {
    return TEXT("presets: [software]\ncollectors: {cgroup: {engine: %s, %s}}\n", test_engine(),
                settings);
}

static inline double faults_of(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_page_faults_total{cgroup='%s'}", cgroup);
}

static inline double seconds_of(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_cpu_clock_seconds_total{cgroup='%s'}", cgroup);
}

static inline size_t cgroup_count(const Exposition *exposition) {
    return series_count(exposition, "perf_cgroup_page_faults_total");
}
