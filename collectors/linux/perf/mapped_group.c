#include "collectors/linux/perf/mapped_group.h"

#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"
#include "collectors/linux/perf/fault_guard.h"
#include "collectors/linux/perf/syscall.h"

// The page's clock and the kernel's round differently.
#define CLOCK_SLACK_NS (NS_PER_MS / 10)

void mapped_group_open(MappedGroup *group, const int *fds, size_t count) {
    *group = (MappedGroup){.fds = fds, .count = count};
    for (size_t i = 0; i < count; i++)
        group->pages[i] = perf_sys_map(fds[i], (size_t)sysconf(_SC_PAGESIZE), PROT_READ);
    // If the event was read() before it was mapped, the page's offset is off by the counter's
    // range until the kernel next loads the counter.
    if (mapped_group_is_offered(group)) {
        perf_sys_ioctl(fds[0], PERF_EVENT_IOC_DISABLE, 0);
        perf_sys_ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0);
    }
}

void mapped_group_close(MappedGroup *group) {
    for (size_t i = 0; i < group->count; i++)
        if (group->pages[i])
            munmap((void *)group->pages[i], (size_t)sysconf(_SC_PAGESIZE));
    group->count = 0;
}

bool mapped_group_is_offered(const MappedGroup *group) {
    for (size_t i = 0; i < group->count; i++)
        if (!group->pages[i] || !group->pages[i]->cap_user_rdpmc || !group->pages[i]->cap_user_time)
            return false;
    return group->count > 0;
}

static bool read_pages(MappedGroup *group, Reading *readings) {
    for (size_t i = 0; i < group->count; i++) {
        int result = group->pages[i] ? fault_guard_read(group->pages[i], &readings[i]) : 0;
        if (result < 0)
            group->verdict = PAGES_WITHDRAWN;
        if (result <= 0)
            return false;
    }
    return true;
}

static bool is_in_order(Reading earlier, Reading later) {
    return earlier.count <= later.count &&
           earlier.enabled_ns <= later.enabled_ns + CLOCK_SLACK_NS &&
           earlier.running_ns <= later.running_ns + CLOCK_SLACK_NS;
}

// The pages must fall between a read() before and one after.
static int read_and_verify(MappedGroup *group, Reading *readings) {
    Reading before[GROUP_MAX_EVENTS];
    Reading mapped[GROUP_MAX_EVENTS];
    TRY(perf_group_read(group->fds, group->count, readings));
    if (!read_pages(group, mapped))
        return 0;
    memcpy(before, readings, group->count * sizeof *readings);
    TRY(perf_group_read(group->fds, group->count, readings));
    bool agrees = true;
    bool has_counted = false;
    for (size_t i = 0; i < group->count; i++) {
        agrees &= is_in_order(before[i], mapped[i]) && is_in_order(mapped[i], readings[i]);
        has_counted |= before[i].count > 0;
    }
    // That 0 equals 0 proves nothing.
    if (!agrees || has_counted)
        group->verdict = agrees ? PAGES_TRUSTED : PAGES_WRONG;
    return 0;
}

int mapped_group_read(MappedGroup *group, Reading *readings) {
    group->used_pages = group->verdict == PAGES_TRUSTED && read_pages(group, readings);
    if (group->used_pages)
        return 0;
    if (group->verdict == PAGES_UNAVAILABLE && mapped_group_is_offered(group))
        return read_and_verify(group, readings);
    return perf_group_read(group->fds, group->count, readings);
}

void mapped_group_request_access(UNUSED struct perf_event_attr *attr) {
#ifdef __aarch64__
    attr->config1 |= 1 << 1; // the PMU's `rdpmc` term
#endif
}
