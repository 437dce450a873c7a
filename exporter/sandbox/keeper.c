#include "exporter/sandbox/keeper.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/passing.h"
#include "collectors/helper/file_bans.h"
#include "collectors/helper/opener.h"
#include "collectors/helper/unwinder.h"
#include "exporter/sandbox/syscall_filter.h"

#define OPENER_CAPABILITIES                                                                        \
    (CAPABILITY(CAP_SYS_PTRACE) | CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYSLOG) |       \
     CAPABILITY(CAP_CHECKPOINT_RESTORE))

typedef struct {
    int fds[2];
} SocketPair;

static int open_pair(SocketPair *pair, int type) {
    return socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair->fds) < 0 ? last_error() : 0;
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

static void enter_child(const char *name, const UnwinderSettings *settings) {
    prctl(PR_SET_NAME, name);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    self_avoid_cpus(&settings->excluded_cpus);
}

static void run_opener(int socket, const UnwinderSettings *settings, const HostPaths *paths) {
    enter_child("stack-opener", settings);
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
        setrlimit(RLIMIT_DATA, &(struct rlimit){most, most});
}

static void run_unwinder(int socket, int opener, int memory, const UnwinderSettings *settings) {
    enter_child("stack-unwinder", settings);
    const char *queue = mmap(NULL, settings->queue_bytes, PROT_READ, MAP_SHARED, memory, 0);
    close_all_but(socket, opener);
    limit_memory(settings->memory_bytes);
    // A core dump would have the workloads' stacks in it.
    prctl(PR_SET_DUMPABLE, 0);
    opener_connect(opener);
    if (queue != MAP_FAILED && self_use_capabilities(0, true) == 0 &&
        syscall_filter_load_for_helper(false) == 0)
        unwinder_serve(socket, queue, settings);
}

// Each is 0 while it doesn't run.
typedef struct {
    pid_t opener;
    pid_t unwinder;
} Children;

static int fork_children(Children *children, int exporter_socket, int memory,
                         const UnwinderSettings *settings, const HostPaths *paths) {
    CLEANUP(close_pair) SocketPair between = {{-1, -1}};
    TRY(open_pair(&between, SOCK_SEQPACKET));
    pid_t pid = fork();
    if (pid < 0)
        return last_error();
    if (pid == 0) {
        run_opener(between.fds[0], settings, paths);
        _exit(0);
    }
    children->opener = pid;

    pid = fork();
    if (pid < 0)
        return last_error();
    if (pid == 0) {
        run_unwinder(exporter_socket, between.fds[1], memory, settings);
        _exit(0);
    }
    children->unwinder = pid;
    return 0;
}

// Sends the exporter a socket to the unwinder and the memory of their queue, or else the error.
static void start_children(Children *children, int exporter, const UnwinderSettings *settings,
                           const HostPaths *paths) {
    CLEANUP(close_pair) SocketPair pair = {{-1, -1}};
    CLEANUP(close_fd) int memory = memfd_create("stacks", MFD_CLOEXEC);
    int result = 0;
    if (memory < 0 || ftruncate(memory, (off_t)settings->queue_bytes) < 0)
        result = last_error();
    if (result == 0)
        result = open_pair(&pair, SOCK_STREAM);
    if (result == 0)
        result = fork_children(children, pair.fds[1], memory, settings, paths);
    passing_send(exporter, result, (int[]){pair.fds[0], memory}, 2);
}

// Nothing is reaped before it has been killed, so a pid can't have passed to another process. One
// that hangs in the kernel is reaped some later time.
static void end_children(Children *children) {
    if (children->opener)
        kill(children->opener, SIGKILL);
    if (children->unwinder)
        kill(children->unwinder, SIGKILL);
    *children = (Children){0};
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static void run_keeper(int exporter, const HostPaths *paths) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL); // they may be sent to the whole group
    prctl(PR_SET_NAME, "stack-keeper");
    close_all_but(exporter, -1);
    if (self_use_capabilities(OPENER_CAPABILITIES, true) < 0 || file_bans_open() < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return;
    Children children = {0};
    for (StartRequest request; recv(exporter, &request, sizeof request, 0) == sizeof request;) {
        end_children(&children);
        file_bans_update(request.is_after_failure);
        // The list ends with an empty string, whatever the exporter has sent.
        char *dirs = request.settings.debug_dirs;
        memset(dirs + sizeof request.settings.debug_dirs - 2, 0, 2);
        start_children(&children, exporter, &request.settings, paths);
    }
    end_children(&children);
}

int keeper_start(Keeper *keeper, const HostPaths *paths, Error *error) {
    CLEANUP(close_pair) SocketPair pair = {{-1, -1}};
    pid_t pid = open_pair(&pair, SOCK_SEQPACKET) == 0 ? fork() : -1;
    if (pid < 0)
        return FAIL(error, last_error(),
                    "can't start the helper processes for stacks: %s; allow three more processes "
                    "(TasksMax=, pids.max)",
                    strerror(errno));
    if (pid == 0) {
        run_keeper(pair.fds[1], paths);
        _exit(0);
    }
    *keeper = (Keeper){.socket = take_fd(&pair.fds[0])};
    return 0;
}

const char *keeper_shortcoming(void) {
    if (!self_has_capability(CAP_SYS_PTRACE) || !self_has_capability(CAP_DAC_READ_SEARCH))
        return "other users' programs can't be read, so their stacks are [truncated]; grant "
               "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
    if (!self_has_capability(CAP_SYSLOG))
        return "the kernel's functions may have no names; grant CAP_SYSLOG";
    return NULL;
}
