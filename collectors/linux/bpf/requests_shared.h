// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What requests.bpf.c and the exporter agree on.
#pragma once

#include <linux/types.h>

enum {
    MAX_EXCHANGE_SUMS = 16384, // between two drains
    VISIT_BATCH = 256,
    MAX_ADDRESS_SUMS = 4096, // of those; further calls lose their address
};

typedef enum {
    // What a server's cgroup gets.
    EXCHANGE_SERVED,     // by cell
    EXCHANGE_UNANSWERED, // requests whose connection ended, with their time
    EXCHANGE_HANGING,    // time of requests that still last
    EXCHANGE_UNREAD,     // the part of that in which it hadn't read them
    EXCHANGE_UNTIMED_SERVED,
    EXCHANGE_OUT_OF_TURN, // times that bytes came out of turn on an untimed connection
    // And a client's.
    EXCHANGE_CALLED, // by peer; with the time of calls that still last
    EXCHANGE_UNTIMED_CALLED,
} ExchangeKind;

typedef struct {
    __u64 cgroup_id;      // of the task, which may lie below its workload's
    __u64 peer_cgroup_id; // 0 unless the server is on this host
    __u32 address[4];     // IPv6, or IPv4 mapped into it
    __u16 port;           // in network order; 0 without an address
    __u8 kind;
    __u8 cell;
    __u32 shard; // so that few CPUs share a sum
} ExchangeKey;

typedef struct {
    __u64 count;
    __u64 ns;
    __u64 bytes; // of the requests that were served
} ExchangeSum;

typedef struct {
    __u64 turn; // the programs add to the even or the odd map, while the exporter empties the other
    __u64 address_sums;
    __u64 dropped_sums;
    __u64 dropped_sockets; // times that a socket found no room
    __u64 sockets_to_visit[VISIT_BATCH];
} RequestGlobals;
