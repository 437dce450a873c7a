// Follows tasks and cgroups as they are made, renamed, moved and ended, so that samples can be
// given their labels. It adds sources to the stream, and keeps the table of tasks and the index of
// cgroups at the stream's position.
#pragma once

#include "collectors/core/records/stream.h"
#include "collectors/core/records/tasks.h"
#include "collectors/linux/events/fields.h"

typedef enum {
    SIDE_CGROUPS, // as they are made
    SIDE_TASKS,   // forks, names and exits
    // The rest tell the cgroup of a task that isn't running.
    SIDE_MOVES,
    SIDE_CLONES, // right into another cgroup, which the record doesn't name
    SIDE_EXECS,  // but this one soon does
    SIDE_KINDS,
} SideKind;

// What to follow, and how. It is made on a worker.
typedef struct {
    bool wants[SIDE_KINDS];
    PerfSpec specs[SIDE_KINDS];
    TraceField moved_pid;
    TraceField moved_root;
    TraceField moved_to;
    TraceField cloned_pid;
    Hierarchy hierarchy; // with its namespace's root
} SidebandPlan;

// `tree` is NULL unless cgroups are to be followed. Fails, and leaves them out, if the cgroups of
// tasks are asked for and the tracepoints for that are missing.
int sideband_plan(SidebandPlan *plan, const Catalog *catalog, const CgroupTree *tree,
                  bool follows_tasks, bool places_tasks, Error *error);

typedef struct {
    enum { TASK_FORKED, TASK_RENAMED, TASK_EXITED } kind;
    TaskId id;
    uint32_t parent_pid; // of one that was forked
} TaskChange;

typedef struct Sideband {
    Stream *stream;
    SidebandPlan plan;
    Tasks tasks;
    struct SideSource {
        struct Sideband *sideband;
        SideKind kind;
        Source *source;
    } sources[SIDE_KINDS];
    struct TaskJob *job;
    bool needs_all_tasks;
    bool knows_tasks; // it has looked at those that were there before
    uint64_t look_up_ns;

    void (*on_tasks_known)(void *data);
    void (*on_task)(void *data, TaskChange change); // once the table has it
    void *data;
} Sideband;

void sideband_init(Sideband *sideband, Stream *stream);
void sideband_close(Sideband *sideband);

// Keeps the sources that both plans have.
void sideband_apply(Sideband *sideband, const SidebandPlan *plan);

// Adds the sources that are missing; before stream_sync.
void sideband_add_sources(Sideband *sideband);

// Looks up the tasks that are unknown, and forgets those that have exited; after a drain.
void sideband_refresh(Sideband *sideband);

bool sideband_is_busy(const Sideband *sideband);

// Why some source is missing on some CPU, or 0.
int sideband_error(const Sideband *sideband);
