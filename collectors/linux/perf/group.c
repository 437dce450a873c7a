#include "collectors/linux/perf/group.h"

#include "base/error.h"
#include "base/text.h"
#include "collectors/linux/perf/syscall.h"

// What a group's read() starts with; the counts follow.
enum { WORD_MEMBERS, WORD_ENABLED, WORD_RUNNING, HEADER_WORDS };
enum { MAX_REREADS = 200, REREAD_PAUSE_US = 50 };

static bool names_its_pmu(const struct perf_event_attr *attr) {
    return (attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE) &&
           attr->config >> PERF_PMU_TYPE_SHIFT;
}

static int open_attr(struct perf_event_attr attr, PerfTarget target, int leader_fd) {
    attr.size = sizeof attr;
    unsigned long flags = PERF_FLAG_FD_CLOEXEC;
    if (target.kind == TARGET_CGROUP)
        flags |= PERF_FLAG_PID_CGROUP;
    pid_t pid = target.kind == TARGET_CPU ? -1 : target.id;
    int fd = perf_sys_open(&attr, pid, target.cpu, leader_fd, flags);
    // Arm's drivers before Linux 6.6 don't take a PMU's type there, but the CPU tells them as much.
    if (fd == -ENOENT && names_its_pmu(&attr) && target.cpu >= 0) {
        attr.config &= PERF_HW_EVENT_MASK;
        fd = perf_sys_open(&attr, pid, target.cpu, leader_fd, flags);
    }
    // Some PMUs, and all on hosts that lend theirs to guests, count only outside guests.
    if (fd == -EOPNOTSUPP && !attr.exclude_guest && !attr.exclude_host) {
        attr.exclude_guest = 1;
        fd = perf_sys_open(&attr, pid, target.cpu, leader_fd, flags);
    }
    return fd;
}

int perf_open_as_is(const PerfSpec *spec, PerfTarget target, int leader_fd) {
    struct perf_event_attr attr = spec->attr;
    if (spec->is_most_precise)
        attr.precise_ip = 3;
    CLEANUP(close_fd) int fd = open_attr(attr, target, leader_fd);
    while (fd < 0 && spec->is_most_precise && attr.precise_ip > 0) {
        attr.precise_ip--;
        fd = open_attr(attr, target, leader_fd);
    }
    if (fd >= 0 && spec->filter &&
        perf_sys_ioctl(fd, PERF_EVENT_IOC_SET_FILTER, (uintptr_t)spec->filter) < 0)
        return -EBADMSG;
    return take_fd(&fd);
}

int perf_open(const PerfSpec *spec, PerfTarget target, int leader_fd) {
    PerfSpec counting = *spec;
    bool leads = leader_fd < 0;
    counting.attr.disabled = leads;
    counting.attr.enable_on_exec |= leads && target.kind == TARGET_EXEC;
    // The kernel takes `pinned` and `exclusive` for whole groups only, and precision for sampling
    // only.
    counting.attr.pinned &= leads;
    counting.attr.exclusive &= leads;
    counting.attr.precise_ip = 0;
    counting.is_most_precise = false;
    counting.attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    // Not on members: once their group has fallen apart, it would give them the leader's count.
    if (leads)
        counting.attr.read_format |= PERF_FORMAT_GROUP;
    return perf_open_as_is(&counting, target, leader_fd);
}

int perf_group_open(const PerfSpec *specs, size_t count, PerfTarget target, int *fds) {
    int result = 0;
    for (size_t i = 0; i < count; i++)
        fds[i] = -1;
    for (size_t i = 0; i < count && result >= 0; i++)
        result = fds[i] = perf_open(&specs[i], target, fds[0]);
    if (result >= 0)
        result = target.kind == TARGET_EXEC ? 0 : perf_sys_ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0);
    if (result < 0)
        perf_group_close(fds, count);
    return result;
}

// Returns how many members came back.
static ssize_t read_members(int fd, size_t count, Reading *readings) {
    uint64_t words[HEADER_WORDS + GROUP_MAX_EVENTS];
    size_t size = (HEADER_WORDS + count) * sizeof *words;
    ssize_t length = perf_sys_read(fd, words, size);
    // While a child that has inherited the group starts or ends, its copy lacks members.
    for (int tries = 0; length == -ECHILD && tries < MAX_REREADS; tries++) {
        usleep(REREAD_PAUSE_US);
        length = perf_sys_read(fd, words, size);
    }
    if (length < 0)
        return length;
    // A pinned group that lost its place on the PMU reads as empty, until it is enabled again.
    if ((size_t)length <= HEADER_WORDS * sizeof *words) {
        perf_sys_ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        return -ENODATA;
    }
    size_t members = (size_t)length / sizeof *words - HEADER_WORDS;
    for (size_t i = 0; i < members; i++)
        readings[i] = (Reading){.count = words[HEADER_WORDS + i],
                                .enabled_ns = words[WORD_ENABLED],
                                .running_ns = words[WORD_RUNNING]};
    return (ssize_t)members;
}

int perf_group_read(const int *fds, size_t count, Reading *readings) {
    ssize_t members = read_members(fds[0], count, readings);
    if (members < 0)
        return (int)members;
    // When its CPU goes offline a group falls apart, and each member must be asked for itself.
    for (size_t i = (size_t)members; i < count; i++) {
        uint64_t words[3];
        ssize_t length = perf_sys_read(fds[i], words, sizeof words);
        if (length != sizeof words)
            return length < 0 ? (int)length : -ENODATA;
        readings[i] = (Reading){.count = words[0],
                                .enabled_ns = words[WORD_ENABLED],
                                .running_ns = words[WORD_RUNNING]};
    }
    return 0;
}

void perf_group_close(int *fds, size_t count) {
    while (count-- > 0)
        close_fd(&fds[count]);
}

bool perf_can_multiplex(const struct perf_event_attr *attr) {
    return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT &&
           attr->type != PERF_TYPE_BREAKPOINT;
}

bool perf_spec_equal(const PerfSpec *a, const PerfSpec *b) {
    // The attr is a kernel ABI without padding, so its bytes are its value.
    return memcmp((const char *)&a->attr, (const char *)&b->attr, sizeof a->attr) == 0 &&
           text_equal(a->filter, b->filter);
}
