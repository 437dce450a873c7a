#include "collectors/core/workloads/directories.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.h"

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

static int list_directory(const Hierarchy *hierarchy, const char *parent, CgroupWalk walk,
                          Arena *arena, NameList *queue) {
    char path[PATH_MAX];
    TRY(path_format(path, "%s%s", hierarchy->root, parent));
    CLEANUP(close_dir) DIR *dir = opendir(path);
    if (!dir)
        return last_error();
    for (const struct dirent *entry; errno = 0, (entry = readdir(dir));) {
        const char *name = entry->d_name;
        if (entry->d_type != DT_DIR || text_equal(name, ".") || text_equal(name, "..") ||
            path_format(path, "%s/%s", parent[1] ? parent : "", name) < 0)
            continue;
        if (walk.visit(walk.data, (FoundCgroup){.path = path, .id = entry->d_ino}))
            ARENA_APPEND(arena, *queue, arena_text(arena, path, strlen(path)));
        if (arena->failed)
            return -ENOMEM;
    }
    return -errno;
}

int cgroup_walk(const Hierarchy *hierarchy, const char *path, CgroupWalk walk) {
    CLEANUP(arena_free) Arena arena = {0};
    NameList queue = {0};
    ARENA_APPEND(&arena, queue, path);
    for (size_t i = 0; i < queue.count; i++) {
        int result = list_directory(hierarchy, queue.items[i], walk, &arena, &queue);
        if (result == -EACCES && walk.on_closed)
            walk.on_closed(walk.data, queue.items[i]);
        else if (result < 0 && result != -EACCES && result != -ENOENT && result != -ENODEV &&
                 result != -ENAMETOOLONG)
            return result;
    }
    return arena.failed ? -ENOMEM : 0;
}
