// Sleeps in a known way: blocker CGROUP_DIRECTORY WAY MILLISECONDS [FILE]
// It prints for how long by its own account: the time in which it neither ran nor waited for a CPU.
// With 0 milliseconds it sleeps until it is killed.
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/macros.h"
#include "schedstat.h"

enum { MIXED_THREADS = 4 };

static const char *cgroup;
static const char *file;
static uint64_t length_ns;
static int64_t asleep_at_start_ns;

static int checked(int result, const char *what) {
    if (result < 0)
        err(EXIT_FAILURE, "%s", what);
    return result;
}

static void read_proc(const char *path, char *text, size_t size) {
    CLEANUP(close_fd) int fd = checked(open(path, O_RDONLY), path);
    text[checked((int)read(fd, text, size - 1), path)] = '\0';
}

// Unlike its CPU time, this has what a hypervisor steals, as it does to write to the disk.
static uint64_t on_cpu_ns(void) {
    static int fd;
    struct perf_event_attr attr = {
        .size = sizeof attr, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK};
    if (!fd)
        fd = checked((int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0), "task-clock");
    uint64_t ns = 0;
    checked((int)read(fd, &ns, sizeof ns), "task-clock");
    return ns;
}

// A clock that runs only while this process sleeps.
static int64_t asleep_ns(void) {
    uint64_t waited_ns = schedstat_waited_ns();
    return (int64_t)(monotonic_ns() - on_cpu_ns() - waited_ns);
}

static void join_cgroup(const char *directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cgroup.procs", directory);
    CLEANUP(close_fd) int fd = checked(open(path, O_WRONLY), path);
    checked((int)write(fd, "0", 1), path);
}

static void ignore(UNUSED int signal) {
}

// After each way's preparations, which aren't to be counted. A signal breaks the sleep off.
static void begin(void) {
    stay_on_this_cpu();
    on_cpu_ns(); // opening it can sleep
    join_cgroup(cgroup);
    asleep_at_start_ns = asleep_ns();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    struct timeval length = {(time_t)(length_ns / NS_PER_SECOND),
                             (suseconds_t)(length_ns % NS_PER_SECOND / 1000)};
    setitimer(ITIMER_REAL, &(struct itimerval){length, length}, NULL);
    dprintf(STDOUT_FILENO, "started\n");
}

static bool has_slept_enough(void) {
    return asleep_ns() - asleep_at_start_ns >= (int64_t)length_ns;
}

static void read_in_vain(int fd) {
    uint64_t word = 0;
    if (read(fd, &word, sizeof word) >= 0)
        errx(EXIT_FAILURE, "the read didn't block");
}

// A child outside the cgroup, which sleeps in a read of that descriptor until this process ends.
static pid_t start_reader(int fd) {
    pid_t child = checked(fork(), "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        read_in_vain(fd);
        _exit(EXIT_SUCCESS);
    }
    char path[64];
    char status[512] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", child);
    while (!strstr(status, ") S "))
        read_proc(path, status, sizeof status);
    return child;
}

// In few and long sleeps, since schedstat is a little off at each wake-up.
static void on_disk(void) {
    static _Alignas(4096) char block[16 << 20];
    memset(block, 1, sizeof block);
    int fd = checked(open(file, O_WRONLY | O_TMPFILE | O_DIRECT, 0600), file);
    start_reader(checked(eventfd(0, 0), "eventfd")); // so that freeing the file is not counted
    checked((int)pwrite(fd, block, sizeof block, 0), file);
    begin();
    while (!has_slept_enough())
        checked((int)pwrite(fd, block, sizeof block, 0), file);
}

// In a cgroup with a memory.high that it soon passes.
static void on_memory(void) {
    enum { SIZE = 256 << 20 };
    volatile char *memory =
        mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    begin();
    for (size_t offset = 0; offset < SIZE && !has_slept_enough(); offset += 4096)
        memory[offset] = 1;
}

