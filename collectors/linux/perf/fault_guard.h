// Reads a counter's register, and survives if the kernel has withdrawn the right to. It does that
// without notice when someone writes 0 to the PMU's `rdpmc` file, and the instruction then faults.
#pragma once

#include "collectors/linux/perf/page.h"

// Like page_read, with the real registers: 1 if it has read, 0 if not, -EFAULT after a fault.
int fault_guard_read(const PerfPage *page, Reading *reading);
