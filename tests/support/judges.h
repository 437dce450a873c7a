// Other people's programs, asked whether the exporter is right.
#pragma once

#include "support/exporter.h"

// promtool on the text format, and the Python client's strict parser on OpenMetrics.
void assert_parsers_accept(const Exporter *exporter);

// The count in the line for `event` of `perf stat -x,`.
double perf_stat_count(const char *csv, const char *event);
