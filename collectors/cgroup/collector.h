// What other collectors need to know of the cgroup collector.
#pragma once

#include "collectors/core/collector.h"

// Whether one of its events is exported as perf_cgroup_NAME. For a config that has been checked.
bool cgroup_events_take_name(const Setup *setup, const char *name);
