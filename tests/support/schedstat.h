// For workloads that tell their sleeps from their waits for a CPU by the kernel's own account.
#pragma once

#include <err.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// All that this thread has waited for a CPU.
static inline uint64_t schedstat_waited_ns(void) {
    char text[128] = "";
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (!file || !fgets(text, sizeof text, file))
        err(EXIT_FAILURE, "schedstat");
    fclose(file);
    return strtoull(strchr(text, ' '), NULL, 10);
}

// Linux 6.18 now and then counts a whole sleep as such a wait, unless the thread can't be moved.
static inline void stay_on_this_cpu(void) {
    cpu_set_t here = {0};
    CPU_SET(sched_getcpu(), &here);
    if (sched_setaffinity(0, sizeof here, &here) < 0)
        err(EXIT_FAILURE, "sched_setaffinity");
}
