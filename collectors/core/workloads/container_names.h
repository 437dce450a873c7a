// The names of pods and containers, from files that Docker, Podman and the kubelet keep anyway.
// A bad file gets one warning and names no container.
#pragma once

#include <sys/types.h>

#include "base/file.h"
#include "base/table.h"
#include "collectors/core/workloads/identity.h"

bool host_has_kubelet(const char *rootfs);

// Whether a directory with the names of containers is there, and we may not read it.
bool host_names_are_closed(const char *rootfs);

// Each is NULL while unknown.
typedef struct {
    const char *namespace;
    const char *pod;
    const char *container;
} ContainerName;

// A container's log link whose name was too long to end in the whole id.
typedef struct {
    ContainerName name;
    const char *id_start;
} CutLink;

// What holds for one user's containers. Each user has a table, so that none can name another's.
typedef struct {
    unsigned uid;
    NameList docker_directories;
    NameList podman_directories;
    bool has_read_podman;
    Table podman_names;
} RuntimeFiles;

// What the host's files have told. They are read when first needed, and not again until the cache
// is cleared. It serves one thread at a time.
typedef struct {
    const char *rootfs;
    Arena arena;
    Table by_id; // a container's id or a pod's uid
    VECTOR(CutLink) cut_links;
    bool has_kubernetes;
    VECTOR(RuntimeFiles *) runtimes; // one for each user
} NameCache;

void name_cache_clear(NameCache *cache);

ContainerName names_find(NameCache *cache, const Identity *identity);

// Whether the host has a place where the name should turn up.
bool names_are_offered(NameCache *cache, const Identity *identity);

// For a container that is not the pause container and whose log link was cut before the id: its
// name, if only one link of its pod can be its own. Else NULL.
const char *kubelet_names_guess(NameCache *cache, const Identity *identity);

// The container's name as the mounts that the kubelet gave the process show it, or NULL.
const char *kubelet_names_of_process(NameCache *cache, pid_t pid);
