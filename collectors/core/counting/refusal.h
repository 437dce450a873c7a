// Explains why the kernel refused an event, and what to do about it.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/linux/events/event.h"

// `code` is perf_event_open's negative errno.
EventState refusal_explain(const HostPaths *paths, const PerfSpec *spec, int code, Error *reason);

// The same, and it names the fault in the event's filter.
EventState refusal_explain_event(const HostPaths *paths, const Event *event, const PerfSpec *spec,
                                 int code, Error *reason);

// For events that the kernel would take, and then give a wrong number for.
EventState refusal_vet(const HostPaths *paths, const SelfCheck *check, const Event *event,
                       Error *reason);

// Whether trying again later may help.
static inline bool refusal_is_transient(int code) {
    return code == -EMFILE || code == -ENFILE || code == -ENOMEM;
}
