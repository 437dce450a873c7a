// What the host's files have told of containers' names. They are read when first needed, and not
// again until the cache is cleared. It serves one thread at a time.
#pragma once

#include "base/file.h"
#include "base/table.h"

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

typedef struct {
    const char *rootfs;
    Arena arena;
    Table by_id; // a container's id or a pod's uid
    VECTOR(CutLink) cut_links;
    bool has_kubernetes;
    VECTOR(RuntimeFiles *) runtimes; // one for each user
} NameCache;

void name_cache_clear(NameCache *cache);

// Adds to one of the cache's tables, unless the id is there.
void name_cache_enter(NameCache *cache, Table *table, const char *id, ContainerName name);
