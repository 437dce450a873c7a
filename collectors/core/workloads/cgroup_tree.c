#include "collectors/core/workloads/cgroup_tree.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/text.h"
#include "collectors/core/workloads/container_names.h"
#include "collectors/linux/host/processes.h"

// Backslashes are plain text, since systemd puts \x2d in cgroup names.
static bool name_matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_NOESCAPE) == 0;
}

static bool any_matches(const char *const *patterns, const char *name) {
    for (; *patterns; patterns++)
        if (name_matches(*patterns, name))
            return true;
    return false;
}

static bool is_at_end(const char *path) {
    return path[strspn(path, "/")] == '\0';
}

// ** stands for any number of levels; at the end of the glob, for at least one. Only the latest
// ** is ever backtracked to, so the time stays polynomial.
static Selection judge_glob(const char *glob, const char *path) {
    const char *retry_glob = NULL;
    const char *retry_path = NULL;
    for (;;) {
        CgroupName pattern;
        CgroupName name;
        bool has_pattern = cgroup_path_take_name(&glob, pattern);
        if (text_equal(pattern, "**")) {
            if (is_at_end(glob))
                return (Selection){.selected = !is_at_end(path), .may_hold_selected = true};
            retry_glob = glob;
            retry_path = path;
            continue;
        }
        if (!cgroup_path_take_name(&path, name))
            return (Selection){.selected = !has_pattern,
                               .may_hold_selected = has_pattern || retry_glob};
        if (has_pattern && name_matches(pattern, name))
            continue;
        if (!retry_glob)
            return (Selection){0};
        cgroup_path_take_name(&retry_path, name);
        glob = retry_glob;
        path = retry_path;
    }
}

static bool groups_others(const char *name, bool in_kubepods) {
    static const char *const grouping[] = {"*.slice", "user@*.service",    "kubepods",
                                           "docker",  "libpod_parent",     "k8s.io",
                                           "lxc",     "*slurmstepd.scope", NULL};
    static const char *const grouping_pods[] = {"burstable", "besteffort", "pod*", NULL};
    return any_matches(grouping, name) || (in_kubepods && any_matches(grouping_pods, name));
}

// Talos has no systemd, and groups its services under these. The names are too common to count
// anywhere but at the root.
static bool groups_services_of_talos(const char *path, size_t length) {
    static const char *const groups[] = {"/podruntime", "/system", "/system/extensions"};
    for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
        if (strlen(groups[i]) == length && text_after(path, groups[i]))
            return true;
    return false;
}

// Sessions, machines and Slurm jobs stay whole, and what is excluded takes its containers with it.
static bool stays_whole(const WorkloadConfig *config, const char *path, size_t length) {
    char own[PATH_MAX];
    size_t kept = MIN(length, sizeof own - 1);
    memcpy(own, path, kept);
    own[kept] = '\0';
    return text_ends_with(own, ".scope") || strstr(own, "slurm") || selection_excludes(config, own);
}

// A workload is the first cgroup on its path that does more than group others. One that holds a
// container counts as grouping too, once it is among the `parents`.
static Selection judge_workload(const WorkloadConfig *config, const Table *parents,
                                const char *path) {
    bool in_kubepods = false;
    const char *workload_end = NULL;
    const char *rest = path;
    CgroupName parent = "";
    for (CgroupName name; cgroup_path_take_name(&rest, name);
         memcpy(parent, name, strlen(name) + 1)) {
        size_t length = (size_t)(rest - path);
        bool is_last = is_at_end(rest);
        in_kubepods |= text_equal(name, "kubepods");
        if (groups_others(name, in_kubepods) || groups_services_of_talos(path, length))
            continue;
        if (identity_is_container(parent, name))
            return (Selection){.selected = is_last, .is_nested = is_last && workload_end};
        if (in_kubepods || stays_whole(config, path, length))
            return (Selection){.selected = is_last && !workload_end};
        if (!workload_end && !(parents && table_get(parents, path, length)))
            workload_end = rest;
    }
    if (!workload_end)
        return (Selection){.may_hold_selected = true};
    return (Selection){.selected = is_at_end(workload_end), .may_hold_containers = true};
}

bool selection_only_groups(const char *path) {
    return judge_workload(&(WorkloadConfig){0}, NULL, path).may_hold_selected;
}

bool selection_excludes(const WorkloadConfig *config, const char *path) {
    FOR_EACH (pattern, config->exclude)
        if (pattern->text[0] == '/' && judge_glob(pattern->text, path).selected)
            return true;
    return false;
}

