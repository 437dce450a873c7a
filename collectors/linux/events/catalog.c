#include "collectors/linux/events/catalog.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "base/text.h"
#include "collectors/linux/events/table_json.h"
#include "collectors/linux/host/cpus.h"
#include "collectors/linux/host/mounts.h"

// An instance's number is decimal, or an address in hexadecimal. The df of amd_df is neither.
static bool is_number(const char *text) {
    size_t length = strlen(text);
    return (length > 0 && strspn(text, "0123456789") == length) ||
           (length > 3 && strspn(text, "0123456789abcdef") == length);
}

static const char *stem_of(Arena *arena, const char *name) {
    const char *last = strrchr(name, '_');
    return last && is_number(last + 1) ? arena_text(arena, name, (size_t)(last - name)) : name;
}

static int read_mask(const Pmu *pmu, const char *file, CpuSet *cpus) {
    char list[16384];
    TRY(file_read_value(list, sizeof list, "%s/%s", pmu->directory, file));
    return cpuset_parse(list, cpus);
}

static void find_package_cpus(Pmu *pmu, const HostPaths *paths) {
    CLEANUP(arena_free) Arena arena = {0};
    VECTOR(CpuPlace) seen = {0};
    pmu->package_cpus = (CpuSet){0};
    FOR_EACH_CPU (cpu, &pmu->cpus) {
        CpuPlace place;
        bool is_new = cpus_locate(paths, cpu, &place) == 0;
        FOR_EACH (other, seen)
            is_new = is_new && (other->socket != place.socket || other->die != place.die);
        if (is_new) {
            ARENA_APPEND(&arena, seen, place);
            cpuset_add(&pmu->package_cpus, cpu);
        }
    }
}

// The kernel rewrites the masks when CPUs come and go.
static int pmu_load_cpus(Pmu *pmu, const HostPaths *paths) {
    int result = read_mask(pmu, "cpus", &pmu->cpus);
    if (result != -ENOENT) {
        pmu->kind = PMU_CORE;
        return result;
    }
    result = read_mask(pmu, "cpumask", &pmu->cpus);
    if (result != -ENOENT) {
        pmu->kind = PMU_UNCORE;
        find_package_cpus(pmu, paths);
        return result;
    }
    pmu->kind = text_equal(pmu->name, "cpu") ? PMU_CORE : PMU_OTHER;
    pmu->cpus = cpuset_all();
    return 0;
}

static bool describes_another_file(const char *name) {
    return text_ends_with(name, ".scale") || text_ends_with(name, ".unit") ||
           text_ends_with(name, ".per-pkg") || text_ends_with(name, ".snapshot");
}

static int compare_in_any_case(const void *a, const void *b) {
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

void pmu_sort_names(NameList names) {
    if (names.items)
        qsort(names.items, names.count, sizeof *names.items, compare_in_any_case);
}

static PmuNames load_names(Arena *arena, const Pmu *pmu, const char *subdirectory) {
    NameList files = {0};
    directory_list(arena, arena_printf(arena, "%s/%s", pmu->directory, subdirectory), &files);
    PmuNames names = {0};
    FOR_EACH (file, files) {
        if (describes_another_file(*file))
            continue;
        ARENA_APPEND(arena, names.in_order, *file);
        ARENA_APPEND(arena, names.for_search, *file);
    }
    pmu_sort_names(names.for_search);
    return names;
}

// It keeps the name.
static void pmu_load(Pmu *pmu, Arena *arena, const HostPaths *paths, const char *name) {
    *pmu = (Pmu){.name = name,
                 .directory =
                     arena_printf(arena, "%s/bus/event_source/devices/%s", paths->sysfs, name)};
    if (pmu_load_cpus(pmu, paths) < 0)
        pmu->flaw = arena_printf(arena, "%s/%s is not a CPU list such as 0-3,8", pmu->directory,
                                 pmu->kind == PMU_CORE ? "cpus" : "cpumask");
    long type = -1;
    if (file_read_integer(&type, "%s/type", pmu->directory) < 0 || type < 0 || type > INT_MAX)
        pmu->flaw = arena_printf(arena, "%s/type is not a number", pmu->directory);
    pmu->type = (uint32_t)type;
    pmu->stem = pmu->kind == PMU_OTHER ? pmu->name : stem_of(arena, pmu->name);
    pmu->family = pmu->kind == PMU_UNCORE ? pmu->stem : pmu->name;
    pmu->events = load_names(arena, pmu, "events");
    pmu->formats = load_names(arena, pmu, "format");
}

bool pmu_is_called(const Pmu *pmu, const char *name) {
    const char *const names[] = {pmu->name, pmu->stem};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (fnmatch(name, names[i], FNM_CASEFOLD) == 0 ||
            fnmatch(name, text_after(names[i], "uncore_") ?: "", FNM_CASEFOLD) == 0)
            return true;
    return false;
}

const char *pmu_find_name(const PmuNames *names, const char *name) {
    NameList sorted = names->for_search;
    if (!sorted.items)
        return NULL;
    const char *const *match =
        bsearch(&name, sorted.items, sorted.count, sizeof *sorted.items, compare_in_any_case);
    return match ? *match : NULL;
}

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
