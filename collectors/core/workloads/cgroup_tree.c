#include "collectors/core/workloads/cgroup_tree.h"

#include <stdlib.h>

#include "collectors/core/workloads/host_files.h"

int cgroup_tree_locate(CgroupTree *tree, const HostPaths *paths, const WorkloadConfig *config,
                       Error *error) {
    bool is_in_a_pod = getenv("KUBERNETES_SERVICE_HOST");
    *tree = (CgroupTree){.paths = paths,
                         .is_kubernetes_node = is_in_a_pod || host_has_kubelet(paths->rootfs)};
    TRY(mounts_find_hierarchy(paths, &tree->hierarchy, error));
    return config_includes(config, "pod") ? pod_locate(&tree->pod, &tree->hierarchy, error) : 0;
}

Verdict cgroup_tree_judge(const CgroupTree *tree, const WorkloadConfig *config,
                          const Table *parents, const char *path) {
    Verdict verdict = selection_judge(config, parents, path);
    Verdict in_pod = pod_judge(&tree->pod, path);
    if (in_pod.selected && !selection_excludes(config, path)) {
        verdict.selected = true;
        verdict.needs_name = false;
    }
    verdict.may_hold_selected |= in_pod.may_hold_selected;
    return verdict;
}

typedef struct {
    const WorkloadConfig *config;
    bool found;
} ClosedSearch;

static bool may_hold_selected(void *search, FoundCgroup cgroup) {
    return selection_judge(((ClosedSearch *)search)->config, NULL, cgroup.path).may_hold_selected;
}

static void note_closed(void *search, UNUSED const char *path) {
    ((ClosedSearch *)search)->found = true;
}

Capabilities cgroup_tree_needs(const HostPaths *paths, const WorkloadConfig *config,
                               bool at_start) {
    Capabilities needs = host_names_are_closed(paths->rootfs) ? CAPABILITY(CAP_DAC_READ_SEARCH) : 0;
    Hierarchy hierarchy;
    if (mounts_find_hierarchy(paths, &hierarchy, &(Error){""}) < 0)
        return needs;

    // A sidecar that sees only itself reaches its pod through the files of other processes.
    if (config_includes(config, "pod") && hierarchy.is_partial)
        needs |= CAPABILITY(CAP_SYS_PTRACE);
    ClosedSearch search = {config, false};
    if (at_start)
        cgroup_walk(&hierarchy, "/", (CgroupWalk){may_hold_selected, note_closed, &search});
    return needs | (search.found ? CAPABILITY(CAP_DAC_READ_SEARCH) : 0);
}
