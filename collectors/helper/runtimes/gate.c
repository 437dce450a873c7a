#include "collectors/helper/runtimes/gate.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"

// Each may be a second ahead. A check of a process counts as that many bytes.
enum { BYTES_PER_SECOND = 64 << 20, PROCESS_BYTES_PER_SECOND = 16 << 20, CHECK_BYTES = 256 << 10 };
enum { OPEN_PROCESSES = 64, PACE_SLOTS = 1024 };

typedef struct {
    uint32_t pid; // 0 if it is free
    uint32_t serial;
    int fd;
    uint64_t used_ns;
} OpenMemory;

static RuntimeSet allowed;
static Vouched *vouched_for;
static OpenMemory opened[OPEN_PROCESSES];

void gate_allow(RuntimeSet runtimes, Vouched *vouched) {
    allowed = runtimes;
    vouched_for = vouched;
}

static bool charge(uint64_t *paid_until_ns, uint64_t bytes, uint64_t bytes_per_second) {
    uint64_t now_ns = monotonic_ns();
    if (*paid_until_ns > now_ns + NS_PER_SECOND)
        return false;
    *paid_until_ns = MAX(*paid_until_ns, now_ns) + bytes * NS_PER_SECOND / bytes_per_second;
    return true;
}

static bool is_within_caps(uint32_t pid, uint64_t bytes) {
    static uint64_t all_ns;
    static uint64_t each_ns[PACE_SLOTS];
    return charge(&each_ns[pid % PACE_SLOTS], bytes, PROCESS_BYTES_PER_SECOND) &&
           charge(&all_ns, bytes, BYTES_PER_SECOND);
}

// Whatever our program is called, and whatever it has been made to load.
static int refuse_own(int process_fd) {
    struct stat own;
    struct stat other;
    if (stat("/proc/self/exe", &own) < 0 || fstatat(process_fd, "exe", &other, 0) < 0)
        return last_error();
    return own.st_dev == other.st_dev && own.st_ino == other.st_ino ? -EACCES : 0;
}

static int check_process(int process_fd) {
    TRY(refuse_own(process_fd));
    CLEANUP(close_fd) int fd = openat(process_fd, "maps", O_RDONLY | O_CLOEXEC);
    CLEANUP(close_file) FILE *maps = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (!maps)
        return last_error();
    take_fd(&fd);
    for (char line[PATH_MAX + 256]; fgets(line, sizeof line, maps);) {
        char permissions[5] = "";
        line[strcspn(line, "\n")] = '\0';
        if (sscanf(line, "%*x-%*x %4s", permissions) == 1 && permissions[2] == 'x' &&
            allowed & RUNTIME_BIT(runtime_of_file(line)))
            return 0;
    }
    return -EACCES;
}

// The descriptor stays with the memory that the process had when it was opened, so no exec that
// comes later matters. One that comes between the checks fails the second.
static int open_memory(const char *procfs, uint32_t pid) {
    char path[PATH_MAX];
    TRY(path_format(path, "%s/%u", procfs, pid));
    CLEANUP(close_fd) int process_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process_fd < 0)
        return last_error();
    TRY(check_process(process_fd));
    CLEANUP(close_fd) int fd = openat(process_fd, "mem", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return last_error();
    TRY(check_process(process_fd));
    return take_fd(&fd);
}

static int memory_of(const char *procfs, uint32_t pid, uint32_t serial) {
    OpenMemory *idlest = opened;
    for (OpenMemory *memory = opened; memory < opened + OPEN_PROCESSES; memory++) {
        if (memory->pid == pid && memory->serial == serial) {
            memory->used_ns = monotonic_ns();
            return memory->fd;
        }
        if (memory->used_ns < idlest->used_ns)
            idlest = memory;
    }
    int fd = is_within_caps(pid, CHECK_BYTES) ? open_memory(procfs, pid) : -EBUSY;
    if (fd == -ENOENT || fd == -EPERM)
        return fd == -ENOENT ? -ESRCH : -EACCES;
    TRY(fd);
    if (idlest->pid)
        close(idlest->fd);
    *idlest = (OpenMemory){.pid = pid, .serial = serial, .fd = fd, .used_ns = monotonic_ns()};
    return fd;
}

int gate_read(const char *procfs, uint32_t pid, MemoryRange range, void *into) {
    if (!allowed || !procfs || pid == 0)
        return -EACCES;
    if (range.size == 0 || range.size > MAX_READ_BYTES || range.address > INT64_MAX)
        return -EFAULT;
    int fd = memory_of(procfs, pid, range.serial);
    TRY(fd);
    if (!is_within_caps(pid, range.size))
        return -EBUSY;
    ssize_t length = pread(fd, into, range.size, (off_t)range.address);
    if (length != range.size)
        return length == 0 ? -ESRCH : -EFAULT;
    vouched_for->pids[pid % VOUCHED_SLOTS] = pid;
    return 0;
}
