#include "collectors/core/workloads/naming.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"
#include "collectors/core/workloads/container_names.h"
#include "collectors/linux/host/processes.h"

// The wait for a name counts from the cgroup's creation, so an old cgroup isn't waited for.
static uint64_t deadline_for(const char *directory) {
    struct stat status;
    uint64_t now_ns = clock_ns(CLOCK_REALTIME);
    uint64_t made_ns =
        stat(directory, &status) == 0 ? ((uint64_t)status.st_ctime + 1) * NS_PER_SECOND : now_ns;
    uint64_t age_ns = now_ns > made_ns ? now_ns - made_ns : 0;
    return monotonic_ns() + NAME_WAIT_NS - MIN(age_ns, NAME_WAIT_NS);
}

// 0 if it has none, or none in our pid namespace.
static pid_t first_process(const char *directory) {
    char path[PATH_MAX];
    CLEANUP(buffer_free) Buffer pids = {0};
    if (path_format(path, "%s/cgroup.procs", directory) == 0)
        file_read(path, 1, &pids);
    return (pid_t)strtol(buffer_string(&pids), NULL, 10);
}

// Ids rise, and a pod's first container is the one that holds its namespaces.
static bool is_first_of_its_pod(const CgroupTree *tree, FoundCgroup cgroup,
                                const Identity *identity) {
    char path[PATH_MAX];
    int parent_length = (int)(strrchr(cgroup.path, '/') - cgroup.path);
    path_format(path, "%s%.*s", tree->hierarchy.root, parent_length, cgroup.path);
    CLEANUP(close_dir) DIR *dir = opendir(path);
    bool is_there = false;
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        is_there |= entry->d_ino == cgroup.id;
        if (entry->d_type != DT_DIR || entry->d_ino >= cgroup.id)
            continue;
        Identity older = identity_of(entry->d_name);
        if (older.container_id[0] &&
            (!older.pod_uid[0] || text_equal(older.pod_uid, identity->pod_uid)))
            return false;
    }
    return is_there;
}

// For a container that the host's files don't name. A pause container has no log.
static const char *guess_name(const CgroupTree *tree, NameCache *cache, FoundCgroup cgroup,
                              const char *directory, const Identity *identity,
                              bool has_waited_in_vain) {
    bool is_in_pod = identity->pod_uid[0] || tree->pod.view != POD_UNUSED;
    ProcessFacts process;
    pid_t pid = is_in_pod ? first_process(directory) : 0;
    bool is_in_sight = pid > 0 && processes_describe("/proc", pid, &process) == 0;
    if (is_in_sight && text_equal(process.comm, "pause"))
        return PAUSE_CONTAINER;
    const char *name = is_in_sight ? kubelet_names_of_process(cache, pid) : NULL;
    if (name || !identity->pod_uid[0] || !has_waited_in_vain)
        return name;
    if (!is_in_sight && is_first_of_its_pod(tree, cgroup, identity))
        return PAUSE_CONTAINER;
    return kubelet_names_guess(cache, identity);
}

Identity naming_identity(const CgroupTree *tree, const char *path) {
    char full_path[PATH_MAX];
    path_format(full_path, "%s%s", tree->hierarchy.prefix, path);
    return identity_of(full_path);
}

bool naming_needs_files(const CgroupTree *tree, const Identity *identity) {
    return identity->container_id[0] || identity->pod_uid[0] || tree->pod.view != POD_UNUSED;
}

// Decides whether to wait on, and names the container by other means meanwhile.
static void search_without_files(const CgroupTree *tree, NameCache *cache, NameSearch *search,
                                 const Identity *identity, bool is_container) {
    ContainerName *name = &search->name;
    char directory[PATH_MAX];
    cgroup_directory_of(&tree->hierarchy, search->cgroup, directory);
    search->deadline_ns = search->deadline_ns ?: deadline_for(directory);
    bool is_expected = !search->is_late && names_are_offered(cache, identity);
    bool is_overdue = is_expected && monotonic_ns() >= search->deadline_ns;
    if (is_container)
        name->container = guess_name(tree, cache, search->cgroup, directory, identity, is_overdue);
    search->is_settled = !is_expected || is_overdue || (name->container && name->pod);
    // A sidecar needs no pod's name. A guess that is made after waiting in vain can be wrong.
    bool has_pod = name->pod || tree->pod.view != POD_UNUSED;
    search->is_final = name->container && has_pod && !is_overdue;
}

void naming_search(const CgroupTree *tree, NameCache *cache, NameSearch *search) {
    Identity identity = naming_identity(tree, search->cgroup.path);
    bool is_container = identity.container_id[0] || tree->pod.view != POD_UNUSED;
    if (identity.container_id[0] || identity.pod_uid[0])
        search->name = names_find(cache, &identity);
    if (is_container ? search->name.container : search->name.pod)
        search->is_settled = search->is_final = true;
    else
        search_without_files(tree, cache, search, &identity, is_container);
    if (cache->arena.failed)
        search->is_settled = false;
}

// On a node, unknown Kubernetes labels are written empty, or Prometheus would give host services
// the exporter's own pod. A sidecar leaves them out, since its own pod is the right one.
Labels *naming_labels(const CgroupTree *tree, const char *path, ContainerName name) {
    Identity identity = naming_identity(tree, path);
    bool is_node =
        (tree->is_kubernetes_node || identity.pod_uid[0]) && tree->pod.view == POD_UNUSED;
    const char *none = is_node ? "" : NULL;
    char short_id[SHORT_ID_LENGTH + 1] = "";
    memcpy(short_id, identity.container_id, SHORT_ID_LENGTH);
    if (!name.container)
        name.container = label_unless_empty(short_id) ?: label_unless_empty(identity.lxc_name);
    return labels_new(LABELS({"cgroup", path}, {"namespace", name.namespace ?: none},
                             {"pod", name.pod ?: none}, {"container", name.container ?: none},
                             {"unit", label_unless_empty(identity.unit)},
                             {"slurm_job", label_unless_empty(identity.slurm_job)}));
}

const char *naming_short_name(const Labels *labels, Buffer *text) {
    const char *container = labels_value(labels, "container");
    const char *pod = labels_value(labels, "pod");
    const char *namespace = labels_value(labels, "namespace");
    if (namespace && pod) {
        buffer_printf(text, "%s/%s%s%s", namespace, pod, container ? "/" : "", container ?: "");
    } else {
        static const char *const choices[] = {"container", "slurm_job", "unit", "cgroup"};
        for (size_t i = 0; i < ARRAY_SIZE(choices) && text->length == 0; i++)
            buffer_add_text(text, labels_value(labels, choices[i]) ?: "");
    }
    return label_unless_empty(buffer_string(text));
}
