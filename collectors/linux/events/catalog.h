// Where this host's events come from: its CPU, its PMUs and its tracefs. Threads may resolve
// names against one catalog at the same time, but not while its CPUs are reloaded.
#pragma once

#include <limits.h>

#include "collectors/linux/events/pmu.h"
#include "collectors/linux/host/cpu_model.h"

typedef struct {
    Arena arena;
    const HostPaths *paths;
    CpuModel cpu;
    VECTOR(Pmu) pmus;
    size_t core_pmu_count; // more than one on hybrid and big.LITTLE machines
    bool has_smt;
    uint64_t pmus_checksum;
    const char *loaded_table; // from --path.event-tables, or NULL; see tables.h
    bool hides_tables;        // so that names resolve only if the kernel offers them
    char tracefs[PATH_MAX];
    int tracefs_error;
    Error tracefs_problem;
} Catalog;

// Only broken event tables and running out of memory fail it; whatever else is wrong concerns
// single events.
int catalog_load(Catalog *catalog, const HostPaths *paths, Error *error);
void catalog_free(Catalog *catalog);
void catalog_reload_cpus(Catalog *catalog);

// What `pmus_checksum` would be now. It changes when a driver adds or removes a PMU, and when SMT
// is turned on or off.
int catalog_checksum_pmus(const HostPaths *paths, uint64_t *checksum);

// NULL if there is none.
const Pmu *catalog_pmu_of_type(const Catalog *catalog, uint32_t type);
bool catalog_is_first_instance(const Catalog *catalog, const Pmu *pmu);
