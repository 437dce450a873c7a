#include "collectors/sampler/sleepers.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/job.h"
#include "collectors/linux/bpf/off_cpu.h"

// A sleep is reviewed each time that its age has doubled, within these bounds.
#define FIRST_REVIEW_NS (NS_PER_SECOND / 2)
#define MAX_REVIEW_PAUSE_NS (600 * NS_PER_SECOND)

enum { COPIES_PER_RETRY = 4 }; // so that second tries leave most copies to new sleeps

typedef struct {
    uint64_t seen_ns;
    uint64_t owed_ns; // to the series
    uint64_t review_ns;
    uint64_t found_ns;
    uint64_t cgroup_id;
    uint32_t pid;
    uint32_t tid;
    int cpu;
    uint32_t reason;
    LastingSleep sleep;
} Sleeper;

struct Sleepers {
    Job job; // a run of the sweeper, and in the end its closing
    Chore chore;
    Sweeper *sweeper; // the worker's while the chore is under way
    StackBatch batch;
    uint64_t frequency;
    int result;      // the worker's
    bool is_running; // from the start of a run until that is delivered
    bool is_closed;

    const Instance *owner; // NULL until it starts
    Context *context;
    TakeSleep *take;
    void *data;

    Dict by_tid; // in the order in which they were last seen
    bool is_settled;
    uint64_t retry_ns; // no further thread is copied again before this
    uint64_t warm_ns;
    uint64_t lost;
    int problem;
};

static void take_sample(Sleepers *self, RawSample sample, OffCpuSample raw, int cpu,
                        LastingSleep *sleep) {
    sample.raw = (const uint8_t *)&raw;
    sample.raw_size = sizeof raw;
    self->take(self->data, &sample, cpu, sleep);
}

static void settle(Sleepers *self, Sleeper *sleeper) {
    if (sleeper->owed_ns == 0)
        return;
    RawSample sample = {.pid = sleeper->pid,
                        .tid = sleeper->tid,
                        .time_ns = sleeper->seen_ns,
                        .cgroup_id = sleeper->cgroup_id};
    OffCpuSample raw = {.weight_ns = sleeper->owed_ns, .reason = sleeper->reason};
    sleeper->owed_ns = 0;
    sleeper->sleep.is_misplaced = sleeper->sleep.span.stack != NULL; // unless it still counts
    take_sample(self, sample, raw, sleeper->cpu, &sleeper->sleep);
}

static void forget(Sleepers *self, Sleeper *sleeper) {
    lasting_sleep_end(&sleeper->sleep, self->context->stacks);
    dict_remove(&self->by_tid, sleeper);
}

static void on_found(void *data, const FoundSleeper *found) {
    Sleepers *self = data;
    const RawSample *sample = &found->sample;
    uint64_t found_ns = sample->time_ns;
    Sleeper *sleeper = dict_get(&self->by_tid, &sample->tid, sizeof sample->tid);
    if (sleeper) {
        if (found->was_wanted)
            found_ns = sleeper->found_ns;
        settle(self, sleeper);
        forget(self, sleeper);
    }
    sleeper = found->is_remembered
                  ? dict_put(&self->by_tid, &sample->tid, sizeof sample->tid, sizeof *sleeper)
                  : NULL;
    if (sleeper)
        *sleeper = (Sleeper){.seen_ns = sample->time_ns,
                             .found_ns = found_ns,
                             .cgroup_id = sample->cgroup_id,
                             .pid = sample->pid,
                             .tid = sample->tid,
                             .cpu = found->cpu,
                             .reason = found->reason};
    take_sample(self, *sample,
                (OffCpuSample){.weight_ns = found->weight_ns, .reason = found->reason}, found->cpu,
                sleeper ? &sleeper->sleep : NULL);
    if (sleeper)
        sleeper->sleep.is_repeat = true;
}

static void retry_if_allowed(Sleepers *self, const Sleeper *sleeper) {
    uint64_t now_ns = sleeper->seen_ns;
    if (self->retry_ns > now_ns)
        return;
    self->retry_ns = MAX(self->retry_ns, now_ns - MIN(now_ns, NS_PER_SECOND)) +
                     COPIES_PER_RETRY * NS_PER_SECOND / self->frequency;
    sweeper_copy_again(self->sweeper, sleeper->tid);
}

static void plan_review(Sleeper *sleeper) {
    uint64_t age_ns = sleeper->seen_ns - sleeper->found_ns;
    sleeper->review_ns = sleeper->seen_ns + MIN(MAX(age_ns, FIRST_REVIEW_NS), MAX_REVIEW_PAUSE_NS);
}

