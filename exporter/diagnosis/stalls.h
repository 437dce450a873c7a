// What explains one workload's waits for memory and the disk: its recent use of the disks, and what
// its cgroups said when they were read. Only a workload that does I/O or reclaims has any records.
// stall_recorder.h makes them, and rule_stalls.c judges them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

// An amount of I/O is its bytes, and this much more for each request.
#define REQUEST_BYTES 16384.0

typedef enum {
    STALL_UNEXPLAINED,
    // For memory.
    STALL_OWN_LIMIT,
    STALL_SHARED_LIMIT,
    STALL_NODE_SHORT,
    STALL_SWAP,
    // For the disk.
    STALL_IO_LIMIT,
    STALL_NEIGHBOUR,
    STALL_OWN_IO,
    STALL_MORE_IO,
    STALL_SHARED_DISK,
} Stall;

typedef enum {
    USE_BYTES,
    USE_REQUESTS,
    USE_READ_BYTES,
    USE_READS,
    USE_BUSY, // seconds with a request under way
    USE_READING,
    USE_ASYNC,
    USE_RECLAIM, // seconds on the CPU
    // The I/O of the one disk on which it spent most time: all, and its own.
    USE_DISK_IO,
    USE_OWN_IO,
    USES,
} Use;

// Sums since the record before; in a summary, rates.
typedef struct {
    double until;
    float of[USES];
    // The other workload that did most of that disk's I/O, or 0.
    uint32_t neighbour_id;
    float neighbour_io;
    float neighbour_busy;
} DiskUse;

typedef struct {
    float rate; // 0 unless its I/O sits at a limit
    bool is_for_writes;
    bool is_in_bytes;
} ReachedIoLimit;

// Between two readings of its cgroups. Amounts are a second.
typedef struct {
    double from;
    double until;
    bool has_memory; // else its memory cgroup couldn't be read
    bool is_shared;  // the amounts include those of other workloads
    float refaulted_bytes;
    float swapped_bytes; // a part of those
    float major_faults;
    Stall shortage;     // a limit that was met, the node's memory, or none
    float short_bytes;  // the size of that
    uint32_t holder_id; // the other workload that has taken much of it, or 0
    float holder_share;
    ReachedIoLimit io_limit;
} Paging;

// All zeros is an empty one.
typedef struct {
    VECTOR(DiskUse) uses; // the oldest first
    VECTOR(Paging) pagings;
    double oom_kill; // when a process of it was last killed for memory, or 0
} StallLog;

// Each forgets what no rule will ask for again.
void stalls_add_use(StallLog *log, DiskUse use);
void stalls_add_paging(StallLog *log, Paging paging);
void stalls_free(StallLog *log);

// Summaries of a time, of which the workload was there for `seconds`.
DiskUse stalls_use(const StallLog *log, double from, double until, double seconds);
Paging stalls_paging(const StallLog *log, double from, double until);
