// Work that may block, done on a worker thread so that the loop never waits.
//
// A job owns its inputs and its results, and touches nothing that the loop may change. Nothing
// can interrupt a system call that hangs, so a job that misses its deadline is only reported as
// late: it keeps its worker until it returns. Jobs with the same `run` therefore get at most four
// workers. Further ones are held back and take turns, and other kinds of jobs always find a worker.
#pragma once

#include <sys/queue.h>

#include "base/loop.h"

// The first member of a struct that holds the inputs and results.
typedef struct Job {
    void (*run)(struct Job *job);  // on a worker
    void (*done)(struct Job *job); // on the loop, in the end and in any case; it frees the job
    void (*late)(struct Job *job); // on the loop, if the deadline comes first; may be NULL
    uint64_t deadline_ns;          // on the monotonic clock; 0 for none

    bool is_late;                // also if it is held back behind jobs that are all late
    bool is_abandoned;           // it has no results, and may never have run
    uint64_t held_ns;            // since when it is held back, or 0
    uint64_t cost_ns;            // the CPU time of `run`
    struct Chore *chore;         // that it is a run of, or NULL
    TAILQ_ENTRY(Job) unfinished; // the loop's lists
    TAILQ_ENTRY(Job) queued;     // the lists shared with the workers
} Job;

// Workers start with the first jobs, and take the capabilities and the filter of that moment.
// `progress` is made due whenever a job is done or late.
int jobs_open(Loop *loop, Watch *progress);

// Takes no more jobs, and finishes those that end within a second. False if one still runs: its
// memory must then stay.
bool jobs_close(void);

// After a failure no callback comes.
int job_start(Job *job);

// Says that nobody wants its results any longer.
void job_abandon(Job *job);

// Makes `progress` due, for work that is waited for like a job though another process does it.
void jobs_note_progress(void);

// Whether it is still worth waiting for; false for NULL.
static inline bool job_is_awaited(const Job *job) {
    return job && !job->is_late;
}

// A job that is done again and again, one run at a time. Its cost grows with the host, so after
// each run it pauses for a multiple of the CPU time that the run took.
typedef struct Chore {
    uint64_t pause_factor;
    uint64_t max_pause_ns; // 0 for no limit

    Job *job;        // the run that is under way, or NULL; cleared before its `done`
    uint64_t due_ns; // the end of the pause
} Chore;

// Whether no run is under way, and the pause is over.
bool chore_is_due(const Chore *chore);

// Starts a run, which is late after two seconds. None may be under way; the pause needn't be over.
// If that fails, or the caller has set `is_abandoned` for lack of memory, the job is done at once.
int chore_start(Chore *chore, Job *job);

// Abandons the run that is under way, if any. The chore may then start another, or be freed.
void chore_abandon(Chore *chore);
