// The one stream of records, for the samplers, the probes and whoever else needs the kernel's news.
// It outlives reloads, so no ring closes while anybody has a source in it.
//
// For its observers it follows tasks and cgroups as they are made, renamed, moved and ended. The
// table of tasks and the index of cgroups are then as of the record in hand.
#pragma once

#include "collectors/core/records/stream.h"
#include "collectors/core/records/tasks.h"
#include "collectors/linux/events/fields.h"

typedef enum {
    SIDE_CGROUPS, // as they are made
    SIDE_TASKS,   // forks, names and exits
    // The rest are the tracepoints of a Placing.
    SIDE_MOVES,
    SIDE_CLONES, // right into another cgroup, which the record doesn't name
    SIDE_EXECS,  // but this one soon does
    SIDE_KINDS,
} SideKind;

// How to learn the cgroup of a task that isn't running.
typedef struct {
    PerfSpec specs[SIDE_KINDS];
    TraceField moved_pid;
    TraceField moved_root;
    TraceField moved_to;
    TraceField cloned_pid;
    Hierarchy hierarchy; // with its namespace's root
} Placing;

// For `prepare`. Fails if a tracepoint is missing.
int placing_prepare(Placing *placing, Instance *owner, const Preparation *preparation,
                    Error *error);

typedef struct {
    enum { TASK_FORKED, TASK_RENAMED, TASK_EXITED } kind;
    TaskId id;
    uint32_t parent_pid; // of one that was forked
} TaskRecord;

// Whoever has a source in the stream. The callbacks may be NULL.
typedef struct RecordsObserver {
    bool follows_cgroups;
    bool follows_tasks;
    const Placing *placing; // or NULL
    bool is_impatient;      // it wants a drain several times a second
    void (*on_tasks_known)(void *data);
    void (*on_task)(void *data, TaskRecord record); // once the table has it
    void *data;

    struct Records *records; // NULL unless it observes
    LIST_ENTRY(RecordsObserver) link;
} RecordsObserver;

typedef struct Records {
    Stream stream;
    Watch watch;
    LIST_HEAD(, RecordsObserver) observers;
    RecordsObserver wanted; // by any of them
    struct SideSource {
        struct Records *records;
        SideKind kind;
        Source *source;
    } sources[SIDE_KINDS];
    int error; // of the last records_sync
    Error problem;

    Tasks tasks;
    Chore look_up;
    bool needs_all_tasks;
    bool knows_tasks; // it has looked at those that were there before
} Records;

// Call records_close either way, once all observers have left.
int records_open(Records *records, Context *context, Error *error);
void records_close(Records *records);

void records_observe(Records *records, RecordsObserver *observer);

// After it has removed its sources. Also takes one that doesn't observe.
void records_leave(RecordsObserver *observer);

// Follows the CPUs, and opens the sources that are missing.
void records_sync(Records *records);

// Why that source is missing on some CPU, or 0.
int records_side_error(const Records *records, SideKind kind);

// Hands over every record that was written before the call.
void records_drain(Records *records);

// Drains, looks up the tasks that are unknown, and forgets those that have exited.
void records_refresh(Records *records);

// Whether the first look at the tasks is worth waiting for.
bool records_are_busy(const Records *records);