static void on_stayed(void *data, uint32_t tid, uint64_t from_ns, uint64_t until_ns) {
    Sleepers *self = data;
    Sleeper *sleeper = dict_get(&self->by_tid, &tid, sizeof tid);
    if (!sleeper) {
        self->lost++;
        sweeper_copy_again(self->sweeper, tid);
        return;
    }
    dict_touch(&self->by_tid, sleeper);
    sleeper->seen_ns = until_ns;
    sleeper->owed_ns += lasting_sleep_extend(&sleeper->sleep, from_ns, until_ns);
    self->is_settled = false;

    // What kept a stack from being whole may pass, and a hang must not go without one for good.
    bool is_reviewed = sleeper->review_ns && sleeper->review_ns <= until_ns;
    if (is_reviewed || !sleeper->review_ns)
        plan_review(sleeper);
    if (is_reviewed)
        settle(self, sleeper);
    if (sleeper->sleep.is_misplaced || (is_reviewed && sleeper->sleep.is_truncated))
        retry_if_allowed(self, sleeper);
}

static void deliver(Sleepers *self) {
    SweepProgress progress = sweeper_deliver(
        self->sweeper, (SweepObserver){.on_found = on_found, .on_stayed = on_stayed, .data = self});
    for (Sleeper *oldest;
         (oldest = dict_oldest(&self->by_tid)) && oldest->seen_ns < progress.swept_ns;) {
        settle(self, oldest);
        forget(self, oldest);
    }
    self->warm_ns = progress.warm_ns;
}

static void unload(Job *job) {
    sweeper_close(((Sleepers *)job)->sweeper);
}

static void release(Job *job) {
    close_fd(&((Sleepers *)job)->batch.hurry_fd);
    free(job);
}

// Freeing the kernel's notes on each thread takes a while.
static void start_unloading(Sleepers *self) {
    self->job = (Job){.run = unload, .done = release};
    if (job_start(&self->job) == 0)
        return;
    unload(&self->job);
    release(&self->job);
}

static void run(Job *job) {
    Sleepers *self = (Sleepers *)job;
    self->result = sweeper_run(self->sweeper, self->batch.hurry_fd);
}

static void on_late(Job *job) {
    Sleepers *self = (Sleepers *)job;
    self->problem = -ETIMEDOUT;
    stacks_finish_batch(self->context->stacks, &self->batch);
}

static void start_run(Sleepers *self);

static void on_done(Job *job) {
    Sleepers *self = (Sleepers *)job;
    if (self->is_closed) {
        start_unloading(self);
        return;
    }
    records_drain(self->context->records); // for the names, cgroups and mappings of new threads
    deliver(self);
    stacks_finish_batch(self->context->stacks, &self->batch);
    self->problem = job->is_abandoned ? -ENOMEM : self->result;
    self->is_running = false;
    if (self->problem == 0) // or else sleepers_follow tries again
        start_run(self);
}

static void start_run(Sleepers *self) {
    const Config *config = config_of(self->owner);
    sweeper_set_limits(self->sweeper, &config->excluded_cpus,
                       dict_count(&self->by_tid) < MAX_SLEEPERS(config->stacks.max_memory));
    stacks_start_batch(self->context->stacks, &self->batch);
    self->is_running = true;
    self->job = (Job){.run = run, .done = on_done, .late = on_late};
    chore_start(&self->chore, &self->job);
}

int sleepers_open(Sleepers **sleepers, SweepSettings settings, Error *error) {
    CLEANUP(close_fd) int hurry_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (hurry_fd < 0)
        return FAIL(error, last_error(), "can't make an eventfd: %s", strerror(errno));
    Sweeper *sweeper = NULL;
    TRY(sweeper_open(&sweeper, settings, error));
    if (!(*sleepers = malloc(sizeof **sleepers))) {
        sweeper_close(sweeper);
        return FAIL_NO_MEMORY(error);
    }
    **sleepers = (Sleepers){
        .sweeper = sweeper, .batch.hurry_fd = take_fd(&hurry_fd), .frequency = settings.frequency};
    return 0;
}

void sleepers_close(Sleepers **sleepers) {
    Sleepers *self = *sleepers;
    if (!self)
        return;
    *sleepers = NULL;
    self->is_closed = true;
    for (Sleeper *sleeper; (sleeper = dict_oldest(&self->by_tid));)
        forget(self, sleeper);
    dict_clear(&self->by_tid);
    if (!self->chore.job) {
        start_unloading(self);
        return;
    }
    stacks_finish_batch(self->context->stacks, &self->batch);
    eventfd_write(self->batch.hurry_fd, 1);
    chore_abandon(&self->chore);
}

void sleepers_follow(Sleepers *self, const Instance *owner, TakeSleep *take, void *data) {
    self->owner = owner;
    self->context = owner->context;
    self->take = take;
    self->data = data;
    if (!self->is_running)
        start_run(self);
}

void sleepers_settle(Sleepers *self) {
    if (self->is_settled)
        return;
    self->is_settled = true;
    for (Sleeper *sleeper = dict_oldest(&self->by_tid); sleeper; sleeper = dict_next(sleeper))
        settle(self, sleeper);
}

int sleepers_problem(const Sleepers *self) {
    return self->problem;
}

uint64_t sleepers_warm_ns(const Sleepers *self) {
    return self->warm_ns;
}

uint64_t sleepers_take_lost(Sleepers *self) {
    uint64_t lost = self->lost;
    self->lost = 0;
    return lost;
}
