// Feeds a collector from a BPF map: keeps the cgroup set in step with the workloads, and finds the
// collector's record for each row. The cgroup and scheduler collectors have a feed each, and all
// feeds share one set.
//
// The last rows of a removed cgroup come only with the next drain. So its record outlives it, and
// the feed closes it then. Until then it must hold a series, which keeps the workload in memory.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/linux/bpf/cgroup_map.h"

// The first member of what a collector keeps for one life of a workload.
typedef struct CgroupRecord {
    WorkloadNote note; // while the workload is live
    Workload *workload;
    uint64_t id; // the cgroup's; 0 until a feed has the record
    struct CgroupRecord *next_ended;
} CgroupRecord;

typedef struct {
    // For a life that had ended before anyone saw it. Returns a record that holds a series, or
    // NULL.
    CgroupRecord *(*open)(Instance *owner, Workload *workload, double born_seconds);
    void (*close)(Instance *owner, CgroupRecord *record);
    // In Unix time. It comes before the record is first served.
    void (*set_birth)(CgroupRecord *record, double born_seconds);
} FeedHandlers;

typedef struct BpfFeed {
    LIST_ENTRY(BpfFeed) link; // among the feeds that run
    Instance *owner;
    const FeedHandlers *handlers;
    void (*before_drain)(Instance *owner); // may be NULL
    CgroupSet *set;
    CgroupMap *map; // NULL unless it runs
    Table by_id;
    CgroupRecord *ended;
    Watch births;
    Watch wake;
    bool has_reported_drops;
} BpfFeed;

// For `prepare`: gives the feed its set, to load a map with. Call feed_close either way.
int feed_prepare(BpfFeed *feed, const Preparation *preparation, Error *error);
void feed_start(BpfFeed *feed, Instance *owner, const FeedHandlers *handlers, CgroupMap *map);

// Drains the map a last time and lets go of it. The records of live workloads stay the collector's,
// and their cgroups stay in the set.
void feed_stop(BpfFeed *feed);

// After feed_stop, and after the map has been closed or handed on.
void feed_close(BpfFeed *feed);

// For the record of a live workload; may be repeated. -ENOSPC and -ELOOP as from cgroup_set_add.
int feed_add(BpfFeed *feed, CgroupRecord *record);

// For a workload that vanishes. The record is closed after its last rows, or at once if `can_wait`
// is false.
void feed_end(BpfFeed *feed, CgroupRecord *record, bool can_wait);

// NULL for a cgroup that isn't counted.
static inline void *feed_find(const BpfFeed *feed, uint64_t id) {
    return table_get(&feed->by_id, &id, sizeof id);
}

// Passes the kernel's announcements to the workloads; for an Observer's `announce`.
void feed_announce(void *ignored);

// Hands the map's listener all that was counted up to now.
int feed_drain(BpfFeed *feed);

// For every second: closes the records that have ended.
void feed_refresh(BpfFeed *feed);
