#include "collectors/process/opening.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "collectors/linux/perf/syscall.h"

// Does nothing if it can't be opened.
static void detach_events_add(DetachEvents *events, PmuOwner *pmu, pid_t pid) {
    static const PerfSpec dummy = {.attr = {.type = PERF_TYPE_SOFTWARE,
                                            .config = PERF_COUNT_SW_DUMMY,
                                            .exclude_kernel = 1,
                                            .exclude_hv = 1}};
    struct DetachEvent event = {.pid = pid};
    if (pmu_open_group(pmu, (GroupRequest){.count = 1, .specs = &dummy, .key = ""}, ONE_THREAD(pid),
                       0, &event.perf) < 0)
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

enum { MAX_ATTEMPTS = 4 };

typedef struct {
    ProcessList processes;
    PidList threads;
} ThreadListing;

static int list_families(ProcessScan *scan, ProcessList heads, ThreadListing *listing) {
    *listing = (ThreadListing){.processes = process_scan_families(scan, heads)};
    FOR_EACH (process, listing->processes) {
        int result =
            processes_list_threads(&scan->arena, scan->procfs, process->pid, &listing->threads);
        if (result == -EMFILE || result == -ENOMEM)
            return result;
    }
    return scan->arena.failed ? -ENOMEM : scan->error;
}

static bool has_new_threads(const ThreadListing *before, const ThreadListing *after) {
    size_t known = 0;
    // Threads are listed in the order of their start, so the search goes on where it stopped.
    FOR_EACH (thread, after->threads) {
        while (known < before->threads.count && before->threads.items[known] != *thread)
            known++;
        if (known == before->threads.count)
            return true;
    }
    return false;
}

// A sum that lacks a thread would be a wrong number, so only one that has ended is passed over.
static int open_groups(Opening *opening, const Counters *counters, PmuOwner *pmu,
                       const ThreadListing *listing, bool all) {
    FOR_EACH (thread, listing->threads) {
        for (size_t i = 0; i < counters->groups.count; i++) {
            if (opening->has_group[i] && !all)
                continue;
            int result = groups_open(&opening->opened, pmu, &counters->groups.items[i],
                                     ONE_THREAD(*thread), 0);
            if (result < 0 && result != -ESRCH)
                return result;
        }
    }
    return TAILQ_EMPTY(&opening->opened) && counters->groups.count > 0 ? -ESRCH : 0;
}

// A thread that starts meanwhile may have inherited the counters or not; 1 if there was one.
static int try_opening(Opening *opening, ProcessScan *scan, const Counters *counters, PmuOwner *pmu,
                       ProcessList heads, bool all) {
    ThreadListing before;
    ThreadListing after;
    groups_close(&opening->opened, pmu);
    opening->newly_counted = (ProcessList){0};
    TRY(list_families(scan, heads, &before));
    process_scan_note_set_id(scan, before.processes);
    TRY(open_groups(opening, counters, pmu, &before, all));
    scan->all = (ProcessList){0}; // so that it walks again
    TRY(list_families(scan, heads, &after));
    if (all)
        opening->newly_counted = before.processes;
    return has_new_threads(&before, &after);
}

// Whether a process runs on without its counters: the kernel takes them from one that executes a
// set-id program. A detach event tells for certain, but only the first few processes have one.
static bool has_lost_counters(const Opening *opening, ProcessScan *scan) {
    FOR_EACH (pid, opening->detached) {
        const ProcessFacts *known = process_find(opening->counted, *pid);
        ProcessFacts now;
        if (known && processes_describe(scan->procfs, *pid, &now) == 0 &&
            now.start_ticks == known->start_ticks && !now.is_exiting)
            return true;
    }
    if (opening->counted.count == 0 || scan->all.count == 0)
        return false;
    ProcessList family = process_scan_families(scan, opening->counted);
    process_scan_note_set_id(scan, family);
    FOR_EACH (process, family) {
        const ProcessFacts *known = process_find(opening->counted, process->pid);
        if (process->is_set_id && !process->is_exiting && !(known && known->is_set_id))
            return true;
    }
    return false;
}

static int open_what_lacks(Opening *opening, ProcessScan *scan, const Counters *counters,
                           PmuOwner *pmu) {
    ProcessList matches = opening->matches;
    bool has_new_matches = false;
    FOR_EACH (match, matches)
        if (!process_scan_descends_from(scan, *match, opening->counted))
            has_new_matches = true;
    opening->replaces = has_new_matches || has_lost_counters(opening, scan);
    // A process that has executed another program may no longer match, but stays in the target.
    ProcessList heads = opening->replaces && !has_new_matches ? opening->counted : matches;
    bool lacks_groups =
        matches.count > 0 && memchr(opening->has_group, false, counters->groups.count);
    if (!opening->replaces && !lacks_groups)
        return 0;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        int result = try_opening(opening, scan, counters, pmu, heads, opening->replaces);
        if (result <= 0)
            return result;
    }
    return 0;
}

void opening_run(Opening *opening, ProcessScan *scan, const Counters *counters, PmuOwner *pmu) {
    int result = opening->problem ?: open_what_lacks(opening, scan, counters, pmu);
    if (result < 0) {
        groups_close(&opening->opened, pmu);
        opening->newly_counted = (ProcessList){0};
    }
    // The first are the oldest, as a rule, and so those that the others descend from.
    for (size_t i = 0; i < MIN(opening->newly_counted.count, MAX_DETACH_EVENTS); i++)
        detach_events_add(&opening->detach_events, pmu, opening->newly_counted.items[i].pid);
    opening->problem = result == 0 && opening->matches.count == 0 ? -ESRCH : result;
}
