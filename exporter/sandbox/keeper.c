#include "exporter/sandbox/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/passing.h"
#include "collectors/helper/client.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/opener.h"
#include "collectors/helper/unwinder.h"
#include "collectors/linux/host/self.h"
#include "exporter/sandbox/syscall_filter.h"

#define OPENER_CAPABILITIES                                                                        \
    (CAPABILITY(CAP_SYS_PTRACE) | CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYSLOG) |       \
     CAPABILITY(CAP_CHECKPOINT_RESTORE))

typedef struct {
    int fds[2];
} SocketPair;

static int open_pair(SocketPair *pair) {
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair->fds) < 0 ? last_error() : 0;
}

static void close_pair(SocketPair *pair) {
    close_fd(&pair->fds[0]);
    close_fd(&pair->fds[1]);
}

// The sanitizers report on stderr.
static void close_all_but(int kept, int also_kept) {
    CLEANUP(close_dir) DIR *dir = opendir("/proc/self/fd");
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd != kept && fd != also_kept && fd != dirfd(dir) &&
            !(SANITIZED && fd == STDERR_FILENO))
            close(fd);
    }
}

static void enter_child(const char *name) {
    prctl(PR_SET_NAME, name);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void run_opener(int socket, int memory, const UnwinderSettings *settings,
                       const HostPaths *paths) {
    enter_child("stack-opener");
    Vouched *vouched = mmap(NULL, sizeof *vouched, PROT_READ | PROT_WRITE, MAP_SHARED, memory,
                            (off_t)settings->queue_bytes);
    if (vouched != MAP_FAILED)
        gate_allow((RuntimeSet)settings->runtimes, vouched);
    close_all_but(socket, -1);
    if (syscall_filter_load_for_helper(true) == 0)
        opener_serve(socket, paths);
}

// 0 if it can't be read. The file has no bound on its size, since it lists groups and CPUs.
static uint64_t own_data_bytes(void) {
    CLEANUP(buffer_free) Buffer status = {0};
    file_read("/proc/self/status", 1 << 20, &status);
    const char *line = strstr(buffer_string(&status), "VmData:");
    return line ? strtoull(line + strlen("VmData:"), NULL, 10) << 10 : 0;
}

// The libraries allocate without asking the budget, so the kernel enforces it too.
static void limit_memory(uint64_t bytes) {
    rlim_t most = own_data_bytes() + bytes;
    if (!SANITIZED)
        setrlimit(RLIMIT_DATA, &(struct rlimit){.rlim_cur = most, .rlim_max = most});
}

// All but the filter, for a helper that parses.
static int confine_parser(uint64_t memory_bytes) {
    limit_memory(memory_bytes);
    prctl(PR_SET_DUMPABLE, 0); // a core dump would have the workloads' stacks or files in it
    return self_use_capabilities(0, true);
}

static void run_unwinder(int socket, int opener, int memory, const UnwinderSettings *settings) {
    enter_child("stack-unwinder");
    const char *queue = mmap(NULL, settings->queue_bytes, PROT_READ, MAP_SHARED, memory, 0);
    close_all_but(socket, opener);
    opener_connect(opener);
    if (queue != MAP_FAILED && confine_parser(settings->memory_bytes) == 0 &&
        syscall_filter_load_for_helper(false) == 0)
        unwinder_serve(socket, queue, settings);
}

static void run_reader(int socket) {
    enum { LIBELF_MIB = 32 };
    enter_child("probe-reader");
    close_all_but(socket, -1);
    // This ends one that hangs. Under the filter it can neither cancel nor catch the signal.
    signal(SIGALRM, SIG_DFL);
    alarm(READER_SECONDS + 1);
    // Where the host allows no filter, probes go on as the exporter does, which has warned of that.
    if (confine_parser((uint64_t)(MAX_SEARCH_MIB + LIBELF_MIB) << 20) == 0 &&
        syscall_filter_load_for_helper(false) != -ENOMEM)
        reader_serve(socket);
}

// The file goes straight to the reader: even closing it could make the keeper hang.
static void start_reader(int socket) {
    pid_t pid = fork();
    if (pid == 0) {
        run_reader(socket);
        _exit(0);
    }
    int result = pid < 0 ? last_error() : 0;
    passing_send(socket, &result, sizeof result, -1);
}

// Each is 0 unless it has yet to be reaped, so its pid can't have passed to another process.
typedef struct {
    pid_t opener;
    pid_t unwinder;
} StackHelpers;

// Returns the memory of the unwinder's queue.
static int start_stack_helpers(StackHelpers *helpers, int socket, const UnwinderSettings *settings,
                               const HostPaths *paths) {
    CLEANUP(close_fd) int memory = memfd_create("stacks", MFD_CLOEXEC);
    if (memory < 0 || ftruncate(memory, (off_t)(settings->queue_bytes + sizeof(Vouched))) < 0)
        return last_error();
    CLEANUP(close_pair) SocketPair between = {{-1, -1}};
    TRY(open_pair(&between));
    pid_t pid = fork();
    if (pid < 0)
        return last_error();
    if (pid == 0) {
        run_opener(between.fds[0], memory, settings, paths);
        _exit(0);
    }
    helpers->opener = pid;

    pid = fork();
    if (pid < 0)
        return last_error();
    if (pid == 0) {
        run_unwinder(socket, between.fds[1], memory, settings);
        _exit(0);
    }
    helpers->unwinder = pid;
    return take_fd(&memory);
}

static void end_stack_helpers(StackHelpers *helpers) {
    if (helpers->opener)
        kill(helpers->opener, SIGKILL);
    if (helpers->unwinder)
        kill(helpers->unwinder, SIGKILL);
    *helpers = (StackHelpers){0};
}

static void replace_stack_helpers(StackHelpers *helpers, int socket, KeeperRequest *request,
                                  const HostPaths *paths) {
    end_stack_helpers(helpers);
    file_bans_update(request->is_after_failure);
    // The list ends with an empty string, whatever the exporter has sent.
    UnwinderSettings *settings = &request->settings;
    memset(settings->debug_dirs + sizeof settings->debug_dirs - 2, 0, 2);
    CLEANUP(close_fd) int memory = start_stack_helpers(helpers, socket, settings, paths);
    passing_send_opened(socket, memory);
}

static void reap(StackHelpers *helpers) {
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        if (pid == helpers->unwinder)
            helpers->unwinder = 0;
        if (pid != helpers->opener)
            continue;
        // The unwinder is of no use alone. Once it has ended, the exporter asks for a new pair.
        helpers->opener = 0;
        end_stack_helpers(helpers);
    }
}

