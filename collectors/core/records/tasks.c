#include "collectors/core/records/tasks.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "collectors/core/workloads/directories.h"

enum { MAX_TASKS = 1 << 18 };
#define KEEP_EXITED_NS (2 * NS_PER_SECOND)

typedef struct KnownTask {
    TAILQ_ENTRY(KnownTask) link;
    TaskId id;
    char comm[COMM_LENGTH + 1];
    uint64_t cgroup_id;
    uint64_t cgroup_ns; // since when that is known
    // Of a process's first thread: the last move of the whole process.
    uint64_t moved_to_id;
    uint64_t moved_ns;
    uint64_t exited_ns;
    bool was_asked_for;
} KnownTask;

static KnownTask *find(const Tasks *tasks, uint32_t tid) {
    return table_get(&tasks->by_tid, &tid, sizeof tid);
}

static void drop(Tasks *tasks, KnownTask *task) {
    table_remove(&tasks->by_tid, &task->id.tid, sizeof task->id.tid);
    TAILQ_REMOVE(task->exited_ns ? &tasks->exited : &tasks->living, task, link);
    free(task);
}

// Id 0 is the idle task, or any task outside our pid namespace.
static KnownTask *find_or_add(Tasks *tasks, uint32_t tid) {
    KnownTask *task = find(tasks, tid);
    if (task || tid == 0)
        return task;
    if (tasks->by_tid.count >= MAX_TASKS)
        drop(tasks, TAILQ_FIRST(&tasks->exited) ?: TAILQ_FIRST(&tasks->living));
    if (table_reserve(&tasks->by_tid, 1) < 0 || !(task = calloc(1, sizeof *task)))
        return NULL;
    task->id.tid = tid;
    table_put(&tasks->by_tid, &task->id.tid, sizeof tid, task);
    TAILQ_INSERT_TAIL(&tasks->living, task, link);
    return task;
}

static uint64_t cgroup_of(const Tasks *tasks, const KnownTask *task) {
    const KnownTask *first = task->id.pid ? find(tasks, task->id.pid) : NULL;
    return first && first->moved_ns > task->cgroup_ns ? first->moved_to_id : task->cgroup_id;
}

void tasks_forked(Tasks *tasks, TaskId child, uint32_t parent_tid, uint64_t time_ns) {
    KnownTask *namesake = find(tasks, child.tid);
    if (namesake)
        drop(tasks, namesake);
    KnownTask *task = find_or_add(tasks, child.tid);
    const KnownTask *parent = find(tasks, parent_tid);
    if (!task)
        return;
    task->id = child;
    task->cgroup_ns = time_ns;
    if (parent) {
        memmove(task->comm, parent->comm, sizeof task->comm);
        task->cgroup_id = cgroup_of(tasks, parent);
    }
}

void tasks_renamed(Tasks *tasks, TaskId id, const char *comm, size_t length) {
    KnownTask *task = find_or_add(tasks, id.tid);
    if (!task)
        return;
    task->id = id;
    snprintf(task->comm, sizeof task->comm, "%.*s", (int)MIN(length, COMM_LENGTH), comm);
    // A set-id program, or one that another thread executes, is reported as an exit first.
    if (task->exited_ns) {
        TAILQ_REMOVE(&tasks->exited, task, link);
        TAILQ_INSERT_TAIL(&tasks->living, task, link);
        task->exited_ns = 0;
    }
}

void tasks_exited(Tasks *tasks, uint32_t tid) {
    KnownTask *task = find_or_add(tasks, tid);
    if (!task || task->exited_ns)
        return;
    TAILQ_REMOVE(&tasks->living, task, link);
    TAILQ_INSERT_TAIL(&tasks->exited, task, link);
    task->exited_ns = monotonic_ns();
}

void tasks_seen_in(Tasks *tasks, uint32_t tid, uint64_t cgroup_id, uint64_t time_ns) {
    KnownTask *task = find_or_add(tasks, tid);
    if (!task)
        return;
    task->cgroup_id = cgroup_id;
    task->cgroup_ns = time_ns;
}

// The kernel names a process by its first thread, which is the only one that others look at.
void tasks_moved(Tasks *tasks, uint32_t tid, uint64_t cgroup_id, uint64_t time_ns) {
    tasks_seen_in(tasks, tid, cgroup_id, time_ns);
    KnownTask *task = find(tasks, tid);
    if (!task)
        return;
    task->moved_to_id = cgroup_id;
    task->moved_ns = time_ns;
}

