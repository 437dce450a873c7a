// A workload for profiles, built without frame pointers. It does the actions on its command line in
// turn, and at its end prints the time that it has measured in each of three functions. Built with
// -DLIBRARY=NAME, it is a library with the function `run`, which spins in NAME.
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/macros.h"
#include "schedstat.h"

// Each stays a function of its own, with a frame of its own.
#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif
#define NO_TAIL_CALL() __asm__ volatile("")

// Returns the CPU time. Looking at the clock takes a few thousandths of it.
static inline __attribute__((always_inline)) uint64_t spin(long ms) {
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t spent_ns = 0;
    for (; spent_ns < (uint64_t)ms * NS_PER_MS;
         spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns)
        for (int i = 0; i < 1000000; i++)
            __asm__ volatile("");
    return spent_ns;
}

#ifdef LIBRARY
static APART void LIBRARY(long ms) {
#ifdef ABSURD_REGISTER
    __asm__ volatile(".cfi_same_value 100000000");
#endif
    spin(ms);
}

void run(long ms) {
    LIBRARY(ms);
    NO_TAIL_CALL();
}
#else
static uint64_t measured_ns[3];

// Each of the three can spin, touch new pages or sleep.
typedef enum { SPIN, TOUCH, SLEEP } Work;

static inline __attribute__((always_inline)) uint64_t do_work(Work work, long amount) {
    if (work == SPIN)
        return spin(amount);
    uint64_t start_ns = monotonic_ns();
    if (work == SLEEP) {
        poll(NULL, 0, (int)amount);
        return monotonic_ns() - start_ns;
    }
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = (size_t)amount * page;
    volatile char *bytes = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)bytes, size, MADV_NOHUGEPAGE);
    for (size_t offset = 0; offset < size; offset += page)
        bytes[offset] = 1;
    munmap((void *)bytes, size);
    return 0;
}

static APART void profiled_first(Work work, long amount) {
    measured_ns[0] += do_work(work, amount);
}

static APART void profiled_second(Work work, long amount) {
    measured_ns[1] += do_work(work, amount);
}

static APART void profiled_third(Work work, long amount) {
    measured_ns[2] += do_work(work, amount);
}

// Shares of 3, 2 and 1.
static APART void profiled_all(Work work, long rounds, long unit) {
    for (long i = 0; i < rounds; i++) {
        profiled_first(work, 3 * unit);
        profiled_second(work, 2 * unit);
        profiled_third(work, unit);
    }
}

// Returns the CPU time.
static inline __attribute__((always_inline)) uint64_t spin_until(uint64_t end_ns) {
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    while (monotonic_ns() < end_ns)
        continue;
    return clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

static APART void profiled_early(uint64_t end_ns) {
    measured_ns[0] += spin_until(end_ns);
}

static APART void profiled_late(uint64_t end_ns) {
    measured_ns[1] += spin_until(end_ns);
}

// Locked to the clock, for 1.5 s of CPU time: 40% of each period is early, and the rest late.
static APART void profiled_periodic(uint64_t period_ns) {
    while (measured_ns[0] + measured_ns[1] < 1500 * NS_PER_MS) {
        uint64_t start_ns = monotonic_ns() / period_ns * period_ns;
        profiled_early(start_ns + period_ns * 2 / 5);
        profiled_late(start_ns + period_ns);
    }
}

// Forty functions, profiled_10 to profiled_49.
#define TEN(each, n)                                                                               \
    each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)        \
        each(n##8) each(n##9)
#define FORTY(each) TEN(each, 1) TEN(each, 2) TEN(each, 3) TEN(each, 4)
#define DEFINE(n)                                                                                  \
    static APART void profiled_##n(void) {                                                         \
        spin(5);                                                                                   \
    }
#define LIST(n) profiled_##n,
FORTY(DEFINE)
static void (*const forty[])(void) = {FORTY(LIST)};

static APART void profiled_big_frame(long ms) {
    char frame[120 << 10];
    __asm__ volatile("" : : "r"(frame) : "memory");
    profiled_first(SPIN, ms);
    NO_TAIL_CALL();
}

#define FOR_CPU_TIME(ms)                                                                           \
    for (uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + (uint64_t)(ms)*NS_PER_MS;           \
         clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns;)