Selection selection_judge(const WorkloadConfig *config, const Table *parents, const char *path) {
    bool takes_all_workloads = config_includes(config, "workloads");
    Selection all = {0};
    if (takes_all_workloads || config_includes_names(config))
        all = judge_workload(config, parents, path);
    all.needs_name = all.selected && !takes_all_workloads;
    FOR_EACH (pattern, config->include) {
        if (pattern->text[0] != '/')
            continue;
        Selection one = judge_glob(pattern->text, path);
        all.selected |= one.selected;
        all.needs_name &= !one.selected;
        all.may_hold_selected |= one.may_hold_selected;
    }
    all.selected = all.selected && !selection_excludes(config, path);
    return all;
}

bool selection_has_name(WordList patterns, const Labels *labels) {
    FOR_EACH (pattern, patterns) {
        FOR_EACH (label, labels->pairs) {
            const char *rest = text_after(pattern->text, label->name);
            if (rest && rest[0] == '=' && label->value[0] && name_matches(rest + 1, label->value))
                return true;
        }
    }
    return false;
}

#define SIBLING_PREFIX "/../"

// Beside a container outside any pod lie all the other containers of the host.
static bool is_pod(const Pod *pod, const Hierarchy *hierarchy) {
    char path[PATH_MAX];
    path_format(path, "%.*s", (int)pod->path_length, pod->own_path);
    bool is_only_the_pod_mounted = pod->path_length == 0 && hierarchy->is_partial;
    return pod->uid[0] || strstr(path, "libpod_pod_") || is_only_the_pod_mounted ||
           !selection_only_groups(path);
}

static int pod_locate(Pod *pod, const Hierarchy *hierarchy, Error *error) {
    int result = membership_locate_self(hierarchy, pod->own_path);
    if (result < 0)
        return FAIL(error, result,
                    "'include: [pod]' can't find this process under %s: %s; check --path.cgroupfs",
                    hierarchy->root, strerror(-result));
    if (strcmp(pod->own_path, "/") == 0 && hierarchy->is_partial) {
        pod->view = POD_BY_PROCESSES;
        return 0;
    }
    Identity identity = identity_of(pod->own_path);
    if (identity.container_id[0])
        pod->own_path[identity.container_path_length] = '\0';
    memcpy(pod->uid, identity.pod_uid, sizeof pod->uid);
    pod->path_length = (size_t)(strrchr(pod->own_path, '/') - pod->own_path);
    if (!is_pod(pod, hierarchy))
        return FAIL(error, -ENOENT,
                    "'include: [pod]' needs a pod, and this process is in the cgroup %s; use "
                    "'workloads' or a glob",
                    pod->own_path);
    pod->view = POD_IN_HIERARCHY;
    return 0;
}

static Selection pod_judge(const Pod *pod, const char *path) {
    size_t length = strlen(path);
    if (pod->view != POD_IN_HIERARCHY)
        return (Selection){.selected = pod->view == POD_BY_PROCESSES && text_equal(path, "/")};
    if (length <= pod->path_length)
        return (Selection){.may_hold_selected = strncmp(path, pod->own_path, length) == 0 &&
                                                (length == 1 || pod->own_path[length] == '/')};
    const char *name = path + pod->path_length + 1;
    bool is_child = strncmp(path, pod->own_path, pod->path_length + 1) == 0 && name[0] &&
                    !strchr(name, '/') && !strstr(name, "-conmon-");
    // With mixed cgroup drivers the containers of all pods lie side by side.
    return (Selection){.selected = is_child && text_equal(identity_of(path).pod_uid, pod->uid)};
}

// The cgroup beside ours that holds the process, or NULL.
static const char *sibling_of(Arena *arena, const Hierarchy *hierarchy, pid_t pid) {
    char path[PATH_MAX];
    if (membership_read(&(HostPaths){.procfs = "/proc"}, hierarchy->is_v1, pid, path) < 0)
        return NULL;
    const char *name = text_after(path, SIBLING_PREFIX);
    size_t length = name ? strcspn(name, "/") : 0;
    if (length == 0 || (length == 2 && text_after(name, "..")))
        return NULL;
    return arena_text(arena, path, strlen(SIBLING_PREFIX) + length);
}

static bool is_found(const PodScan *scan, const char *path) {
    FOR_EACH (cgroup, scan->cgroups)
        if (text_equal(cgroup->path, path))
            return true;
    return false;
}

// What the process has mounted there may be something else, such as the host's whole tree.
static int identify(const Hierarchy *hierarchy, FoundCgroup *cgroup) {
    char directory[PATH_MAX];
    struct stat status;
    TRY(cgroup_directory_of(hierarchy, *cgroup, directory));
    if (stat(directory, &status) < 0)
        return last_error();
    cgroup->id = status.st_ino;
    bool is_its_own = status.st_dev == hierarchy->device && status.st_ino != hierarchy->root_id &&
                      mounts_is_partial(directory, hierarchy->is_v1);
    return is_its_own ? 0 : -ENOENT;
}

