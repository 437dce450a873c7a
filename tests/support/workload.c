// Work of known cost: workload CGROUP_DIRECTORY CPU ACTION [ARGUMENT...]
// It is never built with sanitizers, whose own page faults would spoil the count.
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/macros.h"
#include "collectors/linux/perf/self_check.h"

static long number(const char *text) {
    return strtol(text, NULL, 10);
}

static void join_cgroup(const char *directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cgroup.procs", directory);
    CLEANUP(close_fd) int fd = open(path, O_WRONLY);
    if (fd < 0 || write(fd, "0", 1) < 0)
        err(EXIT_FAILURE, "%s", path);
}

static void pin_to(long cpu) {
    cpu_set_t set = {0};
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) < 0)
        err(EXIT_FAILURE, "CPU %ld", cpu);
}

static void fault(size_t pages) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = pages * page;
    volatile char *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    for (size_t offset = 0; offset < size; offset += page)
        memory[offset] = 1;
    munmap((void *)memory, size);
}

// faults PAGES
static void touch_pages(char **arguments) {
    fault((size_t)number(arguments[0]));
}

// pace FAULTS_PER_SECOND, for ever; it catches up after a delay
static void pace_faults(char **arguments) {
    uint64_t start_ns = monotonic_ns();
    for (uint64_t done = 0;; usleep(2000))
        for (; done * NS_PER_SECOND < (monotonic_ns() - start_ns) * (uint64_t)number(arguments[0]);
             done++)
            fault(1);
}

// sleeps COUNT MICROSECONDS
static void sleep_often(char **arguments) {
    for (long i = number(arguments[0]); i > 0; i--)
        usleep((useconds_t)number(arguments[1]));
}

// burn MILLISECONDS, of CPU time
static void burn(char **arguments) {
    uint64_t end_ns =
        clock_ns(CLOCK_THREAD_CPUTIME_ID) + (uint64_t)number(arguments[0]) * NS_PER_MS;
    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
        for (volatile int i = 0; i < 20000; i++) {
        }
}

// instructions COUNT, in user mode
static void retire_instructions(char **arguments) {
    run_known_loop((uint64_t)number(arguments[0]) / 2);
}

// getppid COUNT
static void call_getppid(char **arguments) {
    for (long i = number(arguments[0]); i > 0; i--)
        getppid();
}

// batches COUNT, for ever: stops itself, and calls getppid that often each time it is continued
static void call_in_batches(char **arguments) {
    while (raise(SIGSTOP) == 0)
        call_getppid(arguments);
}

// steady FILE: calls getppid every 50 microseconds until the file exists, and prints how often
static void call_steadily(char **arguments) {
    long calls = 0;
    for (; access(arguments[0], F_OK) < 0; calls++) {
        for (uint64_t next_ns = monotonic_ns() + 50000; monotonic_ns() < next_ns;) {
        }
        getppid();
    }
    dprintf(STDOUT_FILENO, "calls %ld\n", calls);
}

// signal PID COUNT: sends SIGURG, which is ignored
static void send_signals(char **arguments) {
    for (long i = number(arguments[1]); i > 0; i--)
        kill((pid_t)number(arguments[0]), SIGURG);
}

// pin CPU
static void pin(char **arguments) {
    pin_to(number(arguments[0]));
}

// writes COUNT BYTES, to /dev/null
static void write_often(char **arguments) {
    static char bytes[65536];
    CLEANUP(close_fd) int fd = open("/dev/null", O_WRONLY);
    for (long i = number(arguments[0]); i > 0; i--)
        if (write(fd, bytes, (size_t)number(arguments[1])) < 0)
            err(EXIT_FAILURE, "write");
}

// name COMMAND
static void rename_self(char **arguments) {
    prctl(PR_SET_NAME, arguments[0]);
}

// exec PROGRAM ARGUMENT...: all the rest is that program's
static void execute(char **arguments) {
    execv(arguments[0], arguments);
    err(EXIT_FAILURE, "%s", arguments[0]);
}

// join CGROUP_DIRECTORY
static void join(char **arguments) {
    join_cgroup(arguments[0]);
}

// visit PARENT_DIRECTORY COUNT PAGES: lives in one new child cgroup after another
static void visit_children(char **arguments) {
    char names[2][PATH_MAX];
    for (long i = 0; i < number(arguments[1]); i++) {
        snprintf(names[i % 2], PATH_MAX, "%s/child%ld", arguments[0], i);
        if (mkdir(names[i % 2], 0755) < 0)
            err(EXIT_FAILURE, "%s", names[i % 2]);
        join_cgroup(names[i % 2]);
        fault((size_t)number(arguments[2]));
        if (i > 0)
            rmdir(names[(i - 1) % 2]);
    }
    join_cgroup(arguments[0]);
    rmdir(names[(number(arguments[1]) - 1) % 2]);
}

