// The requests collector's series: which there are, and how BPF's sums are added to them.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/core/store/top_series.h"
#include "collectors/linux/bpf/requests.h"

typedef struct {
    bool enabled;
    uint64_t max_peers;
    uint64_t max_sockets;
} RequestsSettings;

enum { REQUESTS, UNANSWERED, UNTIMED, CALLS, CALL_SECONDS, REQUEST_FAMILIES };

// What all workloads' series have in common. It is the first member of the collector's state.
typedef struct {
    Observer observer;
    const Declared *families[REQUEST_FAMILIES];
    TopRules peer_rules;
    HistogramLayout layout;
    uint64_t cell_limits_ns[WAIT_CELLS - 1];
} RequestsPlan;

// For `prepare`: first the limits that the programs are loaded with, then the families.
void traffic_set_cell_limits(RequestsPlan *plan);
void traffic_declare(Instance *self);

// For `start`.
void traffic_set_peer_rules(Instance *self);

// The most series that a workload can have.
size_t traffic_series_count(const RequestsSettings *settings);

// For a live workload; opening may be repeated.
int traffic_open(Instance *self, Workload *workload);
void traffic_close(Instance *self, Workload *workload);

// An ExchangeListener, for the instance.
void traffic_add(void *instance, const ExchangeKey *key, const ExchangeSum *sum);

// After a drain, for a scrape.
void traffic_settle(Instance *self);
