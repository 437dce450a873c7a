// What a cgroup's path tells of its owner: a container, a pod, a systemd unit or a Slurm job.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/macros.h"

// Unlike a file's name, it can be longer than NAME_MAX.
typedef char CgroupName[PATH_MAX];

// Copies the path's next component and steps past it; false at the end.
static inline bool cgroup_path_take_name(const char **path, CgroupName name) {
    *path += strspn(*path, "/");
    size_t length = strcspn(*path, "/");
    size_t kept = MIN(length, sizeof(CgroupName) - 1);
    memcpy(name, *path, kept);
    name[kept] = '\0';
    *path += length;
    return length > 0;
}

enum { CONTAINER_ID_LENGTH = 64, SHORT_ID_LENGTH = 12, POD_UID_LENGTH = 36 };

// Each text is empty where it doesn't apply. A cgroup below a container belongs to it.
typedef struct {
    char container_id[CONTAINER_ID_LENGTH + 1];
    size_t container_path_length; // of the part of the path that is the container's own cgroup
    const char *runtime;
    char lxc_name[NAME_MAX + 1]; // LXC has no ids
    char pod_uid[POD_UID_LENGTH + 1];
    const char *qos;
    char unit[NAME_MAX + 1];
    char slurm_job[24];
    unsigned uid; // of the user whose slice it is in, or 0
} Identity;

Identity identity_of(const char *path);

// Whether a cgroup of this name, in one of the name `parent`, is a container's own.
bool identity_is_container(const char *parent, const char *name);
