// Where the kubelet and the container runtimes keep their files, under --path.rootfs. Paths here
// are the host's own, without that prefix.
#pragma once

#include "base/file.h"
#include "base/json.h"

#define CONTAINER_LOGS "/var/log/containers"
#define POD_LOGS "/var/log/pods"

// An O_PATH descriptor, or a negative errno. A link leads where it does on the host.
int host_find(const char *rootfs, const char *path);

// 0 if it opens for reading, else a negative errno.
int host_try(const char *rootfs, const char *path);

int host_scan_json(const char *rootfs, const char *path, JsonVisitor *visit, void *data,
                   Error *error);

// Each lists the places that the runtime may use, whether they are there or not. `uid` is that of a
// user who runs it without root, or 0.
NameList host_docker_directories(Arena *arena, const char *rootfs, unsigned uid);
NameList host_podman_directories(Arena *arena, const char *rootfs, unsigned uid);

bool host_has_kubelet(const char *rootfs);

// Whether a directory with the names of containers is there, and we may not read it.
bool host_names_are_closed(const char *rootfs);
