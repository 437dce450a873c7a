// A group that is read from user space where that is valid, and with read() everywhere else.
#pragma once

#include "collectors/linux/perf/group.h"
#include "collectors/linux/perf/page.h"

typedef enum {
    PAGES_UNAVAILABLE, // so far
    PAGES_TRUSTED,     // they agreed with read()
    PAGES_WRONG,       // they didn't; some CPUs allow the instruction and return 0
    PAGES_WITHDRAWN,   // the instruction has faulted
} PagesTrust;

typedef struct {
    const int *fds;
    size_t count;
    PerfPage *pages[GROUP_MAX_EVENTS];
    PagesTrust trust;
    bool used_pages; // for the last read
} MappedGroup;

// Never fails: what can't be mapped is read with read(). The descriptors stay the caller's.
void mapped_group_open(MappedGroup *group, const int *fds, size_t count);
void mapped_group_close(MappedGroup *group);

// Whether the kernel offers user-space reads for it at all.
bool mapped_group_is_offered(const MappedGroup *group);

// Only from the thread that the group counts, or from one on its CPU.
int mapped_group_read(MappedGroup *group, Reading *readings);

// Asks for user-space reads of one's own thread, where the architecture needs asking.
void mapped_group_request_access(struct perf_event_attr *attr);
