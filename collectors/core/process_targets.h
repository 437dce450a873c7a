// The processes of a process target, as of the stream's position: those that match, and
// all that descend from them.
//
// A job searches /proc, as the process collector does. Between searches the records of forks and
// names keep the set right, so a child counts from its first instruction.
#pragma once

#include "base/dict.h"
#include "collectors/core/records/records.h"
#include "collectors/linux/host/process_scan.h"

typedef struct {
    const ProcessTarget *target;
    Dict by_pid;
    bool was_searched;
    int problem; // of the last search
} Members;

void members_init(Members *members, const ProcessTarget *target);
void members_take_over(Members *members, Members *old); // if the target is the same
void members_free(Members *members);

static inline bool members_have(const Members *members, uint32_t pid) {
    return dict_get(&members->by_pid, &pid, sizeof pid);
}

void members_follow(Members *members, Tasks *tasks, TaskChange change);

// The searches for all sets of an instance, which share one look at the host.
typedef struct {
    Instance *owner;
    Stream *stream;
    VECTOR(Members *) sets;
    void (*on_searched)(void *owner);
    Job *job;
    uint64_t due_ns;
} MemberSearch;

// Starts a search if one is due, or a scrape waits.
void member_search_refresh(MemberSearch *search, bool for_scrape);
