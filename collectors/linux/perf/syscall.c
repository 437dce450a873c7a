#include "collectors/linux/perf/syscall.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/error.h"

int perf_sys_open(struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
                  unsigned long flags) {
    long fd = syscall(SYS_perf_event_open, attr, pid, cpu, group_fd, flags);
    return fd < 0 ? last_error() : (int)fd;
}

ssize_t perf_sys_read(int fd, uint64_t *words, size_t size) {
    ssize_t length = read(fd, words, size);
    return length < 0 ? last_error() : length;
}

int perf_sys_ioctl(int fd, unsigned long request, unsigned long argument) {
    return ioctl(fd, request, argument) < 0 ? last_error() : 0;
}

void *perf_sys_map(int fd, size_t size, int protection) {
    void *mapped = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}
