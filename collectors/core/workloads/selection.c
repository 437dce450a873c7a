#include "collectors/core/workloads/selection.h"

#include <fnmatch.h>
#include <limits.h>

#include "base/text.h"
#include "collectors/core/workloads/identity.h"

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
