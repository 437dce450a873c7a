// Jobs that hang, and the pause of a chore.
#include <semaphore.h>

#include "base/job.h"
#include "support/test.h"

typedef struct {
    Job job;
    _Atomic bool has_run;
    bool is_done;
} TestJob;

static Loop loop;
static Watch progress = {.fd = -1};
static sem_t releases;

static void return_at_once(Job *job) {
    ((TestJob *)job)->has_run = true;
}

static void hang(Job *job) {
    return_at_once(job);
    sem_wait(&releases);
}

static void burn_a_millisecond(UNUSED Job *job) {
    uint64_t until_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + NS_PER_MS;
    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns) {
    }
}

static void note_done(Job *job) {
    ((TestJob *)job)->is_done = true;
}

static void turn_until(const bool *condition) {
    while (!*condition)
        loop_turn(&loop);
}

TEST(hung_jobs_of_one_kind_leave_workers_for_the_others) {
    static TestJob hung[100];
    static TestJob other = {.job = {.run = return_at_once, .done = note_done}};
    for (size_t i = 0; i < ARRAY_SIZE(hung); i++) {
        // Only those that get a worker have a deadline that will pass.
        uint64_t deadline_ns = monotonic_ns() + (i < 4 ? 0 : 1000 * NS_PER_SECOND);
        hung[i].job = (Job){.run = hang, .done = note_done, .deadline_ns = deadline_ns};
        assert_int_equal(job_start(&hung[i].job), 0);
    }
    assert_int_equal(job_start(&other.job), 0);
    turn_until(&other.is_done);
    turn_until(&hung[99].job.is_late);
    for (size_t i = 5; i < ARRAY_SIZE(hung); i++)
        job_abandon(&hung[i].job);
    turn_until(&hung[99].is_done);
    assert_false(hung[4].has_run);

    for (size_t i = 0; i < 5; i++)
        sem_post(&releases);
    for (size_t i = 0; i < ARRAY_SIZE(hung); i++) {
        turn_until(&hung[i].is_done);
        assert_int_equal(hung[i].has_run, i < 5);
    }
}

TEST(a_chore_pauses_for_a_multiple_of_its_cost_up_to_its_limit) {
    const uint64_t limits_ns[] = {0, 100 * NS_PER_SECOND};
    for (size_t i = 0; i < ARRAY_SIZE(limits_ns); i++) {
        Chore chore = {.pause_factor = 1000000, .max_pause_ns = limits_ns[i]};
        TestJob run = {.job = {.run = burn_a_millisecond, .done = note_done}};
        assert_true(chore_is_due(&chore));
        uint64_t started_ns = monotonic_ns();
        assert_int_equal(chore_start(&chore, &run.job), 0);
        turn_until(&run.is_done);
        assert_false(chore_is_due(&chore));
        assert_between(run.job.cost_ns, NS_PER_MS, INFINITY);
        uint64_t pause_ns = limits_ns[i] ?: 1000000 * run.job.cost_ns;
        assert_between(chore.due_ns - pause_ns, started_ns, monotonic_ns());
    }
}

int main(void) {
    if (sem_init(&releases, 0, 0) < 0 || jobs_open(&loop, &progress) < 0)
        return 1;
    int failed = RUN_CASES(CASE(hung_jobs_of_one_kind_leave_workers_for_the_others),
                           CASE(a_chore_pauses_for_a_multiple_of_its_cost_up_to_its_limit));
    return failed || !jobs_close();
}
