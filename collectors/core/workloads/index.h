// The one index of cgroups, by id and by path.
//
// It is updated by each change: inotify, or an announcement from the kernel, names a path, and only
// that path is looked at. The tree is walked just at the start, when the selection changes, and
// when changes were lost. A cgroup is removed only once it is known to be gone; one in a directory
// that can't be read stays.
//
// A runtime can put its containers below any parent, so a workload that is no container is watched
// too. Once a container turns up in it, it only groups others for the rest of its life.
#pragma once

#include <sys/queue.h>

#include "base/table.h"
#include "collectors/core/workloads/cgroup_tree.h"

typedef enum {
    CGROUP_PRESENT,
    CGROUP_ANNOUNCED, // and not looked at since, so it may be gone again
    CGROUP_CLOSED,    // present, but we may not list it
    CGROUP_REMOVED,   // kept for a moment, for the samples that are still in the rings
    CGROUP_STATES,
} CgroupState;

// One life of a path.
typedef struct Cgroup {
    TAILQ_ENTRY(Cgroup) link;
    FoundCgroup found;
    CgroupState state;
    int watch; // inotify's, or 0
    bool is_selected;
    bool needs_listing;  // it has just become a parent, so what else it holds is selected
    bool awaits_inotify; // announced, so a removal that inotify reports first is an earlier life's
    uint64_t seen_ns;    // by a walk; or when it was removed

    // These are the listener's.
    struct Workload *workload;
    struct Workload *owner;
    uint64_t owner_version;

    char path[];
} Cgroup;

typedef struct {
    const CgroupTree *tree;
    const WorkloadConfig *config;
    bool holds_all; // else only the selected cgroups and those above them

    // Called when `is_selected` has changed. A cgroup that ends is CGROUP_REMOVED by then.
    void (*on_selection)(void *data, Cgroup *cgroup);
    void *data;

    TAILQ_HEAD(CgroupList, Cgroup) lists[CGROUP_STATES];
    Table by_id;
    Table by_path;
    Table by_watch;
    Table parents; // by path: those in which a container has turned up
    size_t selected_count;
    size_t checks_owed;
    uint64_t changes; // that inotify has reported
    int inotify_fd;   // readable after a change; -1 without inotify
    bool needs_walk;
    int walk_error;              // why the index may be incomplete, or 0
    int watch_error;             // why changes may go unnoticed, or 0
    bool has_run_out_of_watches; // for containers, and has said so
} CgroupIndex;

// The caller has set the tree and the listener.
void index_init(CgroupIndex *index);
void index_free(CgroupIndex *index);

// Applies a selection, or with NULL selects nothing. The one before must still be there.
void index_select(CgroupIndex *index, const WorkloadConfig *config, bool holds_all);

// Takes in what has changed. `may_walk` allows the work that grows with the tree; returns whether
// there was any.
bool index_update(CgroupIndex *index, bool may_walk);

// For a listener that can't take a selected cgroup now: the next walk offers it again.
void index_defer(CgroupIndex *index, Cgroup *cgroup);

// Takes in a cgroup that the kernel has announced, though it may be gone again.
void index_announce(CgroupIndex *index, FoundCgroup found);

// Takes in the containers that are reached through their processes; others of that kind are gone.
void index_take_pod(CgroupIndex *index, const PodScan *scan);

// Also one that was removed in the last seconds.
static inline Cgroup *index_find(const CgroupIndex *index, uint64_t id) {
    return table_get(&index->by_id, &id, sizeof id);
}

// Whether it has to be updated now and then, even if inotify says nothing.
bool index_needs_polling(const CgroupIndex *index);
