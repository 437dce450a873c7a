// Explains why the kernel refused an event, and what to do about it.
#pragma once

#include "base/error.h"
#include "collectors/status.h"
#include "host/paths.h"
#include "perf/group.h"

// `code` is perf_event_open's negative errno.
EventState refusal_explain(const HostPaths *paths, const PerfSpec *spec, int code, Error *reason);

// Whether trying again later may help.
static inline bool refusal_is_transient(int code) {
    return code == -EMFILE || code == -ENFILE || code == -ENOMEM;
}
