// The selected cgroups, as they come, go and linger. Every collector that reports per cgroup
// observes this one list, so all of them agree on selection, labels and limits.
//
// A workload is a path, through all its lives. It stays as long as the store has a series of it, so
// that its totals go on if it returns. Each step costs the same however many workloads there are.
//
// When a name comes late, what was counted without it goes to a copy of the workload that only
// lingers, and the workload itself starts again at 0.
#pragma once

#include "collectors/core/store/limits.h"
#include "collectors/core/workloads/index.h"
#include "collectors/core/workloads/lookups.h"

typedef enum {
    WORKLOAD_WAITING, // for room under max_cgroups and max_series
    WORKLOAD_LIVE,
    WORKLOAD_LINGERING, // removed, and its final values are served
    WORKLOAD_LEFT_OUT,  // there, but not wanted under the name that it has
    WORKLOAD_HIDDEN,
    WORKLOAD_STATES,
} WorkloadState;

// The first member of what an observer keeps for a live workload.
typedef struct WorkloadNote {
    struct WorkloadNote *next;
    const struct Observer *observer;
} WorkloadNote;

typedef struct Workload {
    Subject subject;
    TAILQ_ENTRY(Workload) link;
    Cgroup *cgroup;      // valid while it is live, waiting or left out, and as it vanishes
    Labels *late_labels; // that it is about to take, or NULL
    WorkloadNote *notes;
    WorkloadState state;
    LimitKind held_by;
    uint32_t series;   // that it takes of max_series
    bool is_container; // and so has perf_cgroup_info
    bool is_pause;
    bool lacks_name;   // or a part of it, which may yet come
    uint64_t since_ns; // in this state
    bool is_older;     // its cgroup was there before that: a limit or the config had left it out

    struct Workload *parent; // see workloads_owner
    uint64_t parent_version;
    struct Workloads *workloads;
    char path[];
} Workload;

// A live workload vanishes when its cgroup is removed, or when it is no longer served. The
// callbacks may be NULL.
typedef struct Observer {
    LIST_ENTRY(Observer) link;
    void *data;
    size_t series;          // that it has for each workload
    bool has_info;          // and one more for a container
    bool needs_all_cgroups; // for workloads_owner
    void (*appear)(void *data, Workload *workload);
    void (*vanish)(void *data, Workload *workload);
    // Its totals have just started again at 0. `former` has those from before, or is NULL.
    void (*restart)(void *data, Workload *workload, Subject *former);
    void (*announce)(void *data); // passes on what the kernel has announced, before an update
} Observer;

typedef struct Workloads {
    CgroupTree tree;
    CgroupIndex index;
    Loop *loop;
    Store *store;
    Limits *limits;
    LIST_HEAD(, Observer) observers;
    TAILQ_HEAD(WorkloadList, Workload) lists[WORKLOAD_STATES]; // each in the order of `since_ns`
    Table by_path;
    size_t served;    // live or lingering
    size_t series;    // taken of max_series
    uint64_t version; // rises whenever a workload starts or stops being served
    uint64_t endings; // and this whenever one stops being live
    LimitKind reported_limit;
    Lookups lookups;
    uint64_t renames_due_ns; // when late names stop waiting for a scrape; 0 if there are none

    Watch watch;
    uint64_t walk_pause_ns;
    int reported_error;
    bool has_reported_closed;
    bool has_scanned_pod;
    bool is_configuring;
    uint64_t changed_ns;
} Workloads;

// NULL when memory runs out. It selects nothing until it is configured.
Workloads *workloads_open(const CgroupTree *tree, Loop *loop, Store *store, Limits *limits);
void workloads_close(Workloads *workloads);

// Neither calls the observer. They are for a change of the config, before workloads_configure.
void workloads_observe(Workloads *workloads, Observer *observer);
void workloads_leave(Observer *observer);

// Applies the selection and the limits for the present observers. The config before must still be
// there, and this one must stay until the next call.
void workloads_configure(Workloads *workloads, const WorkloadConfig *config);

// Takes in pending changes now. For a scrape it also looks up what takes a job.
void workloads_update(Workloads *workloads, bool for_scrape);

// Applies the names that came late. Right after a reading, the new series are first served at 0.
void workloads_take_late_names(Workloads *workloads);

// Whether this entry of `include` selects any cgroup that is there now.
bool workloads_any_match(const Workloads *workloads, const Word *pattern);

// Whether a scrape should wait for a job.
bool workloads_are_busy(const Workloads *workloads);

// Takes in a cgroup that the kernel has announced, though it may be gone again.
void workloads_announce(Workloads *workloads, FoundCgroup cgroup);

// When changes that come in a burst are taken in next. All who wait for it wake together.
uint64_t workloads_next_batch_ns(void);

// Says that announcements were lost.
void workloads_distrust(Workloads *workloads);

// A live or lingering workload, or NULL.
Workload *workloads_find(const Workloads *workloads, const char *path, size_t length);

// The innermost served workload that holds the cgroup, or NULL; then the next one outwards.
Workload *workloads_owner(const Workloads *workloads, Cgroup *cgroup);
Workload *workloads_parent(Workload *workload);

// Names a cgroup that no workload holds, as a culprit or a server. NULL for a sidecar, outside
// whose pod that lies. The labels may be those in `*made`.
const Labels *workloads_name_outsider(const Workloads *workloads, const Cgroup *cgroup,
                                      Labels **made);

// For series that come one by one; false if max_series has no room for them.
bool workloads_take_series(Workloads *workloads, size_t count);
void workloads_give_series(Workloads *workloads, size_t count);

// A directory that may hold selected cgroups and that we can't list, or NULL.
const char *workloads_closed_path(const Workloads *workloads);
#define CLOSED_DIRECTORY_FORMAT                                                                    \
    "can't list %s%s, so new cgroups in it may be missed; open it to the exporter's user, or "     \
    "restart the exporter with CAP_DAC_READ_SEARCH"

// False for a sidecar that sees no other container of its pod.
bool workloads_are_in_sight(const Workloads *workloads);
#define POD_OUT_OF_SIGHT                                                                           \
    "no other container of this pod is in sight; set shareProcessNamespace with the app's user "   \
    "or CAP_SYS_PTRACE, or mount the host's cgroups and give --path.cgroupfs"

void workload_add_note(Workload *workload, const Observer *observer, WorkloadNote *note);
void *workload_note(const Workload *workload, const Observer *observer); // NULL without one
void *workload_take_note(Workload *workload, const Observer *observer);

#define FOR_EACH_WORKLOAD(workload, workloads)                                                     \
    for (Workload *workload = TAILQ_FIRST(&(workloads)->lists[WORKLOAD_LIVE]); workload;           \
         workload = TAILQ_NEXT(workload, link))
