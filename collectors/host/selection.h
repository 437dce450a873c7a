// Decides from a cgroup's path alone whether it is measured.
#pragma once

#include "config/config.h"

typedef struct {
    bool selected;
    bool may_hold_selected; // worth walking into and watching
} Verdict;

// `path` runs from the hierarchy's root, which is "/".
Verdict selection_judge(const CgroupConfig *config, const char *path);
bool selection_has_keyword(const CgroupConfig *config, const char *keyword);
bool selection_excludes(const CgroupConfig *config, const char *path);
