// Loads requests.bpf.c, and hands out what it has summed. Sums are deltas: a drain turns the
// programs to a second map, and empties the first.
#pragma once

#include "collectors/linux/bpf/object.h"
#include "collectors/linux/bpf/requests_shared.h"

typedef struct {
    BpfObject object;
    volatile RequestGlobals *globals;
    uint32_t max_sockets;
    void *scratch; // a batch of keys can't be read without its values
} BpfRequests;

// `settings` needs `is_v1` and `cell_limits_ns`. Call bpf_requests_close either way.
int bpf_requests_load(BpfRequests *programs, const ProgramSettings *settings, uint32_t max_sockets,
                      Error *error);
void bpf_requests_close(BpfRequests *programs);

// Adds the time of the exchanges that hang to the sums. It visits every socket.
int bpf_requests_visit(const BpfRequests *programs);

typedef void ExchangeListener(void *data, const ExchangeKey *key, const ExchangeSum *sum);
int bpf_requests_drain(BpfRequests *programs, ExchangeListener *listener, void *data);

// Reads one of the counts among the globals, and starts it again from 0.
#define BPF_REQUESTS_TAKE(programs, count)                                                         \
    __atomic_exchange_n(&(programs)->globals->count, 0, __ATOMIC_RELAXED)