static void on_file_lock(void) {
    int holder = checked(open(file, O_RDONLY), file);
    int waiter = checked(open(file, O_RDONLY), file);
    checked(flock(holder, LOCK_EX), "flock");
    begin();
    flock(waiter, LOCK_EX);
}

// The first reader of a terminal holds a mutex of the kernel while it waits for input.
static void on_kernel_lock(void) {
    int terminal = checked(posix_openpt(O_RDWR | O_NOCTTY), "posix_openpt");
    start_reader(terminal);
    begin();
    read_in_vain(terminal);
}

static void on_futex(void) {
    begin();
    syscall(SYS_futex, &(uint32_t){0}, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
}

static void on_socket(void) {
    int ends[2];
    checked(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");
    begin();
    read_in_vain(ends[0]);
}

static void on_pipe(void) {
    int ends[2];
    checked(pipe(ends), "pipe");
    begin();
    read_in_vain(ends[0]);
}

static void on_epoll(void) {
    int fd = checked(epoll_create1(0), "epoll_create1");
    begin();
    epoll_wait(fd, &(struct epoll_event){0}, 1, -1);
}

static void on_timer(void) {
    begin();
    nanosleep(&(struct timespec){.tv_sec = 3600}, NULL);
}

static void on_child(void) {
    pid_t child = start_reader(checked(eventfd(0, 0), "eventfd"));
    begin();
    waitpid(child, NULL, 0);
}

static void on_eventfd(void) {
    int fd = checked(eventfd(0, 0), "eventfd");
    begin();
    read_in_vain(fd);
}

static void *work_and_sleep(void *lifetime_ns) {
    uint64_t start_ns = monotonic_ns();
    while (monotonic_ns() - start_ns < length_ns) {
        uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + 2 * NS_PER_MS;
        while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns) {
        }
        usleep(4000);
    }
    *(uint64_t *)lifetime_ns = monotonic_ns() - start_ns;
    return NULL;
}

// Threads that work and sleep by turns. FILE is a second cgroup to join, for its quota. This one
// prints the sum of the threads' lifetimes.
static void mixed(void) {
    pthread_t threads[MIXED_THREADS];
    uint64_t lifetimes_ns[MIXED_THREADS];
    join_cgroup(cgroup);
    uint64_t start_ns = monotonic_ns();
    join_cgroup(file);
    for (size_t i = 1; i < MIXED_THREADS; i++)
        pthread_create(&threads[i], NULL, work_and_sleep, &lifetimes_ns[i]);
    work_and_sleep(&lifetimes_ns[0]);
    uint64_t sum_ns = 0;
    for (size_t i = 1; i < MIXED_THREADS; i++) {
        pthread_join(threads[i], NULL);
        sum_ns += lifetimes_ns[i];
    }
    dprintf(STDOUT_FILENO, "seconds %.9f\n", ns_to_seconds(sum_ns + monotonic_ns() - start_ns));
    _exit(EXIT_SUCCESS);
}

static const struct {
    const char *name;
    void (*run)(void);
} ways[] = {
    {"disk", on_disk},   {"memory", on_memory}, {"flock", on_file_lock}, {"mutex", on_kernel_lock},
    {"futex", on_futex}, {"socket", on_socket}, {"pipe", on_pipe},       {"epoll", on_epoll},
    {"timer", on_timer}, {"child", on_child},   {"mixed", mixed},        {"eventfd", on_eventfd},
};

int main(int argc, char **argv) {
    if (argc < 4)
        errx(EXIT_FAILURE, "usage: blocker CGROUP_DIRECTORY WAY MILLISECONDS [FILE]");
    cgroup = argv[1];
    length_ns = strtoull(argv[3], NULL, 10) * NS_PER_MS;
    file = argv[4];
    for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
        if (strcmp(ways[i].name, argv[2]) == 0) {
            ways[i].run();
            dprintf(STDOUT_FILENO, "seconds %.9f\n",
                    (double)(asleep_ns() - asleep_at_start_ns) / 1e9);
            return EXIT_SUCCESS;
        }
    }
    errx(EXIT_FAILURE, "unknown way %s", argv[2]);
}
