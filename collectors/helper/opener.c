#include "collectors/helper/opener.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/passing.h"
#include "collectors/linux/host/processes.h"
#include "collectors/linux/host/roots.h"

typedef struct {
    uint32_t kind;
    uint32_t pid;
    MemoryRange range;
    char path[PATH_MAX]; // sent up to its NUL
} Request;

static int open_under(const char *root, const char *path) {
    CLEANUP(close_fd) int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return root_fd < 0 ? last_error() : root_open_file(root_fd, path);
}

static int open_in_root(const char *procfs, uint32_t pid, const char *path) {
    char root[PATH_MAX] = "/";
    if (pid)
        TRY(path_format(root, "%s/%u/root", procfs, pid));
    return open_under(root, path);
}

static int open_of_process(const char *procfs, uint32_t pid, const char *name, const char *rest) {
    char path[PATH_MAX];
    TRY(path_format(path, "%s/%u/%s%s", procfs, pid, name, rest));
    return root_open_own_file(path);
}

static int only_elf(int opened) {
    CLEANUP(close_fd) int fd = opened;
    TRY(fd);
    char magic[SELFMAG];
    if (pread(fd, magic, sizeof magic, 0) != sizeof magic || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return -ENOEXEC;
    return take_fd(&fd);
}

// The last number on a line of /proc/PID/status, or -1.
static long last_number(const char *status, const char *line_start) {
    const char *line = strstr(status, line_start);
    if (!line)
        return -1;
    const char *tab = memrchr(line, '\t', strcspn(line + 1, "\n") + 1);
    return tab ? strtol(tab + 1, NULL, 10) : -1;
}

// Anyone may write to /tmp, and an earlier process with the same pid may have left its map there.
// `pid` may be any of its threads.
static int open_perf_map(const char *procfs, uint32_t pid) {
    char path[PATH_MAX];
    CLEANUP(buffer_free) Buffer text = {0};
    ProcessFacts process;
    TRY(path_format(path, "%s/%u/status", procfs, pid));
    TRY(file_read(path, 1 << 20, &text));
    long leader = last_number(buffer_string(&text), "\nTgid:");
    TRY(processes_describe(procfs, (pid_t)leader, &process));
    long own_pid = last_number(buffer_string(&text), "\nNStgid:");
    TRY(path_format(path, "/tmp/perf-%ld.map", own_pid > 0 ? own_pid : leader));
    CLEANUP(close_fd) int fd = open_in_root(procfs, pid, path);
    TRY(fd);
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    uint64_t boot_seconds = (clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME)) / NS_PER_SECOND;
    uint64_t start_seconds = boot_seconds + process.start_ticks / (uint64_t)sysconf(_SC_CLK_TCK);
    if (status.st_uid != last_number(buffer_string(&text), "\nUid:") ||
        status.st_mtime + 1 < (time_t)start_seconds)
        return -ESTALE;
    return take_fd(&fd);
}

// Without a procfs of our own pid namespace, a pid would lead to some other process.
static int open_for(const Request *request, const char *procfs, const char *rootfs) {
    const char *path = request->path;
    if (request->kind == OPEN_KERNEL_SYMBOLS)
        return file_open("/proc/kallsyms");
    if (request->kind == OPEN_KERNEL_MODULES)
        return file_open("/proc/modules");
    if (!procfs)
        return -ESRCH;
    switch (request->kind) {
    case OPEN_PROCESS_LIST: {
        int fd = open(procfs, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return fd < 0 ? last_error() : fd;
    }
    case OPEN_MAPS:
        return open_of_process(procfs, request->pid, "maps", "");
    case OPEN_CGROUPS:
        return open_of_process(procfs, request->pid, "cgroup", "");
    case OPEN_PERF_MAP:
        return open_perf_map(procfs, request->pid);
    case OPEN_PROGRAM:
        return only_elf(open_of_process(procfs, request->pid, "exe", ""));
    case OPEN_MAPPING:
        if (path[strspn(path, "0123456789abcdef-")])
            return -EINVAL;
        return only_elf(open_of_process(procfs, request->pid, "map_files/", path));
    case OPEN_IN_ROOT:
        return only_elf(open_in_root(procfs, request->pid, path));
    case OPEN_IN_ROOTFS:
        return only_elf(open_under(rootfs, path));
    default:
        return -EINVAL;
    }
}

// The result, and then the bytes.
typedef struct {
    int result;
    char bytes[MAX_READ_BYTES];
} ReadAnswer;

static void answer_read(int socket, const Request *request, const char *procfs) {
    ReadAnswer answer;
    answer.result = gate_read(procfs, request->pid, request->range, answer.bytes);
    size_t size = offsetof(ReadAnswer, bytes) + (answer.result == 0 ? request->range.size : 0);
    send(socket, &answer, size, MSG_NOSIGNAL);
}

void opener_serve(int socket, const HostPaths *paths) {
    const char *procfs = NULL;
    if (processes_share_our_pids("/proc"))
        procfs = "/proc";
    else if (processes_share_our_pids(paths->procfs))
        procfs = paths->procfs;
    for (;;) {
        Request request = {0};
        if (recv(socket, &request, sizeof request - 1, 0) <= 0)
            return;
        if (request.kind == READ_MEMORY) {
            answer_read(socket, &request, procfs);
            continue;
        }
        CLEANUP(close_fd) int fd = open_for(&request, procfs, paths->rootfs);
        if (passing_send_opened(socket, fd) < 0)
            return;
    }
}

static int opener_socket = -1;

void opener_connect(int socket) {
    opener_socket = socket;
}

int opener_open(OpenKind kind, uint32_t pid, const char *path) {
    Request request = {.kind = kind, .pid = pid};
    TRY(path_format(request.path, "%s", path));
    size_t size = offsetof(Request, path) + strlen(path);
    if (send(opener_socket, &request, size, MSG_NOSIGNAL) < 0)
        return last_error();
    return passing_receive_opened(opener_socket);
}

int opener_read(uint32_t pid, MemoryRange range, void *into) {
    Request request = {.kind = READ_MEMORY, .pid = pid, .range = range};
    ReadAnswer answer;
    if (send(opener_socket, &request, offsetof(Request, path), MSG_NOSIGNAL) < 0 ||
        recv(opener_socket, &answer, sizeof answer, 0) < (ssize_t)sizeof answer.result)
        return -EPIPE;
    if (answer.result == 0)
        memcpy(into, answer.bytes, range.size);
    return answer.result;
}
