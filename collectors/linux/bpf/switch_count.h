// A CPU's context switches, from the scheduler's own count.
//
// While the event context-switches is open anywhere, every switch on the host calls into perf,
// which takes a third of all that we add to it. The run queue has the same count for nothing. So
// once the BPF engine has loaded, a whole CPU's event is opened as a dummy, and its count is taken
// from here.
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

static inline bool counts_all_switches(const struct perf_event_attr *attr) {
    return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES &&
           !attr->exclude_kernel;
}

#if HAVE_BPF
// Keeps the program count_switches for good, if it works on this kernel. On any thread.
void switch_count_offer(int program_fd);

// The low bits of the count. False without such a program, and for a CPU that is offline.
bool switch_count_read(int cpu, uint32_t *count);
#else
#define switch_count_read(cpu, count) ((void)(cpu), (void)(count), false)
#endif
