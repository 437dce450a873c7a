#include "collectors/linux/bpf/sweep.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/file.h"
#include "collectors/linux/bpf/object.h"
#include "collectors/linux/bpf/reasons.h"
#include "collectors/linux/bpf/side_records.h"
#include "collectors/linux/bpf/sweep_shared.h"

// A process's files are best found soon, so a copy waits no longer than this for its delivery.
#define RUN_NS (250 * NS_PER_MS)
#define MIN_PAUSE_NS (NS_PER_MS / 5)

// Each unit of the frequency allows one copy and this much CPU time a second.
enum { BUDGET_NS = 40000, MIN_PAUSE_FACTOR = 10 };
enum { COPIES_PER_SWEEP = 5 }; // on average, when sweeps are at their most frequent
enum { MAX_COPIES_PER_SWEEP = 256, FULL_BYTES = 1 << 20 };

_Static_assert(sizeof(CpuSet) == CPU_WORDS * sizeof(uint64_t), "the program takes a CpuSet");

static const unsigned char program[] = {
#include "sweep.bpf.inc"
};

struct Sweeper {
    BpfObject object;
    bool shares_plans;
    int link_fd;
    int timer_fd;
    int note_moment_fd;
    SweepArea *area;
    uint64_t frequency;
    unsigned short random_state[3];

    uint64_t swept_ns;
    uint64_t due_ns;
    uint64_t warm_ns;
    uint64_t mean_cost_ns; // of a sweep
    uint64_t charged_ns;   // for deliveries since the last sweep
    double copies_in_hand; // below 0 after more than were allowed
    Buffer results;
};

// What the area held at one time. In `results`, the ids of the threads that stayed follow it, and
// then the start of a SleeperCopy and its side record.
typedef struct {
    uint64_t from_ns;
    uint64_t until_ns;
    size_t stayed_count;
    size_t copy_size; // 0 for none
    size_t side_size;
} SweepPart;