static void ask_for(Tasks *tasks, KnownTask *task) {
    if (!task || task->was_asked_for || task->exited_ns)
        return;
    task->was_asked_for = true;
    ARENA_APPEND(&tasks->arena, tasks->unknown, (pid_t)task->id.tid);
}

const char *tasks_comm(Tasks *tasks, uint32_t tid) {
    KnownTask *task = find_or_add(tasks, tid);
    if (task && task->comm[0])
        return task->comm;
    ask_for(tasks, task);
    return NULL;
}

uint64_t tasks_cgroup(Tasks *tasks, uint32_t tid) {
    KnownTask *task = find_or_add(tasks, tid);
    uint64_t id = task ? cgroup_of(tasks, task) : 0;
    if (id == 0)
        ask_for(tasks, task);
    return id;
}

uint32_t tasks_pid(const Tasks *tasks, uint32_t tid) {
    const KnownTask *task = find(tasks, tid);
    return task ? task->id.pid : 0;
}

void tasks_fill(Tasks *tasks, const TaskFacts *facts) {
    KnownTask *task = find_or_add(tasks, facts->id.tid);
    if (!task)
        return;
    // One that /proc doesn't have either is gone, and its exit was never recorded.
    if (!facts->comm[0] && !task->comm[0])
        tasks_exited(tasks, task->id.tid);
    task->id.pid = task->id.pid ?: facts->id.pid;
    task->cgroup_id = task->cgroup_id ?: facts->cgroup_id;
    if (!task->comm[0])
        memcpy(task->comm, facts->comm, sizeof task->comm);
}

static void drop_until(Tasks *tasks, struct TaskList *list, uint64_t exited_ns) {
    for (KnownTask *task = TAILQ_FIRST(list), *next; task && task->exited_ns <= exited_ns;
         task = next) {
        next = TAILQ_NEXT(task, link);
        drop(tasks, task);
    }
}

void tasks_sweep(Tasks *tasks) {
    uint64_t now_ns = monotonic_ns();
    drop_until(tasks, &tasks->exited, now_ns - MIN(now_ns, KEEP_EXITED_NS));
}

void tasks_forget_cgroups(Tasks *tasks) {
    KnownTask *task = NULL;
    TAILQ_FOREACH (task, &tasks->living, link)
        task->cgroup_id = task->moved_ns = 0;
}

void tasks_init(Tasks *tasks) {
    *tasks = (Tasks){0};
    TAILQ_INIT(&tasks->living);
    TAILQ_INIT(&tasks->exited);
}

void tasks_clear(Tasks *tasks) {
    drop_until(tasks, &tasks->living, UINT64_MAX);
    drop_until(tasks, &tasks->exited, UINT64_MAX);
    table_free(&tasks->by_tid);
    arena_free(&tasks->arena);
    tasks_init(tasks);
}

static void look_up(Arena *arena, const HostPaths *paths, const Hierarchy *hierarchy, TaskId id,
                    TaskFactsList *found) {
    TaskFacts facts = {.id = id};
    char text[80]; // kernel workers show longer names here
    if (file_read_value(text, sizeof text, "%s/%u/comm", paths->procfs, id.tid) == 0)
        memcpy(facts.comm, text, strnlen(text, COMM_LENGTH));
    if (hierarchy)
        facts.cgroup_id = membership_cgroup_id(paths, hierarchy, (pid_t)id.tid);
    ARENA_APPEND(arena, *found, facts);
}

int tasks_look_up(Arena *arena, const HostPaths *paths, const Hierarchy *hierarchy, PidList tids,
                  TaskFactsList *found) {
    FOR_EACH (tid, tids)
        look_up(arena, paths, hierarchy, (TaskId){.tid = (uint32_t)*tid}, found);
    PidList pids = {0};
    if (tids.count == 0)
        TRY(processes_list(arena, paths->procfs, &pids));
    FOR_EACH (pid, pids) {
        CLEANUP(arena_free) Arena scratch = {0};
        PidList threads = {0};
        processes_list_threads(&scratch, paths->procfs, *pid, &threads);
        FOR_EACH (tid, threads)
            if (found->count < MAX_TASKS)
                look_up(arena, paths, hierarchy,
                        (TaskId){.pid = (uint32_t)*pid, .tid = (uint32_t)*tid}, found);
    }
    return arena->failed ? -ENOMEM : 0;
}
