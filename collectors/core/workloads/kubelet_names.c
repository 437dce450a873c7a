#include "collectors/core/workloads/kubelet_names.h"

#include "base/text.h"
#include "collectors/core/workloads/host_files.h"
#include "collectors/linux/host/roots.h"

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
    ContainerName name = {parts[0], parts[1], NULL};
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
                     (CutLink){linked, text_after(name, front) ?: ""});
        return;
    }
    char *parts[3];
    char *id = split_in_three(name, parts) ? strrchr(parts[2], '-') : NULL;
    if (!id)
        return;
    *id++ = '\0';
    name_cache_enter(cache, &cache->by_id, id, (ContainerName){parts[1], parts[0], parts[2]});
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

ContainerName kubelet_names_find(NameCache *cache, const Identity *identity) {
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
