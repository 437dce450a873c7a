// Decides from a cgroup's path whether it is measured, and from its labels where the config goes
// by names.
#pragma once

#include "base/table.h"
#include "collectors/core/store/labels.h"
#include "config/config.h"

typedef struct {
    bool selected;
    bool may_hold_selected;   // worth walking into and watching
    bool may_hold_containers; // a workload or a part of one, until a container turns up in it
    bool is_nested;           // such a container
    bool needs_name;          // selected only if it has a name that is included
} Selection;

// `path` runs from the hierarchy's root, which is "/". `parents` has the paths in which containers
// have turned up, and may be NULL.
Selection selection_judge(const WorkloadConfig *config, const Table *parents, const char *path);

bool selection_excludes(const WorkloadConfig *config, const char *path);

// Whether the cgroup is one that `workloads` always walks through.
bool selection_only_groups(const char *path);

// Whether any of the patterns is a LABEL=GLOB that the labels match.
bool selection_has_name(WordList patterns, const Labels *labels);