// await FILE: sleeps until it exists
static void await_file(char **arguments) {
    while (access(arguments[0], F_OK) < 0)
        usleep(2000);
}

static void *await_then_fault(void *data) {
    char **arguments = data;
    await_file(arguments + 1);
    touch_pages(arguments + 2);
    return NULL;
}

// threads COUNT FILE PAGES: each touches its pages once the file exists
static void fault_in_threads(char **arguments) {
    pthread_t threads[64] = {0};
    for (long i = 0; i < number(arguments[0]); i++)
        pthread_create(&threads[i], NULL, await_then_fault, arguments);
    dprintf(STDOUT_FILENO, "threads\n");
    for (long i = 0; i < number(arguments[0]); i++)
        pthread_join(threads[i], NULL);
}

// fork: a child does the rest, and this process waits for it
static void hand_to_child(UNUSED char **arguments) {
    int status = 0;
    if (fork() != 0)
        _exit(wait(&status) < 0 || status != 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

// detach: a child does the rest, and this process ends, as a daemon's starter does
static void detach(UNUSED char **arguments) {
    if (fork() != 0)
        _exit(EXIT_SUCCESS);
}

// wake ROUNDS CPU: every millisecond, wakes a child that sits on that CPU
static void wake_often(char **arguments) {
    int bell[2];
    char ring = 0;
    if (pipe(bell) < 0)
        err(EXIT_FAILURE, "pipe");
    if (fork() == 0) {
        close(bell[1]);
        pin_to(number(arguments[1]));
        while (read(bell[0], &ring, 1) == 1) {
        }
        _exit(EXIT_SUCCESS);
    }
    for (long i = number(arguments[0]); i > 0 && write(bell[1], &ring, 1) == 1; i--)
        usleep(950);
    close(bell[1]);
    wait(NULL);
}

static void *do_nothing(void *data) {
    return data;
}

// spawn COUNT: threads that end at once
static void spawn_threads(char **arguments) {
    for (long i = number(arguments[0]); i > 0; i--) {
        pthread_t thread;
        pthread_create(&thread, NULL, do_nothing, NULL);
        pthread_join(thread, NULL);
    }
}

static void *burn_in_thread(void *arguments) {
    burn(arguments);
    return NULL;
}

// twins MILLISECONDS: two threads burn that much each
static void burn_twice(char **arguments) {
    pthread_t twin;
    pthread_create(&twin, NULL, burn_in_thread, arguments);
    burn(arguments);
    pthread_join(twin, NULL);
}

// stop
static void stop_self(UNUSED char **arguments) {
    raise(SIGSTOP);
}

// realtime
static void become_realtime(UNUSED char **arguments) {
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) < 0)
        err(EXIT_FAILURE, "sched_setscheduler");
}

// flood CALLS_PER_SECOND SECONDS, of getppid
static void flood(char **arguments) {
    uint64_t rate = (uint64_t)number(arguments[0]);
    uint64_t start_ns = monotonic_ns();
    for (uint64_t done = 0; done < rate * (uint64_t)number(arguments[1]); done++) {
        while (done % 100 == 0 && done * NS_PER_SECOND > (monotonic_ns() - start_ns) * rate) {
        }
        getppid();
    }
}

// pingpong ROUNDS PARTNER_CGROUP_DIRECTORY: on one CPU, two switches a round
static void ping_pong(char **arguments) {
    int there[2];
    int back[2];
    char ball = 0;
    if (pipe(there) < 0 || pipe(back) < 0)
        err(EXIT_FAILURE, "pipe");
    if (fork() == 0) {
        close(there[1]);
        join_cgroup(arguments[1]);
        while (read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1) {
        }
        _exit(EXIT_SUCCESS);
    }
    close(back[1]);
    for (long i = number(arguments[0]); i > 0; i--)
        if (write(there[1], &ball, 1) != 1 || read(back[0], &ball, 1) != 1)
            errx(EXIT_FAILURE, "the partner has gone");
    close(there[1]);
    wait(NULL);
}

// span MICROSECONDS CPU: calls getppid, moves to that CPU, sleeps, and calls getpgid. Prints the
// least and the most seconds that can lie between the two calls.
static void make_span(char **arguments) {
    uint64_t before_ns = monotonic_ns();
    getppid();
    uint64_t started_ns = monotonic_ns();
    pin_to(number(arguments[1]));
    usleep((useconds_t)number(arguments[0]));
    uint64_t ending_ns = monotonic_ns();
    getpgid(0);
    dprintf(STDOUT_FILENO, "span %.9f %.9f\n", ns_to_seconds(ending_ns - started_ns),
            ns_to_seconds(monotonic_ns() - before_ns));
}

