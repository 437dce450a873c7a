// Reads a counter from user space, through the page that the kernel maps for each event.
#pragma once

#include <linux/perf_event.h>

#include "collectors/linux/perf/scale.h"

// The instructions behind it: rdpmc and rdtsc on x86-64, mrs on arm64.
typedef struct {
    uint64_t (*read_counter)(uint32_t number);
    uint64_t (*read_clock)(void);
} Registers;

typedef volatile struct perf_event_mmap_page PerfPage;

// False where the kernel doesn't allow it just now, and read() must serve. The registers are
// those of the calling CPU, so the event must be the thread's own or that CPU's.
bool page_read(const PerfPage *page, const Registers *registers, Reading *reading);
