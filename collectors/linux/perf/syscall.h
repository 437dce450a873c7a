// The perf system calls and instructions. Tests link a scripted kernel in place of syscall.c.
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/types.h>

#include "collectors/linux/perf/page.h"

// Each returns a negative errno on failure.
int perf_sys_open(struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
                  unsigned long flags);
ssize_t perf_sys_read(int fd, uint64_t *words, size_t size);
int perf_sys_ioctl(int fd, unsigned long request, unsigned long argument);

// NULL on failure, with errno set.
void *perf_sys_map(int fd, size_t size, int protection);

extern const Registers perf_sys_registers;
