// Steps through a cgroup's path, one level at a time.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <string.h>

#include "base/macros.h"

typedef char CgroupName[NAME_MAX + 1];

// Copies the path's next component and steps past it; false at the end.
static inline bool cgroup_path_take_name(const char **path, CgroupName name) {
    *path += strspn(*path, "/");
    size_t length = strcspn(*path, "/");
    memcpy(name, *path, MIN(length, NAME_MAX));
    name[MIN(length, NAME_MAX)] = '\0';
    *path += length;
    return length > 0;
}