static void interrupt_wait(UNUSED int signal) {
}

static void serve_requests(int exporter, const HostPaths *paths, bool has_stacks) {
    // SIGCHLD comes only while the keeper waits. The others may be sent to the whole group.
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    sigaddset(&blocked, SIGQUIT);
    sigset_t while_waiting = blocked;
    sigaddset(&blocked, SIGCHLD);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGCHLD, interrupt_wait);

    CLEANUP(end_stack_helpers) StackHelpers helpers = {0};
    for (;;) {
        reap(&helpers);
        if (ppoll(&(struct pollfd){.fd = exporter, .events = POLLIN}, 1, NULL, &while_waiting) < 0)
            continue;
        KeeperRequest request;
        CLEANUP(close_fd) int socket = -1;
        if (passing_receive(exporter, &request, sizeof request, &socket) < 0)
            return;
        sched_setaffinity(0, sizeof request.cpus, (cpu_set_t *)&request.cpus);
        if (request.kind == HELPER_READER)
            start_reader(socket);
        else if (has_stacks)
            replace_stack_helpers(&helpers, socket, &request, paths);
    }
}

static void run_keeper(int exporter, const HostPaths *paths, bool has_stacks) {
    prctl(PR_SET_NAME, "helper-keeper");
    close_all_but(exporter, -1);
    if (self_use_capabilities(has_stacks ? OPENER_CAPABILITIES : 0, true) == 0 &&
        file_bans_open() == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        serve_requests(exporter, paths, has_stacks);
}

pid_t keeper_start(const HostPaths *paths, bool has_stacks) {
    CLEANUP(close_pair) SocketPair pair = {{-1, -1}};
    TRY(open_pair(&pair));
    pid_t pid = fork();
    if (pid < 0)
        return last_error();
    if (pid == 0) {
        run_keeper(pair.fds[1], paths, has_stacks);
        _exit(0);
    }
    helper_connect(take_fd(&pair.fds[0]), has_stacks);
    return pid;
}

void keeper_stop(pid_t *keeper) {
    if (*keeper <= 0)
        return;
    helper_disconnect();
    waitpid(*keeper, NULL, 0); // under the filter this fails at once
    *keeper = 0;
}

const char *keeper_shortcoming(void) {
    if (!self_has_capability(CAP_SYS_PTRACE) || !self_has_capability(CAP_DAC_READ_SEARCH))
        return "other users' programs can't be read, so their stacks are [truncated]; grant "
               "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
    if (!self_has_capability(CAP_SYSLOG))
        return "the kernel's functions may have no names; grant CAP_SYSLOG";
    return NULL;
}