static APART void profiled_clock(long ms) {
    FOR_CPU_TIME(ms)
    for (int i = 0; i < 1000; i++)
        monotonic_ns();
}

// Under LD_BIND_NOT, each call goes through the loader.
static APART void profiled_lazy(long ms) {
    FOR_CPU_TIME(ms)
    for (int i = 0; i < 1000; i++)
        rand_r(&(unsigned){1});
}

static APART void profiled_vfork(long ms) {
    FOR_CPU_TIME(ms) {
        pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
        if (child == 0)
            _exit(0);
        waitpid(child, NULL, 0);
    }
}

static long callback_ms;

static APART void profiled_callback(UNUSED int signal) {
    profiled_first(SPIN, callback_ms);
    NO_TAIL_CALL();
}

static APART void profiled_raise(void) {
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = profiled_callback}, NULL);
    raise(SIGUSR2);
    NO_TAIL_CALL();
}

// Code without a file, which calls back. That of Python keeps no frame pointer.
static APART void profiled_jit(const char *name) {
#ifdef __x86_64__
    static const uint8_t framed[16] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    static const uint8_t python[16] = {0x48, 0x83, 0xec, 8, 0xff, 0xd7, 0x48, 0x83, 0xc4, 8, 0xc3};
    const void *code = strncmp(name, "py::", 4) == 0 ? python : framed;
#else
    static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
    const void *code = framed;
#endif
    __asm__ volatile("" : : "r"(__builtin_frame_address(0))); // as a JIT's own callers keep one
    static char *memory;
    memory = memory
                 ?: mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(memory, code, sizeof framed);
    __builtin___clear_cache(memory, memory + sizeof framed);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = name[0] ? fopen(path, "a") : NULL;
    if (map) {
        fprintf(map, "%p %zx %s\n", (void *)memory, sizeof framed, name);
        fclose(map);
    }
    ((void (*)(void (*)(int)))memory)(profiled_callback);
    NO_TAIL_CALL();
}

static APART void profiled_library(const char *path, bool unloads) {
#ifndef STATIC
    void *library = dlopen(path, RTLD_NOW);
    void (*run)(long ms) = library ? (void (*)(long))dlsym(library, "run") : NULL;
    if (!run)
        exit(1);
    printf("loaded at %p\n", (void *)run);
    run(callback_ms);
    if (unloads)
        dlclose(library);
#endif
}

static APART void *profiled_sleeper(void *first_ms) {
    for (long ms = (long)first_ms;; ms = 1000)
        poll(NULL, 0, (int)ms);
    return NULL;
}

static APART void *profiled_idler(UNUSED void *data) {
    for (;;)
        pause();
    return NULL;
}

static pthread_mutex_t never_released = PTHREAD_MUTEX_INITIALIZER;

static APART void *profiled_hang(UNUSED void *data) {
    pthread_mutex_lock(&never_released);
    NO_TAIL_CALL();
    return NULL;
}

// Its frame is larger than a sample's copy of the stack.
static APART void *profiled_deep_hang(void *data) {
    char frame[80 << 10];
    __asm__ volatile("" : : "r"(frame) : "memory");
    profiled_hang(data);
    NO_TAIL_CALL();
    return NULL;
}

// The time so far in which this thread has neither run nor waited for a CPU, from some origin.
static uint64_t blocked_clock_ns(void) {
    uint64_t waited_ns = schedstat_waited_ns();
    return monotonic_ns() - clock_ns(CLOCK_THREAD_CPUTIME_ID) - waited_ns;
}

static uint64_t naps_ns;
static uint64_t work_between_naps_ns;

static inline __attribute__((always_inline)) uint64_t take_naps(uint64_t nap_ns, uint64_t total_ns,
                                                                uint64_t work_ns) {
    prctl(PR_SET_TIMERSLACK, 1);
    struct timespec nap = ns_to_timespec(nap_ns);
    uint64_t before_ns = blocked_clock_ns();
    for (uint64_t end_ns = monotonic_ns() + total_ns; monotonic_ns() < end_ns;) {
        nanosleep(&nap, NULL);
        for (uint64_t until_ns = monotonic_ns() + work_ns; monotonic_ns() < until_ns;)
            continue;
    }
    return blocked_clock_ns() - before_ns;
}

static APART void *profiled_naps_50us(UNUSED void *data) {
    measured_ns[0] = take_naps(50000, naps_ns, work_between_naps_ns);
    return NULL;
}

