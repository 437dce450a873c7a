// Time in nanoseconds.
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t monotonic_ns(void) {
    return clock_ns(CLOCK_MONOTONIC);
}

// The same clock as BPF and perf have it. In a time namespace, ours is offset from it.
uint64_t kernel_monotonic_ns(void);

static inline double ns_to_seconds(uint64_t ns) {
    return (double)ns / 1e9;
}

static inline double monotonic_seconds(void) {
    return ns_to_seconds(monotonic_ns());
}

// Seconds since the epoch, to the millisecond.
static inline double unix_time_seconds(void) {
    uint64_t ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
    return (double)ms / 1e3;
}

// The same for an earlier moment of the kernel's monotonic clock.
static inline double unix_time_seconds_at(uint64_t then_ns) {
    uint64_t ms = (clock_ns(CLOCK_REALTIME) - (kernel_monotonic_ns() - then_ns)) / NS_PER_MS;
    return (double)ms / 1e3;
}

static inline struct timespec ns_to_timespec(uint64_t ns) {
    return (struct timespec){(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};
}
