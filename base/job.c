#include "base/job.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/error.h"

#define CHORE_DEADLINE_NS (2 * NS_PER_SECOND)

// There is room for all kinds of jobs to hang at once.
enum { MAX_OF_A_KIND = 4, MAX_WORKERS = 32 * MAX_OF_A_KIND };

TAILQ_HEAD(JobList, Job);

// Only the loop's thread uses these.
static Loop *owner; // NULL while no jobs are taken
static Watch *progress_watch;
static Watch watch = {.fd = -1};
static struct JobList started = TAILQ_HEAD_INITIALIZER(started);
static struct JobList held = TAILQ_HEAD_INITIALIZER(held);
static pthread_t workers[MAX_WORKERS];
static size_t worker_count;

// These are under the lock.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static struct JobList waiting = TAILQ_HEAD_INITIALIZER(waiting);
static struct JobList returned = TAILQ_HEAD_INITIALIZER(returned);
static size_t busy_count; // jobs that wait or run
static bool is_closing;

static void *work(UNUSED void *data) {
    pthread_setname_np(pthread_self(), "worker");
    pthread_mutex_lock(&lock);
    while (!is_closing) {
        Job *job = TAILQ_FIRST(&waiting);
        if (!job) {
            pthread_cond_wait(&has_work, &lock);
            continue;
        }
        TAILQ_REMOVE(&waiting, job, queued);
        pthread_mutex_unlock(&lock);
        uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        job->run(job);
        job->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
        pthread_mutex_lock(&lock);
        TAILQ_INSERT_TAIL(&returned, job, queued);
        busy_count--;
        eventfd_write(watch.fd, 1);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static Job *take_returned(void) {
    pthread_mutex_lock(&lock);
    Job *job = TAILQ_FIRST(&returned);
    if (job)
        TAILQ_REMOVE(&returned, job, queued);
    pthread_mutex_unlock(&lock);
    return job;
}

static void check_by(uint64_t time_ns) {
    watch.due_ns = MIN(watch.due_ns ?: UINT64_MAX, time_ns);
}

static int give_to_worker(Job *job) {
    pthread_mutex_lock(&lock);
    bool needs_worker = busy_count >= worker_count && worker_count < MAX_WORKERS;
    if (needs_worker && pthread_create(&workers[worker_count], NULL, work, NULL) == 0)
        worker_count++;
    if (worker_count > 0) {
        TAILQ_INSERT_TAIL(&started, job, unfinished);
        TAILQ_INSERT_TAIL(&waiting, job, queued);
        busy_count++;
        pthread_cond_signal(&has_work);
    }
    pthread_mutex_unlock(&lock);
    return worker_count > 0 ? 0 : -ENOMEM;
}

static size_t count_started_like(const Job *job, bool only_late) {
    size_t count = 0;
    const Job *other = NULL;
    TAILQ_FOREACH (other, &started, unfinished)
        if (other->run == job->run && (other->is_late || !only_late))
            count++;
    return count;
}

static bool is_any_held_like(const Job *job) {
    const Job *other = NULL;
    TAILQ_FOREACH (other, &held, unfinished)
        if (other->run == job->run)
            return true;
    return false;
}

static void mark_late(Job *job) {
    if (job->is_late)
        return;
    job->is_late = true;
    if (job->late && !job->is_abandoned)
        job->late(job);
}

static void finish(Job *job) {
    Chore *chore = job->chore;
    if (chore) {
        uint64_t pause_ns = chore->pause_factor * job->cost_ns;
        chore->due_ns = monotonic_ns() + MIN(pause_ns, chore->max_pause_ns ?: UINT64_MAX);
        chore->job = NULL;
    }
    job->done(job);
}

static void check_held(Job *job) {
    if (job->is_abandoned) {
        TAILQ_REMOVE(&held, job, unfinished);
        finish(job);
    } else if (count_started_like(job, false) < MAX_OF_A_KIND) {
        TAILQ_REMOVE(&held, job, unfinished);
        if (job->deadline_ns)
            job->deadline_ns += monotonic_ns() - job->held_ns;
        job->held_ns = 0;
        give_to_worker(job); // it can't fail, since others of its kind have had one
        check_by(monotonic_ns());
    } else if (count_started_like(job, true) == MAX_OF_A_KIND) {
        mark_late(job);
    }
}

static void check_jobs(UNUSED void *data) {
    eventfd_read(watch.fd, &(eventfd_t){0});
    watch.due_ns = 0;
    for (Job *job; (job = take_returned());) {
        TAILQ_REMOVE(&started, job, unfinished);
        finish(job);
    }
    Job *job = NULL;
    TAILQ_FOREACH (job, &started, unfinished) {
        if (job->deadline_ns && job->deadline_ns <= monotonic_ns())
            mark_late(job);
        else if (job->deadline_ns)
            check_by(job->deadline_ns);
    }
    for (Job *first = TAILQ_FIRST(&held), *next; first; first = next) {
        next = TAILQ_NEXT(first, unfinished);
        check_held(first);
    }
    progress_watch->due_ns = monotonic_ns();
}

int jobs_open(Loop *loop, Watch *progress) {
    progress_watch = progress;
    watch = (Watch){.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), .fire = check_jobs};
    if (watch.fd < 0)
        return last_error();
    owner = loop;
    is_closing = false;
    loop_add(loop, &watch);
    return 0;
}

int job_start(Job *job) {
    if (!owner)
        return -ECANCELED;
    if (count_started_like(job, false) >= MAX_OF_A_KIND || is_any_held_like(job)) {
        job->held_ns = monotonic_ns();
        TAILQ_INSERT_TAIL(&held, job, unfinished);
        check_by(job->held_ns);
    } else {
        TRY(give_to_worker(job));
        if (job->deadline_ns)
            check_by(job->deadline_ns);
    }
    return 0;
}

void job_abandon(Job *job) {
    job->is_abandoned = true;
    job->chore = NULL;
    if (job->held_ns)
        check_by(monotonic_ns());
}

bool chore_is_due(const Chore *chore) {
    return !chore->job && monotonic_ns() >= chore->due_ns;
}

int chore_start(Chore *chore, Job *job) {
    job->deadline_ns = monotonic_ns() + CHORE_DEADLINE_NS;
    int result = job->is_abandoned ? -ENOMEM : job_start(job);
    if (result < 0) {
        job->is_abandoned = true;
        job->done(job);
        return result;
    }
    job->chore = chore;
    chore->job = job;
    return 0;
}

void chore_abandon(Chore *chore) {
    if (chore->job)
        job_abandon(chore->job);
    chore->job = NULL;
}

void jobs_note_progress(void) {
    if (owner)
        progress_watch->due_ns = monotonic_ns();
}

bool jobs_close(void) {
    if (!owner)
        return true;
    loop_remove(owner, &watch);
    owner = NULL;
    uint64_t deadline_ns = monotonic_ns() + NS_PER_SECOND;
    while (!TAILQ_EMPTY(&started) && monotonic_ns() < deadline_ns) {
        poll(&(struct pollfd){.fd = watch.fd, .events = POLLIN}, 1, 100);
        check_jobs(NULL);
    }
    if (!TAILQ_EMPTY(&started))
        return false;

    pthread_mutex_lock(&lock);
    is_closing = true;
    pthread_cond_broadcast(&has_work);
    pthread_mutex_unlock(&lock);
    while (worker_count > 0)
        pthread_join(workers[--worker_count], NULL);
    close_fd(&watch.fd);
    return true;
}
