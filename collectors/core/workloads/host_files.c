#include "collectors/core/workloads/host_files.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/text.h"
#include "collectors/linux/host/roots.h"

enum { MAX_TEXT_BYTES = 4 << 20 };

int host_find(const char *rootfs, const char *path) {
    if (!root_is_own(rootfs)) {
        CLEANUP(close_fd) int root_fd = open(rootfs, O_PATH | O_DIRECTORY | O_CLOEXEC);
        int fd = root_fd < 0 ? last_error() : root_find(root_fd, path);
        if (fd != -ENOENT)
            return fd;
    }
    // A link's target may also be mounted for us at the path that it has on the host.
    char joined[PATH_MAX];
    TRY(path_format(joined, "%s%s", rootfs, path));
    int fd = open(joined, O_PATH | O_CLOEXEC);
    return fd < 0 ? last_error() : fd;
}

int host_try(const char *rootfs, const char *path) {
    CLEANUP(close_fd) int fd = host_find(rootfs, path);
    return fd < 0 ? fd : file_try("%s", descriptor_path(fd).text);
}

int host_scan_json(const char *rootfs, const char *path, JsonVisitor *visit, void *data,
                   Error *error) {
    CLEANUP(close_fd) int fd = host_find(rootfs, path);
    if (fd < 0)
        return FAIL(error, fd, "%s", file_strerror(fd));
    return json_scan_file(descriptor_path(fd).text, visit, data, error);
}

// NULL if it can't be read.
static char *read_text(const char *rootfs, const char *path, Buffer *text) {
    CLEANUP(close_fd) int fd = host_find(rootfs, path);
    if (fd < 0 || file_read(descriptor_path(fd).text, MAX_TEXT_BYTES, text) < 0)
        return NULL;
    return text->length > 0 ? (char *)buffer_string(text) : NULL;
}

// name:password:uid:gid:comment:home:shell
static const char *home_of(Arena *arena, const char *rootfs, unsigned uid) {
    enum { UID = 2, HOME = 5 };
    CLEANUP(buffer_free) Buffer text = {0};
    for (char *rest = read_text(rootfs, "/etc/passwd", &text), *line;
         (line = strsep(&rest, "\n"));) {
        const char *fields[HOME + 1];
        for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
            fields[i] = strsep(&line, ":");
        if (fields[HOME] && strtoul(fields[UID], NULL, 10) == uid)
            return arena_printf(arena, "%s", fields[HOME]);
    }
    return NULL;
}

typedef struct {
    Arena *arena;
    NameList list;
    const char *suffix; // from a runtime's root to its containers
} Directories;

static void add_root(Directories *found, const char *root) {
    const char *directory = arena_printf(found->arena, "%s/%s", root, found->suffix);
    FOR_EACH (known, found->list)
        if (text_equal(*known, directory))
            return;
    ARENA_APPEND(found->arena, found->list, directory);
}

static int visit_daemon_config(const char *path, const char *text, void *found,
                               UNUSED Error *error) {
    bool is_root = text_equal(path, "{data-root") || text_equal(path, "{graph");
    if (is_root && text && text[0] == '/')
        add_root(found, text);
    return 0;
}

static void add_data_root(Directories *found, const char *rootfs, const char *config) {
    host_scan_json(rootfs, config, visit_daemon_config, found, &(Error){""});
}

NameList host_docker_directories(Arena *arena, const char *rootfs, unsigned uid) {
    Directories found = {.arena = arena, .suffix = "containers"};
    add_root(&found, "/var/lib/docker");
    add_root(&found, "/var/snap/docker/common/var-lib-docker");
    add_data_root(&found, rootfs, "/etc/docker/daemon.json");
    add_data_root(&found, rootfs, "/var/snap/docker/current/config/daemon.json");
    const char *home = uid ? home_of(arena, rootfs, uid) : NULL;
    if (home)
        add_root(&found, arena_printf(arena, "%s/.local/share/docker", home));
    return found.list;
}

// graphroot = "/path"
static void add_graph_root(Directories *found, const char *rootfs, const char *config) {
    CLEANUP(buffer_free) Buffer text = {0};
    for (char *rest = read_text(rootfs, config, &text), *line; (line = strsep(&rest, "\n"));) {
        const char *value = text_after(line + strspn(line, " \t"), "graphroot");
        if (!value)
            continue;
        value += strspn(value, " \t=\"'");
        if (value[0] == '/')
            add_root(found, arena_text(found->arena, value, strcspn(value, "\"'")));
        return;
    }
}

NameList host_podman_directories(Arena *arena, const char *rootfs, unsigned uid) {
    Directories found = {.arena = arena, .suffix = "overlay-containers"};
    add_root(&found, "/var/lib/containers/storage");
    add_graph_root(&found, rootfs, "/etc/containers/storage.conf");
    const char *home = uid ? home_of(arena, rootfs, uid) : NULL;
    if (home)
        add_root(&found, arena_printf(arena, "%s/.local/share/containers/storage", home));
    return found.list;
}

static bool any_is_closed(const char *rootfs, NameList directories) {
    FOR_EACH (directory, directories)
        if (host_try(rootfs, *directory) == -EACCES)
            return true;
    return false;
}

bool host_names_are_closed(const char *rootfs) {
    CLEANUP(arena_free) Arena arena = {0};
    return host_try(rootfs, CONTAINER_LOGS) == -EACCES || host_try(rootfs, POD_LOGS) == -EACCES ||
           any_is_closed(rootfs, host_docker_directories(&arena, rootfs, 0)) ||
           any_is_closed(rootfs, host_podman_directories(&arena, rootfs, 0));
}

bool host_has_kubelet(const char *rootfs) {
    return host_try(rootfs, CONTAINER_LOGS) == 0 || host_try(rootfs, POD_LOGS) == 0;
}
