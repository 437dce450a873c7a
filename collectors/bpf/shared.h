// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the BPF programs and the exporter agree on.
#pragma once

#include <linux/types.h>

enum {
    MAX_CGROUP_LEVELS = 32, // deeper cgroups count towards their ancestors, but can't be selected
    MAX_BPF_COUNTERS = 64,  // each is read at every switch between cgroups
    // An entry has each counter's count, and after a group's leader the times enabled and running.
    MAX_ENTRY_WORDS = 3 * MAX_BPF_COUNTERS,
    MAX_ANNOUNCED_PATH = 1024, // the kernel cuts longer ones
};

typedef struct {
    __u64 leaders; // a bit for each counter that leads a group
    __u64 root_id; // of the cgroup below which new ones are announced
    __u32 counter_count;
    __u32 word_count;
    __u32 is_v1;
} AttributionSettings;

typedef struct {
    __u64 moves;       // of tasks that may have been running on another CPU
    __u64 turned_away; // new cgroups for which the map or the ring had no room
    __u64 read_errors;
} AttributionNews;

// A new cgroup. With an id of 0 it only wakes the exporter.
typedef struct {
    __u64 id;
    __u64 born_ns;
    __u64 root_level; // how many names of the path lie above our root
    char path[MAX_ANNOUNCED_PATH];
} Announcement;

enum {
    WAIT_CELLS = 64,      // a wait is counted in the first cell whose limit it doesn't exceed
    WAIT_SLOTS = 1 << 16, // waiting tasks, by their pid modulo this
};

enum { BY_SELF, BY_WORKLOAD, BY_SYSTEM, PREEMPTOR_KINDS };

typedef struct {
    __u64 cell_limits_ns[WAIT_CELLS - 1];
    __u64 is_v1;
} SchedulerSettings;

// One cgroup on one CPU.
typedef struct {
    __u64 waited_ns;
    __u64 throttled_ns;
    __u64 preemptions[PREEMPTOR_KINDS];
    __u64 preemptions_caused;
    __u64 waits[WAIT_CELLS];
} SchedulerRow;

typedef struct {
    __u64 displaced_waits; // by another task that needed the slot
} SchedulerNews;
