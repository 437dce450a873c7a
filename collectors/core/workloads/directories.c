#include "collectors/core/workloads/directories.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.h"
#include "collectors/linux/host/self.h"

// The containers of a pod have their own cgroup mounted at the same place.
int cgroup_directory_of(const Hierarchy *hierarchy, FoundCgroup cgroup, char directory[PATH_MAX]) {
    if (cgroup.via)
        return path_format(directory, "/proc/%d/root%s", cgroup.via, hierarchy->root);
    return path_format(directory, "%s%s", hierarchy->root, cgroup.path);
}

bool cgroup_is_in_reach(const Hierarchy *hierarchy, const char *path) {
    return strlen(hierarchy->root) + strlen(path) + strlen("/cgroup.procs") < PATH_MAX;
}

int cgroup_open_directory(const Hierarchy *hierarchy, FoundCgroup cgroup) {
    char path[PATH_MAX];
    TRY(cgroup_directory_of(hierarchy, cgroup, path));
    CLEANUP(close_fd) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT || errno == ENODEV ? -ESTALE : last_error();
    return status.st_ino == cgroup.id ? take_fd(&fd) : -ESTALE;
}

int cgroup_list(Arena *arena, const Hierarchy *hierarchy, const char *parent, FoundCgroups *found) {
    char path[PATH_MAX];
    if (path_format(path, "%s%s", hierarchy->root, parent) < 0)
        return 0;
    CLEANUP(close_dir) DIR *dir = opendir(path);
    for (const struct dirent *entry; dir && (errno = 0, entry = readdir(dir));) {
        const char *name = entry->d_name;
        if (entry->d_type != DT_DIR || text_equal(name, ".") || text_equal(name, "..") ||
            path_format(path, "%s/%s", parent[1] ? parent : "", name) < 0)
            continue;
        FoundCgroup child = {.path = arena_text(arena, path, strlen(path)), .id = entry->d_ino};
        ARENA_APPEND(arena, *found, child);
    }
    if (arena->failed)
        return -ENOMEM;
    return errno == ENOENT || errno == ENODEV || errno == ENAMETOOLONG ? 0 : -errno;
}

// Lines are "ID:CONTROLLERS:PATH"; v2's has no controllers.
static const char *path_in_line(char *line, bool is_v1) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line)
        return NULL;
    bool is_ours = is_v1 ? strstr(controllers, "perf_event") != NULL : !controllers[0];
    return is_ours ? line : NULL;
}

int membership_read(const HostPaths *paths, bool is_v1, pid_t pid, char path[PATH_MAX]) {
    char text[4 * PATH_MAX];
    TRY(pid ? file_read_value(text, sizeof text, "%s/%d/cgroup", paths->procfs, pid)
            : file_read_value(text, sizeof text, "/proc/self/cgroup"));
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *found = path_in_line(line, is_v1);
        if (found)
            return path_format(path, "%s", found);
    }
    return -ENOENT;
}

static bool holds_self(const Hierarchy *hierarchy, const char *cgroup) {
    char path[PATH_MAX];
    char own_line[16];
    CLEANUP(buffer_free) Buffer pids = {0};
    buffer_add_char(&pids, '\n');
    snprintf(own_line, sizeof own_line, "\n%d\n", getpid());
    return path_format(path, "%s%s/cgroup.procs", hierarchy->root, cgroup) == 0 &&
           file_read(path, 1 << 24, &pids) == 0 && strstr(buffer_string(&pids), own_line);
}

int membership_locate_self(const Hierarchy *hierarchy, char path[PATH_MAX]) {
    CLEANUP(arena_free) Arena arena = {0};
    FoundCgroups queue = {0};
    ARENA_APPEND(&arena, queue, (FoundCgroup){.path = "/"});
    for (size_t i = 0; i < queue.count; i++) {
        if (holds_self(hierarchy, queue.items[i].path))
            return path_format(path, "%s", queue.items[i].path);
        int result = cgroup_list(&arena, hierarchy, queue.items[i].path, &queue);
        if (result < 0 && result != -EACCES)
            return result;
    }
    return arena.failed ? -ENOMEM : -ENOENT;
}

// Removes as many levels from the path's end as `levels` has.
static void go_up(char *path, const char *levels) {
    for (; *levels; levels++)
        if (levels[0] == '/' && levels[1] && strrchr(path, '/'))
            *strrchr(path, '/') = '\0';
}

void membership_find_namespace_root(const HostPaths *paths, Hierarchy *hierarchy) {
    char in_hierarchy[PATH_MAX];
    char in_namespace[PATH_MAX];
    char *root = hierarchy->namespace_root;
    root[0] = '\0';
    if (self_in_host_namespace("cgroup") && hierarchy->knows_prefix) {
        path_format(root, "%s", hierarchy->root);
        go_up(root, hierarchy->prefix);
    } else if (membership_locate_self(hierarchy, in_hierarchy) == 0 &&
               membership_read(paths, hierarchy->is_v1, 0, in_namespace) == 0 &&
               path_format(root, "%s%s", hierarchy->root, in_hierarchy) == 0) {
        go_up(root, in_namespace);
    }
}

uint64_t membership_cgroup_id(const HostPaths *paths, const Hierarchy *hierarchy, pid_t pid) {
    char in_namespace[PATH_MAX];
    char directory[PATH_MAX];
    struct stat status;
    if (pid == 0 || !hierarchy->namespace_root[0] ||
        membership_read(paths, hierarchy->is_v1, pid, in_namespace) < 0 ||
        path_format(directory, "%s%s", hierarchy->namespace_root, in_namespace) < 0 ||
        stat(directory, &status) < 0 || status.st_dev != hierarchy->device)
        return 0;
    return status.st_ino;
}
