// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What off_cpu.bpf.c and its loader share.
#pragma once

#include <linux/types.h>

typedef struct {
    __u64 interval_ns;   // between samples, at the allowed rate
    __u64 paid_until_ns; // when the samples so far would have been taken at that rate
    __u64 lost;          // sleeps for which the table had no room
} OffCpuPace;
