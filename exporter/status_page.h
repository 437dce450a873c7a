// The page at /: what counts, what doesn't and why, and the busiest cgroups.
#pragma once

#include "collectors/registry.h"
#include "exporter/ranking.h"

void status_page_write(Registry *registry, Ranking *ranking, const char *telemetry_path,
                       Buffer *out);
