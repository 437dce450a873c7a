// Finds the fault in a tracepoint's filter. The kernel alone decides whether there is one, but all
// it says is EINVAL.
#pragma once

#include "collectors/linux/events/event.h"

// Leaves the reason as it is if it finds none.
void filter_explain(const Event *tracepoint, Error *reason);
