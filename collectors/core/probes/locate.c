#include "collectors/core/probes/locate.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/text.h"
#include "collectors/helper/client.h"
#include "collectors/linux/host/roots.h"

// Processes with the same root on the same mount see the same files.
typedef struct {
    uint64_t mount;
    uint64_t inode;
} Root;

typedef VECTOR(Root) Roots;

static bool is_on_overlay(int fd) {
    struct statfs file_system;
    return fstatfs(fd, &file_system) == 0 && file_system.f_type == OVERLAYFS_SUPER_MAGIC;
}

// The kernel probes the file under an overlay, which all containers of an image share. Each overlay
// shows it with a device of its own, and may put a layer's number in the inode's high bits.
bool files_are_same(int a_fd, int b_fd) {
    struct stat a;
    struct stat b;
    if (fstat(a_fd, &a) < 0 || fstat(b_fd, &b) < 0)
        return false;
    if (!is_on_overlay(a_fd) && !is_on_overlay(b_fd))
        return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
    return (uint32_t)a.st_ino == (uint32_t)b.st_ino && a.st_size == b.st_size &&
           a.st_ctim.tv_sec == b.st_ctim.tv_sec && a.st_ctim.tv_nsec == b.st_ctim.tv_nsec;
}

// Takes the result of opening a file.
static int add_file(Located *located, int opened) {
    CLEANUP(close_fd) int fd = opened;
    TRY(fd);
    for (size_t i = 0; i < located->count; i++)
        if (files_are_same(located->fds[i], fd))
            return 0;
    if (located->count == MAX_FILES)
        return -E2BIG;
    located->fds[located->count++] = take_fd(&fd);
    return 0;
}

static int add_in_root(Located *located, Roots *seen, pid_t pid, const char *path) {
    char link[PATH_MAX];
    TRY(path_format(link, "%s/%d/root", located->procfs, pid));
    CLEANUP(close_fd) int root_fd = open(link, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statx status;
    if (root_fd < 0 || statx(root_fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &status) < 0)
        return last_error();
    FOR_EACH (root, *seen)
        if (root->mount == status.stx_mnt_id && root->inode == status.stx_ino)
            return 0;
    ARENA_APPEND(&located->arena, *seen,
                 (Root){.mount = status.stx_mnt_id, .inode = status.stx_ino});
    return add_file(located, root_open_file(root_fd, path));
}

// After an upgrade, a process that has not been restarted runs a file that no path leads to.
static int add_replaced_program(Located *located, pid_t pid, const char *path) {
    char link[PATH_MAX];
    char ending[PATH_MAX];
    char program[PATH_MAX] = "";
    TRY(path_format(link, "%s/%d/exe", located->procfs, pid));
    TRY(path_format(ending, "%s (deleted)", path));
    if (readlink(link, program, sizeof program - 1) < 0 || !text_ends_with(program, ending))
        return 0;
    return add_file(located, root_open_own_file(link));
}

// The process has just ended, or its root has no such file.
static bool is_absence(int code) {
    return code == -ENOENT || code == -ENOTDIR || code == -ESRCH;
}

static int add_of_processes(Located *located, const char *path) {
    Roots seen = {0};
    FOR_EACH (process, located->target.processes) {
        int result = add_in_root(located, &seen, process->pid, path);
        if (result == 0 || is_absence(result))
            result = add_replaced_program(located, process->pid, path);
        if (result < 0 && !is_absence(result))
            return result;
    }
    return located->count == 0 && seen.count > 0 ? -ENOENT : 0;
}

static int open_on_host(const char *rootfs, const char *path) {
    if (root_is_own(rootfs))
        return root_open_own_file(path);
    CLEANUP(close_fd) int root_fd = open(rootfs, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return root_fd < 0 ? last_error() : root_open_file(root_fd, path);
}

static const char *describe_root(Arena *arena, const char *rootfs, const char *target) {
    if (target)
        return arena_printf(arena, " in the root of the target %s", target);
    return root_is_own(rootfs) ? "" : arena_printf(arena, " under --path.rootfs=%s", rootfs);
}

static const char *remedy_for(int code, const char *target) {
    if (code == -EACCES || code == -EPERM)
        return target ? "grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
                      : "grant CAP_DAC_READ_SEARCH";
    if (is_absence(code) && !target)
        return "it is probed once it is there; for a container's file, name a target with "
               "'process'";
    return "check the path";
}

int locate_files(const HostPaths *paths, const ProbePoint *point, ProbedTarget target,
                 Located *located, Error *error) {
    *located = (Located){.procfs = paths->procfs, .target = target};
    if (process_scan_check(target.name, target.problem, error) < 0)
        return -EINVAL;
    int result = target.name ? add_of_processes(located, point->path)
                             : add_file(located, open_on_host(paths->rootfs, point->path));
    if (result == -E2BIG)
        return FAIL(error, result,
                    "the target's processes have more than %d different files at %s; "
                    "narrow the target",
                    MAX_FILES, point->path);
    if (result < 0)
        return FAIL(error, is_absence(result) ? -ENOENT : result, "can't open %s%s: %s; %s",
                    point->path, describe_root(&located->arena, paths->rootfs, target.name),
                    file_strerror(result), remedy_for(result, target.name));
    return 0;
}

void located_free(Located *located) {
    for (size_t i = 0; i < located->count; i++)
        close_fd(&located->fds[i]);
    arena_free(&located->arena);
}

// Also true where there is no telling.
static bool may_map(int reader, const char *procfs, pid_t pid, uint64_t inode) {
    char path[PATH_MAX];
    CLEANUP(close_fd) int maps = path_format(path, "%s/%d/maps", procfs, pid) ?: file_open(path);
    // Many hosts have a process that no capability opens, which must not keep every file for good.
    if (maps == -EACCES)
        return !self_has_capability(CAP_SYS_PTRACE);
    if (maps < 0)
        return !is_absence(maps);
    return helper_is_mapped(reader, maps, inode) != 0;
}

pid_t locate_user(Located *located, int fd, pid_t likely) {
    struct stat status;
    CLEANUP(close_fd) int reader = helper_start_reader();
    if (reader < 0 || fstat(fd, &status) < 0)
        return -EIO;
    if (likely > 0 && may_map(reader, located->procfs, likely, status.st_ino))
        return likely;
    PidList pids = {0};
    FOR_EACH (process, located->target.processes)
        ARENA_APPEND(&located->arena, pids, process->pid);
    if ((!located->target.name && processes_list(&located->arena, located->procfs, &pids) < 0) ||
        located->arena.failed)
        return -EIO;
    FOR_EACH (pid, pids)
        if (may_map(reader, located->procfs, *pid, status.st_ino))
            return *pid;
    return 0;
}
