// Opens and reads groups: events that are on the PMU together and come back in one read().
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "collectors/linux/perf/scale.h"

enum { GROUP_MAX_EVENTS = 32 };

typedef struct {
    struct perf_event_attr attr;
    const char *filter;   // for a tracepoint, or NULL
    bool is_most_precise; // samples with the highest precise_ip that the kernel takes
} PerfSpec;

// TARGET_EXEC is a thread that is counted only from its next exec on.
typedef enum { TARGET_CPU, TARGET_CGROUP, TARGET_THREAD, TARGET_EXEC } TargetKind;

typedef struct {
    TargetKind kind;
    int cpu; // -1 for a thread on any CPU
    int id;  // the cgroup's descriptor, or the thread's id
} PerfTarget;

#define ONE_THREAD(tid) ((PerfTarget){.kind = TARGET_THREAD, .cpu = -1, .id = (tid)})
#define OWN_THREAD ONE_THREAD(0)
#define WHOLE_CPU(number) ((PerfTarget){.kind = TARGET_CPU, .cpu = (number), .id = -1})

// User mode only, which takes no privilege.
static inline PerfSpec perf_own_hardware_event(uint64_t config) {
    return (PerfSpec){
        .attr = {
            .type = PERF_TYPE_HARDWARE, .config = config, .exclude_kernel = 1, .exclude_hv = 1}};
}

// Opens one event for counting, disabled if it leads. Returns its descriptor.
int perf_open(const PerfSpec *spec, PerfTarget target, int leader_fd);

// Opens the spec just as it is. -EBADMSG if the kernel rejects the filter.
int perf_open_as_is(const PerfSpec *spec, PerfTarget target, int leader_fd);

// Opens all of the group and starts it, or leaves nothing open.
int perf_group_open(const PerfSpec *specs, size_t count, PerfTarget target, int *fds);
int perf_group_read(const int *fds, size_t count, Reading *readings);
void perf_group_close(int *fds, size_t count);

// Whether the event competes for hardware counters, so that its times can differ.
bool perf_can_multiplex(const struct perf_event_attr *attr);

static inline bool perf_is_clock(const struct perf_event_attr *attr) {
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

bool perf_spec_equal(const PerfSpec *a, const PerfSpec *b);
