// A real Prometheus on loopback, as an outside judge.
#pragma once

#include "support/exporter.h"

typedef struct {
    Process *process;
    const char *url;
} Prometheus;

// `job_settings` are further keys of the scrape job, each as ", key: value".
Prometheus prometheus_start(const Exporter *exporter, const char *job_settings, Arguments flags);

// The reply to an instant query, and the first value in it; NAN if there is none.
Reply prometheus_query(Prometheus prometheus, const char *query);
double prometheus_value(Prometheus prometheus, const char *query);