static APART void *profiled_naps_5ms(UNUSED void *data) {
    measured_ns[1] = take_naps(5 * NS_PER_MS, naps_ns / 2, 0);
    return NULL;
}

static APART void *profiled_naps_5s(UNUSED void *data) {
    stay_on_this_cpu();
    measured_ns[2] = take_naps(5 * NS_PER_SECOND, naps_ns * 3 / 4, 0);
    return NULL;
}

// In three threads at once.
static void nap_for(long seconds) {
    void *(*const functions[])(void *) = {profiled_naps_50us, profiled_naps_5ms, profiled_naps_5s};
    pthread_t threads[ARRAY_SIZE(functions)];
    naps_ns = (uint64_t)seconds * NS_PER_SECOND;
    for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
        if (pthread_create(&threads[i], NULL, functions[i], NULL))
            exit(1);
    for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
        pthread_join(threads[i], NULL);
}

static void start_threads(long count, void *(*function)(void *)) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (long i = 0; i < count; i++) // NOLINTNEXTLINE(performance-no-int-to-ptr)
        if (pthread_create(&(pthread_t){0}, &small, function, (void *)(i * 1000 / count)))
            exit(1);
}

static void start_hanging(long count, void *(*function)(void *)) {
    pthread_mutex_lock(&never_released);
    start_threads(count, function);
}

static void hang_on_a_shared_stack(void) {
    enum { SIZE = 128 << 10 };
    pthread_attr_t shared;
    pthread_attr_init(&shared);
    pthread_attr_setstack(
        &shared, mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), SIZE);
    pthread_mutex_lock(&never_released);
    if (pthread_create(&(pthread_t){0}, &shared, profiled_hang, NULL))
        exit(1);
}

static void wait_for_signal(const sigset_t *signals) {
    puts("waiting");
    fflush(stdout);
    sigwait(signals, &(int){0});
}

#define IS(word) (strncmp(action, word "=", sizeof word) == 0)

static APART void profiled_act(const char *action) {
    const char *text = strchrnul(action, '=') + 1;
    long number = text[-1] ? strtol(text, NULL, 10) : 0;
    if (IS("spin") || IS("sleep"))
        profiled_all(IS("spin") ? SPIN : SLEEP, number, 5);
    else if (IS("long_sleep"))
        profiled_all(SLEEP, number, 100);
    else if (IS("first") || IS("touch_first"))
        profiled_first(IS("first") ? SPIN : TOUCH, number);
    else if (IS("second") || IS("touch_second"))
        profiled_second(IS("second") ? SPIN : TOUCH, number);
    else if (IS("forty"))
        for (size_t i = 0; i < (size_t)number * ARRAY_SIZE(forty); i++)
            forty[i % ARRAY_SIZE(forty)]();
    else if (IS("periodic") && number > 0)
        profiled_periodic((uint64_t)number);
    else if (IS("big_frame"))
        profiled_big_frame(number);
    else if (IS("clock"))
        profiled_clock(number);
    else if (IS("lazy"))
        profiled_lazy(number);
    else if (IS("vfork"))
        profiled_vfork(number);
    else if (IS("sleepers"))
        start_threads(number, profiled_sleeper);
    else if (IS("idlers"))
        start_threads(number, profiled_idler);
    else if (IS("hang") || IS("deep_hang"))
        start_hanging(number, IS("hang") ? profiled_hang : profiled_deep_hang);
    else if (IS("shared_hang"))
        hang_on_a_shared_stack();
    else if (IS("work_us")) // between the shortest naps
        work_between_naps_ns = (uint64_t)number * 1000;
    else if (IS("naps"))
        nap_for(number);
    else if (IS("ms")) // for those below
        callback_ms = number;
    else if (IS("signal"))
        profiled_raise();
    else if (IS("jit"))
        profiled_jit(text);
    else if (IS("load") || IS("visit"))
        profiled_library(text, IS("visit"));
    else
        exit(2);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "wait") == 0)
            wait_for_signal(&signals);
        else
            profiled_act(argv[i]);
    }
    printf("measured %f %f %f\n", ns_to_seconds(measured_ns[0]), ns_to_seconds(measured_ns[1]),
           ns_to_seconds(measured_ns[2]));
    return 0;
}
#endif
