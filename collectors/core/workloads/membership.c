#include "collectors/core/workloads/membership.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "collectors/core/workloads/directories.h"
#include "collectors/linux/host/self.h"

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

typedef struct {
    const Hierarchy *hierarchy;
    char *path;
    int result;
} SelfSearch;

static bool look_for_self(void *data, FoundCgroup cgroup) {
    SelfSearch *search = data;
    if (search->result < 0 && holds_self(search->hierarchy, cgroup.path))
        search->result = path_format(search->path, "%s", cgroup.path);
    return search->result < 0;
}

int membership_locate_self(const Hierarchy *hierarchy, char path[PATH_MAX]) {
    SelfSearch search = {hierarchy, path, -ENOENT};
    if (look_for_self(&search, (FoundCgroup){.path = "/"}))
        TRY(cgroup_walk(hierarchy, "/", (CgroupWalk){look_for_self, NULL, &search}));
    return search.result;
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
