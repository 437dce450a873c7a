// The command and the cgroup of each task, as of the stream's position.
//
// Records change the table in the order of their time, so it needs no history. What they can't
// tell, such as the tasks that were there before, a job looks up in /proc; that only fills gaps.
#pragma once

#include <sys/queue.h>

#include "base/table.h"
#include "collectors/linux/host/mounts.h"
#include "collectors/linux/host/processes.h"

typedef struct {
    TAILQ_HEAD(TaskList, KnownTask) living;
    struct TaskList exited; // kept for a moment, since a task's last samples follow its exit
    Table by_tid;
    Arena arena;
    PidList unknown; // tasks with a gap that someone has asked for
} Tasks;

void tasks_init(Tasks *tasks);
void tasks_clear(Tasks *tasks);

// For when moves have not been followed.
void tasks_forget_cgroups(Tasks *tasks);

typedef struct {
    uint32_t pid;
    uint32_t tid;
} TaskId;

void tasks_forked(Tasks *tasks, TaskId child, uint32_t parent_tid, uint64_t time_ns);
void tasks_renamed(Tasks *tasks, TaskId id, const char *comm, size_t length);
void tasks_exited(Tasks *tasks, uint32_t tid);

// tasks_seen_in is for one thread, and takes 0 for an unknown cgroup. tasks_moved takes a process's
// other threads along.
void tasks_seen_in(Tasks *tasks, uint32_t tid, uint64_t cgroup_id, uint64_t time_ns);
void tasks_moved(Tasks *tasks, uint32_t tid, uint64_t cgroup_id, uint64_t time_ns);

// NULL and 0 if unknown; the task is then among the `unknown`.
const char *tasks_comm(Tasks *tasks, uint32_t tid);
uint64_t tasks_cgroup(Tasks *tasks, uint32_t tid);

// The thread's process; 0 if unknown.
uint32_t tasks_pid(const Tasks *tasks, uint32_t tid);

// Forgets the tasks that exited some seconds ago.
void tasks_sweep(Tasks *tasks);

typedef struct {
    TaskId id; // without a pid if only the thread was asked for
    char comm[COMM_LENGTH + 1];
    uint64_t cgroup_id;
} TaskFacts;

typedef VECTOR(TaskFacts) TaskFactsList;

// For a worker: looks up these threads, or with none all. Without a hierarchy it leaves out
// cgroups.
int tasks_look_up(Arena *arena, const HostPaths *paths, const Hierarchy *hierarchy, PidList tids,
                  TaskFactsList *found);

// The stream must have been drained since the facts were found.
void tasks_fill(Tasks *tasks, const TaskFacts *facts);
