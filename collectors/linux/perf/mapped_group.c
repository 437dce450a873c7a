#include "collectors/linux/perf/mapped_group.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"
#include "collectors/linux/perf/syscall.h"

// The page's clock and the kernel's round differently.
#define CLOCK_SLACK_NS (NS_PER_MS / 10)

#ifdef __aarch64__
#define FAULT_SIGNAL SIGILL
#else
#define FAULT_SIGNAL SIGSEGV
#endif

static _Thread_local sigjmp_buf *volatile way_out;
static struct sigaction earlier_action;

static void on_fault(int number) {
    if (way_out)
        siglongjmp(*way_out, 1);
    // Any other fault gets what it would have got without us.
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

// The signal isn't blocked in the handler, so the jump needs no system call to restore the mask.
static void install_handler(void) {
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    sigaction(FAULT_SIGNAL, &action, &earlier_action);
}

// The kernel withdraws the right to read a register without notice, when someone writes 0 to the
// PMU's `rdpmc` file, and the instruction then faults. 1 if it has read, 0 if not, or -EFAULT.
static int read_page_guarded(const PerfPage *page, Reading *reading) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    sigjmp_buf here;
    if (sigsetjmp(here, false) != 0) {
        way_out = NULL;
        return -EFAULT;
    }
    way_out = &here;
    bool has_read = page_read(page, &perf_sys_registers, reading);
    way_out = NULL;
    return has_read;
}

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
        int result = group->pages[i] ? read_page_guarded(group->pages[i], &readings[i]) : 0;
        if (result < 0)
            group->trust = PAGES_WITHDRAWN;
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
        group->trust = agrees ? PAGES_TRUSTED : PAGES_WRONG;
    return 0;
}

int mapped_group_read(MappedGroup *group, Reading *readings) {
    group->used_pages = group->trust == PAGES_TRUSTED && read_pages(group, readings);
    if (group->used_pages)
        return 0;
    if (group->trust == PAGES_UNAVAILABLE && mapped_group_is_offered(group))
        return read_and_verify(group, readings);
    return perf_group_read(group->fds, group->count, readings);
}

void mapped_group_request_access(UNUSED struct perf_event_attr *attr) {
#ifdef __aarch64__
    attr->config1 |= 1 << 1; // the PMU's `rdpmc` term
#endif
}