// Whether AppArmor confines us, and the process under another profile or none.
static bool has_other_profile(pid_t pid) {
    char own[NAME_MAX];
    char other[NAME_MAX];
    return file_read_value(own, sizeof own, "/proc/self/attr/current") == 0 &&
           text_ends_with(own, " (enforce)") &&
           file_read_value(other, sizeof other, "/proc/%d/attr/current", pid) == 0 &&
           !text_equal(own, other);
}

// The runtime sets the profile as it executes the program, which also changes the command's name.
// Reading the profile would itself be logged.
static const char *barring_key(Arena *arena, FoundCgroup cgroup) {
    char comm[NAME_MAX] = "";
    file_read_value(comm, sizeof comm, "/proc/%d/comm", cgroup.via);
    return arena_printf(arena, "%s %s", cgroup.path, comm);
}

int pod_scan_processes(const Hierarchy *hierarchy, NameList barred, PodScan *scan) {
    PidList pids = {0};
    NameList denied = {0};
    NameList given_up = {0};
    TRY(processes_list(&scan->arena, "/proc", &pids));
    FOR_EACH (pid, pids) {
        FoundCgroup cgroup = {.path = sibling_of(&scan->arena, hierarchy, *pid), .via = *pid};
        if (!cgroup.path || is_found(scan, cgroup.path) || name_list_has(given_up, cgroup.path))
            continue;
        bool is_pause = *pid == 1;
        const char *key = barring_key(&scan->arena, cgroup);
        bool is_barred = name_list_has(barred, key);
        int result = is_barred ? -EACCES : identify(hierarchy, &cgroup);
        if (result == 0) {
            ARENA_APPEND(&scan->arena, scan->cgroups, cgroup);
        } else if (result == -EACCES && (is_barred || has_other_profile(*pid))) {
            ARENA_APPEND(&scan->arena, scan->barred, key);
            ARENA_APPEND(&scan->arena, given_up, cgroup.path);
            // One scan alone may have met a container that was just starting.
            scan->was_barred |= is_barred && !is_pause;
        } else if (result == -EACCES && !is_pause) {
            ARENA_APPEND(&scan->arena, denied, cgroup.path);
        }
    }
    FOR_EACH (path, denied)
        scan->was_denied |= !is_found(scan, *path);
    return scan->arena.failed ? -ENOMEM : 0;
}

int cgroup_tree_locate(CgroupTree *tree, const HostPaths *paths, const WorkloadConfig *config,
                       Error *error) {
    bool is_in_a_pod = getenv("KUBERNETES_SERVICE_HOST");
    *tree = (CgroupTree){.paths = paths,
                         .is_kubernetes_node = is_in_a_pod || host_has_kubelet(paths->rootfs)};
    TRY(mounts_find_hierarchy(paths, &tree->hierarchy, error));
    return config_includes(config, "pod") ? pod_locate(&tree->pod, &tree->hierarchy, error) : 0;
}

bool cgroup_lies_within(const char *path, const char *ancestor) {
    if (text_equal(ancestor, "/"))
        return !text_after(path, "/../");
    const char *rest = text_after(path, ancestor);
    return rest && (rest[0] == '\0' || rest[0] == '/');
}

Selection cgroup_tree_judge(const CgroupTree *tree, const WorkloadConfig *config,
                            const Table *parents, const char *path) {
    Selection selection = selection_judge(config, parents, path);
    Selection in_pod = pod_judge(&tree->pod, path);
    if (in_pod.selected && !selection_excludes(config, path)) {
        selection.selected = true;
        selection.needs_name = false;
    }
    selection.may_hold_selected |= in_pod.may_hold_selected;
    return selection;
}

static bool has_closed_directory(const Hierarchy *hierarchy, const WorkloadConfig *config) {
    CLEANUP(arena_free) Arena arena = {0};
    FoundCgroups queue = {0};
    int result = cgroup_list(&arena, hierarchy, "/", &queue);
    for (size_t i = 0; result == 0 && i < queue.count; i++)
        if (selection_judge(config, NULL, queue.items[i].path).may_hold_selected)
            result = cgroup_list(&arena, hierarchy, queue.items[i].path, &queue);
    return result == -EACCES;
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
    if (at_start && has_closed_directory(&hierarchy, config))
        needs |= CAPABILITY(CAP_DAC_READ_SEARCH);
    return needs;
}
