// Who is in each process target: the processes that match, and all that descend from them.
//
// Counters, samplers and probes all observe this one service, so that one walk of /proc serves all
// targets and all of them. It outlives reloads, and knows a target for as long as anybody observes
// it. A search comes for each scrape and at most once a second otherwise. Between searches, records
// of forks and names can keep the members right, so a child counts from its first instruction.
#pragma once

#include "base/dict.h"
#include "collectors/core/records/records.h"
#include "collectors/linux/host/process_scan.h"

typedef struct TargetObserver {
    // Without these, a target that is given by its pid takes no walk for a scrape.
    bool needs_families;
    bool needs_members;              // and so families too
    uint64_t max_pause_ns;           // between searches; 0 to go by their cost alone
    void (*on_searched)(void *data); // also when a search is late; may be NULL
    void *data;

    struct Members *members; // NULL unless it observes
    LIST_ENTRY(TargetObserver) link;
} TargetObserver;

// The processes of one target.
typedef struct Members {
    LIST_ENTRY(Members) link;
    struct ProcessTargets *service;
    Arena arena;
    ProcessTarget target;
    LIST_HEAD(, TargetObserver) observers;
    bool needs_families; // for any of those
    bool needs_members;
    const Job *hung; // a search that hangs on it; later ones leave it out meanwhile

    // As of the last search.
    bool was_searched;
    int problem; // -ETIMEDOUT while a search hangs
    ProcessList matches;
    ProcessList families; // the matches and their descendants

    Dict by_pid; // the members as of the stream's position
} Members;

typedef struct ProcessTargets {
    Context *context;
    LIST_HEAD(, Members) all;
    RecordsObserver records_observer;
    Watch timer;
    Chore chore;
    bool owes_search;
    uint64_t walk_ns;  // when a search may next walk /proc though no target takes that
    Cmdlines cmdlines; // lent to each search
    ProcessScan scan;  // of the last search
    uint64_t searches;
} ProcessTargets;

void process_targets_open(ProcessTargets *service, Context *context);
void process_targets_close(ProcessTargets *service);

// Does nothing if it observes already, or if memory runs out. A search follows.
void process_targets_observe(ProcessTargets *service, TargetObserver *observer,
                             const ProcessTarget *target);
void process_targets_leave(TargetObserver *observer); // also takes one that doesn't observe

// Asks for a search that begins after this call. All who ask in one turn of the loop share it.
void process_targets_search(ProcessTargets *service);

// Whether a search is worth waiting for.
bool process_targets_are_busy(const ProcessTargets *service);

// What it takes to find the config's targets.
Capabilities process_targets_needs(const Config *config, bool at_start);

// Takes NULL.
static inline bool members_have(const Members *members, uint32_t pid) {
    return members && dict_get(&members->by_pid, &pid, sizeof pid);
}
