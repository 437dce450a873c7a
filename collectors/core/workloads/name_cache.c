#include "collectors/core/workloads/name_cache.h"

#include <string.h>

void name_cache_enter(NameCache *cache, Table *table, const char *id, ContainerName name) {
    size_t length = strlen(id);
    if (table_get(table, id, length))
        return;
    ContainerName *entry = arena_alloc(&cache->arena, sizeof *entry);
    if (entry)
        *entry = name;
    cache->arena.failed |= !entry || table_put(table, id, length, entry) < 0;
}

void name_cache_clear(NameCache *cache) {
    FOR_EACH (files, cache->runtimes)
        table_free(&(*files)->podman_names);
    arena_free(&cache->arena);
    table_free(&cache->by_id);
    *cache = (NameCache){.rootfs = cache->rootfs};
}
