// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What stalls.bpf.c counts for each cgroup.
#pragma once

#include <linux/types.h>

enum { MAX_STALL_ROWS = 2048, NO_DISK = 0, DISK_MINOR_BITS = 20 };

typedef struct {
    __u64 cgroup_id; // 0 for I/O whose owner is unknown
    __u64 disk;      // its major and minor number; NO_DISK for the row of memory
} StallKey;

// A time is one in which at least one such request was under way. It is a lower bound, since
// requests may overtake each other.
typedef struct {
    __u64 ns;
    __u64 until_ns;
} BusyTime;

typedef struct {
    __u64 requests;
    __u64 bytes;
    __u64 reads; // a part of those
    __u64 read_bytes;
    BusyTime busy;
    BusyTime reading;
    BusyTime async; // made through Linux AIO or io_uring

    __u64 reclaim_ns;  // on the CPU
    __u64 oom_kill_ns; // when the last process died of one, or 0
} StallRow;
