#include "collectors/core/workloads/container_names.h"

#include <pthread.h>

#include "base/log.h"
#include "base/text.h"
#include "collectors/core/workloads/host_files.h"
#include "collectors/core/workloads/kubelet_names.h"
#include "collectors/linux/host/roots.h"

enum { MAX_LISTED_CONTAINERS = 10000, MAX_WARNINGS = 100 };

// A file is read again for as long as a name is missing, each time with an empty cache.
static void warn_once(const char *path, const char *cause) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Arena arena;
    static NameList warned;
    pthread_mutex_lock(&lock);
    bool is_new = warned.count < MAX_WARNINGS;
    FOR_EACH (other, warned)
        is_new = is_new && !text_equal(*other, path);
    if (is_new) {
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
                     (PodmanContainer){arena_printf(list->arena, "%s", list->id),
                                       arena_printf(list->arena, "%s", list->name)});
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
