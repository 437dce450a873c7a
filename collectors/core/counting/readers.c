#include "collectors/core/counting/readers.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "collectors/linux/perf/mapped_group.h"

// A real-time task can keep a reader off its CPU for good.
#define ANSWER_TIMEOUT_NS (20 * NS_PER_MS)

#ifdef __aarch64__
#define NOT_OFFERED "on arm64 only a thread's own events can be read from user space"
#define KEEPS_READERS false
#else
#define NOT_OFFERED "the kernel offers rdpmc for none of the events, as in most VMs"
#define KEEPS_READERS true
#endif

enum { TRIAL_ROUNDS = 8 };

typedef struct {
    OpenGroup *open;
    MappedGroup mapped;
    Reading readings[GROUP_MAX_EVENTS];
} ReaderGroup;

// Between `asked` and `answered` the thread owns the groups.
typedef struct {
    int cpu;
    bool has_thread;
    pthread_t thread;
    sem_t asked;
    sem_t answered;
    atomic_bool stopping;
    bool is_busy;
    bool is_current;        // asked in this round, not in an earlier one
    atomic_bool succeeded;  // also orders the rest for ThreadSanitizer, which lacks sem_clockwait
    bool has_trusted_pages; // as of its last answer
    bool has_wrong_pages;
    VECTOR(ReaderGroup) groups;
} CpuReader;

struct Readers {
    Arena arena;
    Target *target;
    VECTOR(CpuReader) by_cpu;
};

static bool read_groups(CpuReader *reader) {
    // Hotplug or a cpuset can move the thread, and elsewhere rdpmc reads other events.
    FOR_EACH (group, reader->groups)
        if (sched_getcpu() != reader->cpu || mapped_group_read(&group->mapped, group->readings) < 0)
            return false;
    return sched_getcpu() == reader->cpu;
}

static void *serve_requests(void *data) {
    CpuReader *reader = data;
    pthread_setname_np(pthread_self(), "reader");
    while (sem_wait(&reader->asked) < 0 || !reader->stopping) {
        reader->succeeded = read_groups(reader);
        sem_post(&reader->answered);
    }
    return NULL;
}

