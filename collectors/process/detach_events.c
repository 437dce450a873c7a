#include "collectors/process/detach_events.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "collectors/linux/perf/syscall.h"

void detach_events_add(DetachEvents *events, PmuOwner *pmu, pid_t pid) {
    static const PerfSpec dummy = {.attr = {.type = PERF_TYPE_SOFTWARE,
                                            .config = PERF_COUNT_SW_DUMMY,
                                            .exclude_kernel = 1,
                                            .exclude_hv = 1}};
    struct DetachEvent event = {.pid = pid};
    if (events->count == MAX_DETACH_EVENTS ||
        pmu_open_group(pmu, (GroupRequest){1, &dummy, "", false},
                       (PerfTarget){TARGET_THREAD, -1, pid}, 0, &event.perf) < 0)
        return;
    // Without a mapping, it would say from the start that it has hung up.
    event.page = perf_sys_map(event.perf->fds[0], (size_t)getpagesize(), PROT_READ);
    if (event.page)
        events->items[events->count++] = event;
    else
        pmu_close(pmu, &event.perf);
}

void detach_events_watch(const DetachEvents *events, int epoll_fd) {
    for (size_t i = 0; i < events->count; i++)
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, events->items[i].perf->fds[0],
                  &(struct epoll_event){.events = EPOLLIN | EPOLLONESHOT});
}

bool detach_event_has_fired(const struct DetachEvent *event) {
    struct pollfd polled = {.fd = event->perf->fds[0], .events = POLLIN};
    return poll(&polled, 1, 0) > 0 && polled.revents & POLLHUP;
}

void detach_events_close(DetachEvents *events, PmuOwner *pmu) {
    for (size_t i = 0; i < events->count; i++) {
        munmap(events->items[i].page, (size_t)getpagesize());
        pmu_close(pmu, &events->items[i].perf);
    }
    events->count = 0;
}
