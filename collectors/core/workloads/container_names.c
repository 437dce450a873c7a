#include "collectors/core/workloads/container_names.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/linux/host/roots.h"

// Paths here are the host's own, without the prefix of --path.rootfs.
#define CONTAINER_LOGS "/var/log/containers"
#define POD_LOGS "/var/log/pods"

enum { MAX_TEXT_BYTES = 4 << 20 };

// An O_PATH descriptor, or a negative errno. A link leads where it does on the host.
static int host_find(const char *rootfs, const char *path) {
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

// 0 if it opens for reading, else a negative errno.
static int host_try(const char *rootfs, const char *path) {
    CLEANUP(close_fd) int fd = host_find(rootfs, path);
    return fd < 0 ? fd : file_try("%s", descriptor_path(fd).text);
}

static int host_scan_json(const char *rootfs, const char *path, JsonVisitor *visit, void *data,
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
    if (!name_list_has(found->list, directory))
        ARENA_APPEND(found->arena, found->list, directory);
}

static int visit_daemon_config(const char *path, const char *text, void *found,
                               UNUSED Error *error) {
    bool is_root = text_equal(path, "{data-root") || text_equal(path, "{graph");
    if (is_root && text && text[0] == '/')
        add_root(found, text);
    return 0;
}

// The places that the runtime may use, whether they are there or not. `uid` is that of a
// user who runs it without root, or 0.
static NameList host_docker_directories(Arena *arena, const char *rootfs, unsigned uid) {
    Directories found = {.arena = arena, .suffix = "containers"};
    Error ignored;
    add_root(&found, "/var/lib/docker");
    add_root(&found, "/var/snap/docker/common/var-lib-docker");
    host_scan_json(rootfs, "/etc/docker/daemon.json", visit_daemon_config, &found, &ignored);
    host_scan_json(rootfs, "/var/snap/docker/current/config/daemon.json", visit_daemon_config,
                   &found, &ignored);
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

static NameList host_podman_directories(Arena *arena, const char *rootfs, unsigned uid) {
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

// Adds to one of the cache's tables, unless the id is there.
static void name_cache_enter(NameCache *cache, Table *table, const char *id, ContainerName name) {
    size_t length = strlen(id);
    if (table_get(table, id, length))
        return;
    ContainerName *entry = arena_alloc(&cache->arena, sizeof *entry);
    if (entry)
        *entry = name;
    cache->arena.failed |= !entry || table_put(table, id, length, entry) < 0;
}

void name_cache_clear(NameCache *cache) {
    FOR_EACH (files, cache->runtimes)
        table_free(&(*files)->podman_names);
    arena_free(&cache->arena);
    table_free(&cache->by_id);
    *cache = (NameCache){.rootfs = cache->rootfs};
}

enum { MAX_MOUNTINFO_BYTES = 16 << 20 };
enum { MIN_ID_DIGITS = 2 }; // with one, every 16th pause container would take its app's name

// Splits A_B_C in place. Kubernetes allows no underscore in the names.
static bool split_in_three(char *text, char *parts[3]) {
    parts[0] = strsep(&text, "_");
    parts[1] = strsep(&text, "_");
    parts[2] = text;
    return text;
}

// <namespace>_<pod>_<UID>
static ContainerName enter_pod_directory(NameCache *cache, char *directory) {
    char *parts[3];
    if (!split_in_three(directory, parts))
        return (ContainerName){0};
    ContainerName name = {.namespace = parts[0], .pod = parts[1]};
    name_cache_enter(cache, &cache->by_id, parts[2], name);
    return name;
}

// Returns the names in the link's target,
// /var/log/pods/<namespace>_<pod>_<UID>/<container>/<N>.log. The target itself need not be mounted.
static ContainerName enter_link_target(NameCache *cache, int directory_fd, const char *name) {
    char target[PATH_MAX] = "";
    if (readlinkat(directory_fd, name, target, sizeof target - 1) < 0 || !strstr(target, "/pods/"))
        return (ContainerName){0};
    char *rest =
        (char *)arena_printf(&cache->arena, "%s", strstr(target, "/pods/") + strlen("/pods/"));
    if (cache->arena.failed)
        return (ContainerName){0};
    ContainerName found = enter_pod_directory(cache, strsep(&rest, "/"));
    const char *container = strsep(&rest, "/");
    found.container = found.pod && rest ? container : NULL;
    return found;
}

// <pod>_<namespace>_<container>-<ID>.log. The kubelet cuts a name that would be too long for a file
// before the .log, and then only the start of the id is left, or none of it.
static void enter_container_log(NameCache *cache, int directory_fd, char *name) {
    ContainerName linked = enter_link_target(cache, directory_fd, name);
    if (!text_ends_with(name, ".log"))
        return;
    bool may_be_cut = strlen(name) == NAME_MAX && linked.container;
    name[strlen(name) - strlen(".log")] = '\0';
    if (may_be_cut) {
        const char *front = arena_printf(&cache->arena, "%s_%s_%s-", linked.pod, linked.namespace,
                                         linked.container);
        ARENA_APPEND(&cache->arena, cache->cut_links,
                     (CutLink){.name = linked, .id_start = text_after(name, front) ?: ""});
        return;
    }
    char *parts[3];
    char *id = split_in_three(name, parts) ? strrchr(parts[2], '-') : NULL;
    if (!id)
        return;
    *id++ = '\0';
    name_cache_enter(
        cache, &cache->by_id, id,
        (ContainerName){.namespace = parts[1], .pod = parts[0], .container = parts[2]});
}

static NameList list_names(NameCache *cache, int directory_fd) {
    NameList names = {0};
    int result = directory_fd < 0
                     ? directory_fd
                     : directory_list(&cache->arena, descriptor_path(directory_fd).text, &names);
    cache->arena.failed |= result == -EMFILE || result == -ENFILE;
    return cache->arena.failed ? (NameList){0} : names;
}

static void read_kubernetes(NameCache *cache) {
    CLEANUP(close_fd) int logs_fd = host_find(cache->rootfs, CONTAINER_LOGS);
    NameList logs = list_names(cache, logs_fd);
    FOR_EACH (name, logs)
        enter_container_log(cache, logs_fd, (char *)*name);
    CLEANUP(close_fd) int pods_fd = host_find(cache->rootfs, POD_LOGS);
    NameList pods = list_names(cache, pods_fd);
    FOR_EACH (name, pods)
        enter_pod_directory(cache, (char *)*name);
}

// The container whose cut link ends in the start of this id, with at least `min_digits` of it. NULL
// if the pod has none, or several.
static const char *name_from_cut_link(const NameCache *cache, ContainerName pod, const char *id,
                                      size_t min_digits) {
    const char *found = NULL;
    FOR_EACH (link, cache->cut_links) {
        if (!text_equal(link->name.pod, pod.pod) ||
            !text_equal(link->name.namespace, pod.namespace) ||
            strlen(link->id_start) < min_digits || !text_after(id, link->id_start))
            continue;
        if (found && !text_equal(found, link->name.container))
            return NULL;
        found = link->name.container;
    }
    return found;
}

static ContainerName kubelet_names_find(NameCache *cache, const Identity *identity) {
    if (!cache->has_kubernetes)
        read_kubernetes(cache);
    cache->has_kubernetes = true;
    const char *id = identity->container_id;
    const ContainerName *found =
        table_get(&cache->by_id, id, strlen(id))
            ?: table_get(&cache->by_id, identity->pod_uid, strlen(identity->pod_uid));
    ContainerName name = found ? *found : (ContainerName){0};
    name.container = name.container ?: name_from_cut_link(cache, name, id, MIN_ID_DIGITS);
    return name;
}

const char *kubelet_names_guess(NameCache *cache, const Identity *identity) {
    return name_from_cut_link(cache, kubelet_names_find(cache, identity), identity->container_id,
                              0);
}

// .../pods/<UID>/containers/<name>/<file> is mounted on /dev/termination-log.
const char *kubelet_names_of_process(NameCache *cache, pid_t pid) {
    CLEANUP(buffer_free) Buffer table = {0};
    if (file_read(arena_printf(&cache->arena, "/proc/%d/mountinfo", pid), MAX_MOUNTINFO_BYTES,
                  &table) < 0)
        return NULL;
    char *end = strstr(buffer_string(&table), " /dev/termination-log ");
    if (!end)
        return NULL;
    *end = '\0';
    char *file = strrchr(strrchr(table.data, ' ') ?: end, '/');
    char *name = file ? memrchr(table.data, '/', (size_t)(file - table.data)) : NULL;
    if (!name)
        return NULL;
    *name++ = *file = '\0';
    return text_ends_with(table.data, "/containers") ? arena_printf(&cache->arena, "%s", name)
                                                     : NULL;
}

enum { MAX_LISTED_CONTAINERS = 10000, MAX_WARNINGS = 100 };

// A file is read again for as long as a name is missing, each time with an empty cache.
static void warn_once(const char *path, const char *cause) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Arena arena;
    static NameList warned;
    pthread_mutex_lock(&lock);
    if (warned.count < MAX_WARNINGS && !name_list_has(warned, path)) {
        ARENA_APPEND(&arena, warned, arena_printf(&arena, "%s", path));
        log_warn("can't read container names from %s: %s; those containers go by their ids%s", path,
                 cause, warned.count == MAX_WARNINGS ? ". Further files are not reported" : "");
    }
    pthread_mutex_unlock(&lock);
}

// Whether the whole file was read. A missing one may yet come, and for a closed one
// host_names_are_closed() asks for the capability, so neither gets a warning.
static bool read_json(NameCache *cache, const char *path, JsonVisitor *visit, void *data) {
    Error error;
    int result = host_scan_json(cache->rootfs, path, visit, data, &error);
    if (result == -ENOMEM || result == -EMFILE || result == -ENFILE)
        cache->arena.failed = true;
    else if (result < 0 && result != -ENOENT && result != -EACCES)
        warn_once(arena_printf(&cache->arena, "%s%s",
                               root_is_own(cache->rootfs) ? "" : cache->rootfs, path),
                  error.message);
    return result == 0;
}

static void copy_name(char name[NAME_MAX + 1], const char *text) {
    snprintf(name, NAME_MAX + 1, "%s", text_after(text, "/") ?: text);
}

typedef struct {
    const char *id;
    const char *name;
} PodmanContainer;

typedef struct {
    Arena *arena;
    VECTOR(PodmanContainer) containers;
    char id[NAME_MAX + 1]; // of the entry that is being read
    char name[NAME_MAX + 1];
} PodmanList;

// [{"id": "...", "names": ["...", ...]}, ...]
static int visit_podman(const char *path, const char *text, void *data, Error *error) {
    PodmanList *list = data;
    if (text && text_equal(path, "[{id"))
        copy_name(list->id, text);
    if (text && text_equal(path, "[{names[") && !list->name[0])
        copy_name(list->name, text);
    if (text || !text_equal(path, "["))
        return 0;
    if (list->id[0] && list->name[0]) {
        if (list->containers.count == MAX_LISTED_CONTAINERS)
            return FAIL(error, -EFBIG, "it lists over %d containers", MAX_LISTED_CONTAINERS);
        ARENA_APPEND(list->arena, list->containers,
                     (PodmanContainer){.id = arena_printf(list->arena, "%s", list->id),
                                       .name = arena_printf(list->arena, "%s", list->name)});
    }
    list->id[0] = list->name[0] = '\0';
    return 0;
}

// Containers started with --rm are in a list of their own.
static void read_podman(NameCache *cache, const char *directory, Table *names) {
    static const char *const files[] = {"containers.json", "volatile-containers.json"};
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        PodmanList list = {.arena = &cache->arena};
        const char *path = arena_printf(&cache->arena, "%s/%s", directory, files[i]);
        if (!read_json(cache, path, visit_podman, &list) || cache->arena.failed)
            continue;
        FOR_EACH (container, list.containers)
            name_cache_enter(cache, names, container->id,
                             (ContainerName){.container = container->name});
    }
}

static const char *podman_name(NameCache *cache, RuntimeFiles *files, const char *id) {
    if (!files->has_read_podman)
        FOR_EACH (directory, files->podman_directories)
            read_podman(cache, *directory, &files->podman_names);
    files->has_read_podman = true;
    const ContainerName *name = table_get(&files->podman_names, id, strlen(id));
    return name ? name->container : NULL;
}

// {"Name": "/...", ...}
static int visit_docker(const char *path, const char *text, void *name, UNUSED Error *error) {
    if (text && text_equal(path, "{Name"))
        copy_name(name, text);
    return 0;
}

static const char *docker_name(NameCache *cache, const RuntimeFiles *files, const char *id) {
    FOR_EACH (directory, files->docker_directories) {
        char name[NAME_MAX + 1] = "";
        const char *path = arena_printf(&cache->arena, "%s/%s/config.v2.json", *directory, id);
        if (read_json(cache, path, visit_docker, name) && name[0])
            return arena_printf(&cache->arena, "%s", name);
    }
    return NULL;
}

static NameList those_present(NameCache *cache, NameList directories) {
    NameList present = {0};
    FOR_EACH (directory, directories) {
        int result = host_try(cache->rootfs, *directory);
        cache->arena.failed |= result == -EMFILE || result == -ENFILE;
        if (result == 0)
            ARENA_APPEND(&cache->arena, present, *directory);
    }
    return present;
}

// NULL when memory runs out.
static RuntimeFiles *files_of(NameCache *cache, unsigned uid) {
    FOR_EACH (known, cache->runtimes)
        if ((*known)->uid == uid)
            return *known;
    Arena *arena = &cache->arena;
    RuntimeFiles *files = arena_alloc(arena, sizeof *files);
    if (!files)
        return NULL;
    *files = (RuntimeFiles){.uid = uid,
                            .docker_directories = those_present(
                                cache, host_docker_directories(arena, cache->rootfs, uid)),
                            .podman_directories = those_present(
                                cache, host_podman_directories(arena, cache->rootfs, uid))};
    ARENA_APPEND(arena, cache->runtimes, files);
    return arena->failed ? NULL : files;
}

// A bare id below a parent of someone's choice doesn't tell its runtime.
ContainerName names_find(NameCache *cache, const Identity *identity) {
    RuntimeFiles *files = identity->pod_uid[0] ? NULL : files_of(cache, identity->uid);
    const char *id = identity->container_id;
    if (files && text_equal(identity->runtime, "podman"))
        return (ContainerName){.container = podman_name(cache, files, id)};
    bool is_docker = text_equal(identity->runtime, "docker");
    if (files && (is_docker || !identity->runtime[0])) {
        const char *name = docker_name(cache, files, id);
        if (name || is_docker)
            return (ContainerName){.container = name};
    }
    return kubelet_names_find(cache, identity);
}

bool names_are_offered(NameCache *cache, const Identity *identity) {
    if (identity->pod_uid[0])
        return host_try(cache->rootfs, CONTAINER_LOGS) == 0 ||
               (!identity->container_id[0] && host_try(cache->rootfs, POD_LOGS) == 0);
    const RuntimeFiles *files = files_of(cache, identity->uid);
    if (files && text_equal(identity->runtime, "docker"))
        return files->docker_directories.count > 0;
    return files && text_equal(identity->runtime, "podman") && files->podman_directories.count > 0;
}
