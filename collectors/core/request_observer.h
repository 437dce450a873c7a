// How the requests collector tells the diagnosis what it times: by workload and in full, where the
// series have only the names of a few peers.
#pragma once

#include "collectors/core/workloads/workloads.h"

// Since the last call.
typedef struct {
    uint64_t requests; // that have ended, with an answer or without
    uint64_t request_ns;
    uint64_t request_bytes; // 0 on Unix streams
    double log_seconds;     // the sum of the logarithms of their latencies
    uint64_t unanswered;
    uint64_t hanging_ns; // of requests that still last
    uint64_t unread_ns;  // the part of that in which the workload hadn't read them
    uint64_t untimed_requests;
    uint64_t out_of_turn; // messages on the untimed connections that it serves
    uint64_t untimed_calls;
} RequestTimes;

// A server: a cgroup of this host, which may be one that isn't selected, or else an address.
typedef struct {
    const char *path;
    const Labels *labels;
    const char *address; // ADDRESS:PORT
} Peer;

typedef struct RequestObserver {
    void (*add_times)(void *data, const Workload *workload, const RequestTimes *times);
    // `ns` includes the time of calls that still last.
    void (*add_calls)(void *data, const Workload *client, const Peer *peer, uint64_t calls,
                      uint64_t ns);
    void *data;
} RequestObserver;