static bool start_thread(CpuReader *reader) {
    CpuSet only = {0};
    cpuset_add(&only, reader->cpu);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    bool started = pthread_attr_setaffinity_np(&attributes, sizeof only, (cpu_set_t *)&only) == 0 &&
                   pthread_create(&reader->thread, &attributes, serve_requests, reader) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static void start_reader(CpuReader *reader, int cpu) {
    reader->cpu = cpu;
    sem_init(&reader->asked, 0, 0);
    sem_init(&reader->answered, 0, 0);
    reader->has_thread = start_thread(reader);
    FOR_EACH (group, reader->groups)
        if (reader->has_thread)
            mapped_group_open(&group->mapped, group->open->perf->fds, group->open->plan->count);
}

static void stop_reader(CpuReader *reader) {
    // Here it is sure to get its turn, whatever occupies its own CPU.
    CpuSet here = {0};
    cpuset_add(&here, MAX(sched_getcpu(), 0));
    pthread_setaffinity_np(reader->thread, sizeof here, (cpu_set_t *)&here);
    reader->stopping = true;
    sem_post(&reader->asked);
    pthread_join(reader->thread, NULL);
    FOR_EACH (group, reader->groups)
        mapped_group_close(&group->mapped);
}

// NULL when memory runs out.
static Readers *readers_start(Target *target) {
    size_t cpu_count = (size_t)target->counters->owner->context->cpus.slot_count;
    Arena arena = {0};
    Readers *readers = arena_alloc(&arena, sizeof *readers);
    CpuReader *by_cpu = arena_alloc(&arena, cpu_count * sizeof(CpuReader));
    OpenGroup *open = NULL;
    TAILQ_FOREACH (open, &target->groups, link)
        if (by_cpu)
            ARENA_APPEND(&arena, by_cpu[open->place.cpu].groups, (ReaderGroup){.open = open});
    if (!readers || !by_cpu || arena.failed) {
        arena_free(&arena);
        return NULL;
    }
    *readers = (Readers){
        .arena = arena, .target = target, .by_cpu = {.items = by_cpu, .count = cpu_count}};
    for (size_t cpu = 0; cpu < cpu_count; cpu++)
        if (by_cpu[cpu].groups.count > 0)
            start_reader(&by_cpu[cpu], (int)cpu);
    return readers;
}

void readers_stop(Readers **readers) {
    if (!*readers)
        return;
    FOR_EACH (reader, (*readers)->by_cpu)
        if (reader->has_thread)
            stop_reader(reader);
    Arena arena = (*readers)->arena;
    arena_free(&arena);
    *readers = NULL;
}

static void ask(CpuReader *reader) {
    reader->is_current = !reader->is_busy || sem_trywait(&reader->answered) == 0;
    reader->is_busy = true;
    if (reader->is_current)
        sem_post(&reader->asked);
}

static bool await_answer(CpuReader *reader, uint64_t deadline_ns) {
    struct timespec deadline = ns_to_timespec(deadline_ns);
    if (!reader->is_current || sem_clockwait(&reader->answered, CLOCK_MONOTONIC, &deadline) < 0)
        return false;
    bool succeeded = reader->succeeded;
    reader->is_busy = false;
    reader->has_trusted_pages = reader->has_wrong_pages = false;
    FOR_EACH (group, reader->groups) {
        reader->has_trusted_pages |= group->mapped.trust == PAGES_TRUSTED;
        reader->has_wrong_pages |= group->mapped.trust == PAGES_WRONG;
    }
    return succeeded;
}

int readers_read(Readers *readers) {
    FOR_EACH (reader, readers->by_cpu)
        if (reader->has_thread)
            ask(reader);

    uint64_t deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    int failure = 0;
    FOR_EACH (reader, readers->by_cpu) {
        bool has_answered = reader->has_thread && await_answer(reader, deadline_ns);
        FOR_EACH (group, reader->groups)
            failure = target_read_group(readers->target, group->open,
                                        has_answered ? group->readings : NULL)
                          ?: failure;
    }
    return failure;
}

// Whether the kernel offers rdpmc for any group, which takes no thread to find out.
static bool readers_are_offered(const Target *target) {
    const OpenGroup *first = TAILQ_FIRST(&target->groups);
    const OpenGroup *group = NULL;
    TAILQ_FOREACH (group, &target->groups, link) {
        if (!group->plan->multiplexed || group->place.cpu != first->place.cpu)
            continue;
        CLEANUP(mapped_group_close) MappedGroup mapped;
        mapped_group_open(&mapped, group->perf->fds, 1);
        if (mapped_group_is_offered(&mapped))
            return true;
    }
    return false;
}

// The CPU time of all threads for one round. Waking the readers counts against them.
static uint64_t cost_ns(Target *target, Readers *readers) {
    uint64_t start_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    for (int round = 0; round < TRIAL_ROUNDS; round++)
        readers ? readers_read(readers) : target_read(target);
    return (clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start_ns) / TRIAL_ROUNDS;
}

bool readers_use_rdpmc(const Readers *readers) {
    for (size_t cpu = 0; readers && cpu < readers->by_cpu.count; cpu++)
        if (readers->by_cpu.items[cpu].has_trusted_pages)
            return true;
    return false;
}

static bool is_valid(Readers *readers, Error *reason) {
    readers_read(readers);
    if (readers_use_rdpmc(readers)) {
        error_format(reason, "rdpmc, which agreed with read()");
        return true;
    }
    FOR_EACH (reader, readers->by_cpu)
        if (reader->has_wrong_pages)
            error_format(reason, "read(): rdpmc disagreed with it");
    return false;
}

static bool is_cheaper(Target *target, Readers *readers, Error *reason) {
    uint64_t rdpmc_ns = cost_ns(target, readers);
    uint64_t syscall_ns = cost_ns(target, NULL);
    error_format(reason,
                 "%s: a round took %" PRIu64 " ns with rdpmc and %" PRIu64 " ns with read()",
                 rdpmc_ns < syscall_ns ? "rdpmc" : "read()", rdpmc_ns, syscall_ns);
    return rdpmc_ns < syscall_ns;
}

Readers *read_method_choose(Target *target, ReadMethod wanted, Error *reason) {
    error_format(reason, wanted == READ_SYSCALL ? "read(), as configured" : "read(): " NOT_OFFERED);
    // Asked for by name, readers stay even without rdpmc: a local read() interrupts no other CPU.
    bool is_forced = wanted == READ_RDPMC && KEEPS_READERS;
    if (wanted == READ_SYSCALL || !(is_forced || readers_are_offered(target)))
        return NULL;
    Readers *readers = readers_start(target);
    bool valid = readers && is_valid(readers, reason);
    if (!is_forced && !(valid && is_cheaper(target, readers, reason)))
        readers_stop(&readers);
    return readers;
}
