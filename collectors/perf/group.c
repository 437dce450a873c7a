#include "perf/group.h"

#include "base/error.h"
#include "base/text.h"
#include "perf/syscall.h"

// What a group's read() starts with; the counts follow.
enum { WORD_MEMBERS, WORD_ENABLED, WORD_RUNNING, HEADER_WORDS };

int perf_open(const PerfSpec *spec, PerfTarget target, int leader_fd) {
    struct perf_event_attr attr = spec->attr;
    attr.size = sizeof attr;
    attr.disabled = leader_fd < 0;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    // Not on members: once their group has fallen apart, it would give them the leader's count.
    if (leader_fd < 0)
        attr.read_format |= PERF_FORMAT_GROUP;
    unsigned long flags = PERF_FLAG_FD_CLOEXEC;
    if (target.kind == TARGET_CGROUP)
        flags |= PERF_FLAG_PID_CGROUP;
    return perf_sys_open(&attr, target.kind == TARGET_CPU ? -1 : target.id, target.cpu, leader_fd,
                         flags);
}

int perf_group_open(const PerfSpec *specs, size_t count, PerfTarget target, int *fds) {
    int result = 0;
    for (size_t i = 0; i < count; i++)
        fds[i] = -1;
    for (size_t i = 0; i < count && result >= 0; i++)
        result = fds[i] = perf_open(&specs[i], target, fds[0]);
    if (result >= 0)
        result = perf_sys_ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0);
    if (result < 0)
        perf_group_close(fds, count);
    return result;
}

// Returns how many members came back.
static ssize_t read_members(int fd, size_t count, Reading *readings) {
    uint64_t words[HEADER_WORDS + GROUP_MAX_EVENTS];
    ssize_t length = perf_sys_read(fd, words, (HEADER_WORDS + count) * sizeof *words);
    if (length < 0)
        return length;
    // A pinned group that lost its place on the PMU reads as empty.
    if ((size_t)length <= HEADER_WORDS * sizeof *words)
        return -ENODATA;
    size_t members = (size_t)length / sizeof *words - HEADER_WORDS;
    for (size_t i = 0; i < members; i++)
        readings[i] = (Reading){words[HEADER_WORDS + i], words[WORD_ENABLED], words[WORD_RUNNING]};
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
        readings[i] = (Reading){words[0], words[WORD_ENABLED], words[WORD_RUNNING]};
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
    return memcmp((const char *)&a->attr, (const char *)&b->attr, sizeof a->attr) == 0;
}