// calls NUMBER FIRST COUNT: makes that system call with the argument FIRST, FIRST + 1 and so on
static void call_by_number(char **arguments) {
    for (long i = 0; i < number(arguments[2]); i++)
        syscall(number(arguments[0]), number(arguments[1]) + i, 0L, 0L);
}

// fsyncs COUNT, of a file in memory
static void sync_often(char **arguments) {
    CLEANUP(close_fd) int fd = memfd_create("synced", 0);
    for (long i = number(arguments[0]); i > 0; i--)
        if (fsync(fd) < 0)
            err(EXIT_FAILURE, "fsync");
}

// blocks DEVICE COUNT direct|cached: writes that many of 4 KiB, with a gap after each
static void write_blocks(char **arguments) {
    static char block[4096] __attribute__((aligned(4096)));
    int flags = strcmp(arguments[2], "direct") == 0 ? O_DIRECT | O_DSYNC : 0;
    CLEANUP(close_fd) int fd = open(arguments[0], O_WRONLY | flags);
    for (long i = 0; i < number(arguments[1]); i++)
        if (pwrite(fd, block, sizeof block, (2 * i + 1) * (long)sizeof block) < 0)
            err(EXIT_FAILURE, "%s", arguments[0]);
}

// alarms BY_TIMER BY_ITSELF: gets SIGALRM that often from a timer's interrupt, which finds it
// running, and then sends it to itself
static void take_alarms(char **arguments) {
    sigset_t alarm = {0};
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    for (long i = 0; i < number(arguments[0]) + number(arguments[1]); i++) {
        if (i < number(arguments[0]))
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
        else
            raise(SIGALRM);
        while (sigtimedwait(&alarm, NULL, &(struct timespec){0}) < 0) {
        }
    }
}

static void *call_under_a_name(void *data) {
    char **arguments = data;
    rename_self(arguments);
    call_getppid(arguments + 1);
    return NULL;
}

// helper COMMAND COUNT: a thread of that name calls getppid that often
static void call_in_a_thread(char **arguments) {
    pthread_t helper;
    pthread_create(&helper, NULL, call_under_a_name, arguments);
    pthread_join(helper, NULL);
}

static const struct {
    const char *name;
    int argument_count;
    void (*run)(char **arguments);
} actions[] = {
    {"faults", 1, touch_pages},
    {"pace", 1, pace_faults},
    {"sleeps", 2, sleep_often},
    {"burn", 1, burn},
    {"name", 1, rename_self},
    {"exec", 1, execute},
    {"join", 1, join},
    {"await", 1, await_file},
    {"threads", 3, fault_in_threads},
    {"fork", 0, hand_to_child},
    {"detach", 0, detach},
    {"visit", 3, visit_children},
    {"wake", 2, wake_often},
    {"flood", 2, flood},
    {"getppid", 1, call_getppid},
    {"batches", 1, call_in_batches},
    {"steady", 1, call_steadily},
    {"signal", 2, send_signals},
    {"pin", 1, pin},
    {"writes", 2, write_often},
    {"instructions", 1, retire_instructions},
    {"pingpong", 2, ping_pong},
    {"spawn", 1, spawn_threads},
    {"twins", 1, burn_twice},
    {"span", 2, make_span},
    {"calls", 3, call_by_number},
    {"fsyncs", 1, sync_often},
    {"blocks", 3, write_blocks},
    {"alarms", 2, take_alarms},
    {"helper", 2, call_in_a_thread},
    {"stop", 0, stop_self},
    {"realtime", 0, become_realtime},
};

static char **run_action(char **arguments) {
    for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
        if (strcmp(actions[i].name, arguments[0]) == 0) {
            actions[i].run(arguments + 1);
            return arguments + 1 + actions[i].argument_count;
        }
    }
    errx(EXIT_FAILURE, "unknown action %s", arguments[0]);
}

static long switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

int main(int argc, char **argv) {
    if (argc < 4)
        errx(EXIT_FAILURE, "usage: workload CGROUP_DIRECTORY CPU ACTION [ARGUMENT...]");
    if (number(argv[2]) >= 0)
        pin_to(number(argv[2]));
    if (argv[1][0])
        join_cgroup(argv[1]);
    dprintf(STDOUT_FILENO, "started\n");
    uint64_t wall_ns = monotonic_ns();
    uint64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    long switches_before = switches();
    for (char **arguments = argv + 3; *arguments;)
        arguments = run_action(arguments);
    dprintf(STDOUT_FILENO, "used %.9f %ld %.9f\n",
            ns_to_seconds(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns),
            switches() - switches_before, ns_to_seconds(monotonic_ns() - wall_ns));
    return EXIT_SUCCESS;
}
