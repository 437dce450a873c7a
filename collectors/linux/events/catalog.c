#include "collectors/linux/events/catalog.h"

#include "base/file.h"
#include "base/text.h"
#include "collectors/linux/events/table_json.h"
#include "collectors/linux/host/mounts.h"

static bool read_smt(const HostPaths *paths) {
    long active = 0;
    return file_read_integer(&active, "%s/devices/system/cpu/smt/active", paths->sysfs) == 0 &&
           active;
}

static int list_pmus(Arena *arena, const HostPaths *paths, NameList *names, uint64_t *checksum) {
    int result = directory_list(
        arena, arena_printf(arena, "%s/bus/event_source/devices", paths->sysfs), names);
    *checksum = read_smt(paths);
    FOR_EACH (name, *names)
        for (const char *letter = *name; *letter; letter++)
            *checksum = *checksum * 31 + (unsigned char)*letter;
    return arena->failed ? -ENOMEM : result;
}

int catalog_checksum_pmus(const HostPaths *paths, uint64_t *checksum) {
    CLEANUP(arena_free) Arena arena = {0};
    return list_pmus(&arena, paths, &(NameList){0}, checksum);
}

int catalog_load(Catalog *catalog, const HostPaths *paths, Error *error) {
    *catalog = (Catalog){.paths = paths, .cpu = cpu_model_read(paths)};
    Arena *arena = &catalog->arena;
    NameList names = {0};
    int result = list_pmus(arena, paths, &names, &catalog->pmus_checksum);
    catalog->has_smt = read_smt(paths);
    FOR_EACH (name, names) {
        Pmu *pmu = ARENA_PUSH(arena, catalog->pmus);
        if (!pmu)
            break;
        pmu_load(pmu, arena, paths, *name);
        if (pmu->kind == PMU_CORE)
            catalog->core_pmu_count++;
    }
    catalog->tracefs_error =
        mounts_find_tracefs(paths, catalog->tracefs, &catalog->tracefs_problem);
    if (paths->event_tables)
        TRY(table_json_read(arena, paths->event_tables, &catalog->cpu, &catalog->loaded_table,
                            error));
    return arena->failed || result == -ENOMEM ? FAIL_NO_MEMORY(error) : 0;
}

void catalog_free(Catalog *catalog) {
    arena_free(&catalog->arena);
}

void catalog_reload_cpus(Catalog *catalog) {
    FOR_EACH (pmu, catalog->pmus)
        if (pmu->kind != PMU_OTHER)
            pmu_load_cpus(pmu, catalog->paths);
}

const Pmu *catalog_pmu_of_type(const Catalog *catalog, uint32_t type) {
    FOR_EACH (pmu, catalog->pmus)
        if (pmu->type == type)
            return pmu;
    return NULL;
}

bool catalog_is_first_instance(const Catalog *catalog, const Pmu *pmu) {
    const Pmu *first = catalog->pmus.items;
    while (!text_equal(first->family, pmu->family))
        first++;
    return first == pmu;
}
