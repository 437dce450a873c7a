// /-/targets: Prometheus's HTTP service discovery, with a profile target for each workload.
// Pyroscope and Parca let a target's labels override a sample's, so this is how a profile gets its
// workload's name there.
#pragma once

#include "collectors/core/collector.h"
#include "exporter/http/answer.h"

void profile_targets_serve(const Context *context, HttpRequest *request);
