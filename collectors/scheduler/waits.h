// The scheduler collector's series: which there are, and how BPF's rows are added to them.
#pragma once

#include "collectors/core/bpf_feed.h"
#include "collectors/core/store/top_series.h"

typedef struct {
    bool enabled;
    bool histogram;
    bool blocked;
    uint64_t max_culprits;
} SchedulerSettings;

enum { WAITS, THROTTLED, CAUSED, PREEMPTIONS, DELAY, BLOCKED, SCHEDULER_FAMILIES };

// What all workloads' series have in common. It is the first member of the collector's state.
typedef struct {
    BpfFeed feed;
    Observer observer;
    const Declared *families[SCHEDULER_FAMILIES];
    TopRules culprit_rules;
    HistogramLayout layout;
    uint64_t cell_limits_ns[WAIT_CELLS - 1];
} WaitsPlan;

// For `prepare`: first the limits that the programs are loaded with, then the families.
void waits_set_cell_limits(WaitsPlan *plan);
void waits_declare(Instance *self);

// For `start`: has the map's entries added to the series.
void waits_listen(Instance *self, CgroupMap *map);

// The most series that a workload can have.
size_t waits_series_count(const SchedulerSettings *settings);

// A record is one life of a workload.
extern const FeedHandlers waits_handlers;

// After a drain, for a scrape.
void waits_settle(Instance *self, CgroupRecord *record);