static int load(Sweeper *self, SweepSettings wanted, Error *error) {
    if ((self->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0)
        return FAIL(error, last_error(), "can't make a timerfd: %s", strerror(errno));
    TRY(object_open(&self->object, program, sizeof program, error));
    ProgramSettings settings = {.is_v1 = wanted.is_v1};
    reasons_configure(&settings);
    TRY(object_configure(&self->object, &settings, error));
    int result = plans_share(&self->object, &self->shares_plans);
    if (result < 0)
        return object_explain(result, error);
    TRY(object_load(&self->object, error));
    self->note_moment_fd = object_program(&self->object, "note_moment");
    self->link_fd =
        bpf_link_create(object_program(&self->object, "visit_thread"), 0, BPF_TRACE_ITER, NULL);
    if (self->link_fd < 0)
        return object_explain(self->link_fd, error);
    void *area = mmap(NULL, sizeof(SweepArea), PROT_READ | PROT_WRITE, MAP_SHARED,
                      bpf_map__fd(object_map(&self->object, "sweep_area")), 0);
    if (area == MAP_FAILED)
        return object_explain(last_error(), error);
    self->area = area;
    self->area->stack_size = wanted.stack_size;
    return 0;
}

int sweeper_open(Sweeper **sweeper, SweepSettings settings, Error *error) {
    Sweeper *self = malloc(sizeof *self);
    if (!self)
        return FAIL_NO_MEMORY(error);
    *self = (Sweeper){.link_fd = -1,
                      .timer_fd = -1,
                      .frequency = settings.frequency,
                      .copies_in_hand = (double)settings.frequency};
    memcpy(self->random_state, &(uint64_t){monotonic_ns()}, sizeof self->random_state);
    int result = load(self, settings, error);
    if (result < 0)
        sweeper_close(self);
    else
        *sweeper = self;
    return result;
}

void sweeper_close(Sweeper *self) {
    if (!self)
        return;
    if (self->area)
        munmap(self->area, sizeof *self->area);
    close_fd(&self->link_fd);
    close_fd(&self->timer_fd);
    object_close(&self->object);
    plans_unshare(&self->shares_plans);
    buffer_free(&self->results);
    free(self);
}

// Every cgroup may have the same number of copies, and what one doesn't need goes to the others.
static double copies_per_cgroup(const uint32_t *needs, size_t count, double copies) {
    double each = copies / (double)MAX(count, 1);
    for (size_t were_content = 0;;) {
        size_t content = 0;
        double left = copies;
        for (size_t i = 0; i < count; i++) {
            if (needs[i] <= each) {
                content++;
                left -= needs[i];
            }
        }
        if (content == count)
            return copies;
        if (content <= were_content)
            return each;
        were_content = content;
        each = left / (double)(count - content);
    }
}

// Expects as many new sleeps as the last sweep saw.
static void set_quotas(Sweeper *self, uint64_t interval_ns) {
    uint32_t needs[QUOTA_SLOTS];
    size_t count = 0;
    uint64_t sum = 0;
    for (size_t i = 0; i < QUOTA_SLOTS; i++) {
        CopyQuota *quota = &self->area->quotas[i];
        *quota = (CopyQuota){.expected = quota->seen};
        if (quota->expected > 0)
            needs[count++] = quota->expected;
        sum += quota->expected;
    }
    if (!self->warm_ns)
        self->warm_ns = self->swept_ns + 2 * sum * NS_PER_SECOND / self->frequency;

    // Up to a second's worth can be saved or owed. A debt slows the copying, and never stops it.
    double frequency = (double)self->frequency;
    double earned = frequency * ns_to_seconds(interval_ns);
    self->copies_in_hand = MIN(MAX(self->copies_in_hand, -frequency), frequency) + earned;
    double copies = MIN(MAX(self->copies_in_hand, earned / 4), MAX_COPIES_PER_SWEEP);
    self->area->copies_per_cgroup =
        (uint32_t)MAX(copies_per_cgroup(needs, count, copies) * QUOTA_UNIT, 1);
}

static size_t padded_size(size_t tid_count) {
    return roundup(tid_count * sizeof(uint32_t), sizeof(uint64_t));
}

static void empty_area(Sweeper *self, SweepPart part) {
    SweepArea *area = self->area;
    part.stayed_count = area->stayed_count;
    if (area->has_copy) {
        part.copy_size =
            offsetof(SleeperCopy, stack) + roundup(area->copy.stack_bytes, sizeof(uint64_t));
        part.side_size = MIN(area->copy.side_bytes, sizeof(SideRecord));
        self->copies_in_hand--;
    }
    buffer_add(&self->results, &part, sizeof part);
    buffer_add(&self->results, area->stayed, padded_size(part.stayed_count));
    buffer_add(&self->results, &area->copy, part.copy_size);
    buffer_add(&self->results, &area->user.record, part.side_size);
    area->stayed_count = area->has_copy = 0;
}

// The first sweep stands for no time, and only counts the threads.
static int sweep(Sweeper *self) {
    SweepPart part = {.from_ns = self->swept_ns, .until_ns = self->due_ns};
    TRY(object_run_here(self->note_moment_fd, 0));
    CLEANUP(close_fd) int fd = bpf_iter_create(self->link_fd);
    TRY(fd);
    if (self->swept_ns) {
        self->area->interval_ns = part.until_ns - part.from_ns;
        set_quotas(self, self->area->interval_ns);
    }
    self->swept_ns = part.until_ns;
    for (ssize_t length = 1; length != 0;) {
        length = read(fd, &(char){0}, 1);
        if (length < 0 && errno != EAGAIN)
            return last_error();
        empty_area(self, part);
    }
    return self->results.failed ? -ENOMEM : 0;
}

// From half of the mean to one and a half, so that sweeps keep in step with no timer.
static uint64_t jittered(Sweeper *self, uint64_t mean_ns) {
    return (uint64_t)((0.5 + erand48(self->random_state)) * (double)mean_ns);
}

static void plan_next(Sweeper *self, uint64_t cost_ns) {
    cost_ns += self->charged_ns;
    self->charged_ns = 0;
    self->mean_cost_ns = self->mean_cost_ns ? (3 * self->mean_cost_ns + cost_ns) / 4 : cost_ns;
    uint64_t factor = MAX(NS_PER_SECOND / (BUDGET_NS * self->frequency), MIN_PAUSE_FACTOR);
    uint64_t shortest_ns = MIN(COPIES_PER_SWEEP * NS_PER_SECOND / self->frequency, NS_PER_SECOND);
    // With few threads, sweeps are frequent enough long before the budget is used up.
    self->due_ns += jittered(self, shortest_ns + factor * self->mean_cost_ns);
}

// False if it was hurried. poll's own time-out has slack, and so tends to end together with another
// thread's sleep.
static bool wait_for(const Sweeper *self, uint64_t pause_ns, int hurry_fd) {
    struct itimerspec timer = {.it_value = ns_to_timespec(pause_ns)};
    struct pollfd fds[] = {{.fd = self->timer_fd, .events = POLLIN},
                           {.fd = hurry_fd, .events = POLLIN}};
    return timerfd_settime(self->timer_fd, 0, &timer, NULL) == 0 &&
           poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[0].revents;
}

// A timer must be what wakes us for a sweep. At any other wake-up, the moment would depend on what
// the other threads do.
int sweeper_run(Sweeper *self, int hurry_fd) {
    uint64_t end_ns = kernel_monotonic_ns() + RUN_NS;
    while (self->results.length < FULL_BYTES) {
        uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        TRY(object_run_here(self->note_moment_fd, 0));
        uint64_t now_ns = kernel_monotonic_ns();
        if (self->due_ns <= now_ns)
            self->due_ns = now_ns + jittered(self, MIN_PAUSE_NS);
        bool is_too_far = self->due_ns > end_ns + RUN_NS;
        if (self->due_ns > end_ns && self->results.length > 0)
            break;
        if (!wait_for(self, is_too_far ? RUN_NS : self->due_ns - now_ns, hurry_fd) || is_too_far)
            break;
        int result = sweep(self);
        plan_next(self, clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns);
        TRY(result);
    }
    return 0;
}

// Into perf's order. Returns the program counter.
static uint64_t order_registers(const SleeperCopy *copy, uint64_t ordered[REGISTER_COUNT]) {
#ifdef __x86_64__
    enum { PC = 8 };
    static const uint8_t places[REGISTER_COUNT] = {10, 5, 11, 12, 13, 14, 4, 19, 16,
                                                   9,  8, 7,  6,  3,  2,  1, 0};
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        ordered[i] = copy->registers[places[i]];
#else
    enum { PC = 32 };
    memcpy(ordered, copy->registers, REGISTER_COUNT * sizeof *ordered);
#endif
    return ordered[PC];
}

// As the sample that perf would have taken of it.
static void deliver_copy(const SweepPart *part, const SleeperCopy *copy, SweepObserver observer) {
    uint64_t registers[REGISTER_COUNT];
    uint64_t chain[2 * MAX_CHAIN + 3];
    size_t length = 0;
    chain[length++] = (uint64_t)PERF_CONTEXT_KERNEL;
    for (size_t i = 0; i < copy->kernel_frames; i++)
        chain[length++] = copy->kernel_chain[i];
    chain[length++] = (uint64_t)PERF_CONTEXT_USER;
    chain[length++] = order_registers(copy, registers);
    for (size_t i = 0; i < copy->user_frames; i++)
        chain[length++] = copy->user_chain[i];
    FoundSleeper found = {
        .sample = {.pid = copy->pid,
                   .tid = copy->tid,
                   .time_ns = part->until_ns,
                   .cgroup_id = copy->cgroup_id,
                   .chain = chain,
                   .chain_length = length,
                   .registers = copy->has_registers ? registers : NULL,
                   .is_32_bit = copy->is_32_bit,
                   .stack = (const uint64_t *)copy->stack,
                   .stack_size = copy->stack_bytes,
                   .side = (const uint64_t *)((const char *)copy + part->copy_size),
                   .side_size = part->side_size},
        .cpu = (int)copy->cpu,
        .reason = copy->reason,
        .weight_ns = (part->until_ns - part->from_ns) * copy->stride,
        .is_remembered = copy->is_remembered,
        .was_wanted = copy->was_wanted};
    observer.on_found(observer.data, &found);
}

SweepProgress sweeper_deliver(Sweeper *self, SweepObserver observer) {
    uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    Buffer *results = &self->results;
    for (size_t offset = 0; offset < results->length && !results->failed;) {
        const SweepPart *part = (const SweepPart *)(results->data + offset);
        const uint32_t *stayed = (const uint32_t *)(part + 1);
        for (size_t i = 0; i < part->stayed_count; i++)
            observer.on_stayed(observer.data, stayed[i], part->from_ns, part->until_ns);
        offset += sizeof *part + padded_size(part->stayed_count);
        if (part->copy_size > 0)
            deliver_copy(part, (const SleeperCopy *)(results->data + offset), observer);
        offset += part->copy_size + part->side_size;
    }
    results->length = 0;
    if (results->failed || results->capacity > FULL_BYTES)
        buffer_free(results);
    self->charged_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
    return (SweepProgress){.swept_ns = self->swept_ns, .warm_ns = self->warm_ns};
}

void sweeper_set_limits(Sweeper *self, const CpuSet *excluded, bool may_remember_more) {
    memcpy(self->area->excluded_cpus, excluded, sizeof *excluded);
    self->area->may_remember = may_remember_more;
}

void sweeper_copy_again(Sweeper *self, uint32_t tid) {
    self->area->wanted[tid % WANTED_SLOTS] = tid;
}
