// Where this host's events come from: its CPU, its tracefs, and its PMUs as the kernel describes
// them under /sys/bus/event_source/devices. Threads may resolve names against one catalog at the
// same time, but not while its CPUs are reloaded.
#pragma once

#include <limits.h>

#include "base/arena.h"
#include "base/cpuset.h"
#include "base/error.h"
#include "base/file.h"
#include "collectors/linux/host/cpu_model.h"
#include "collectors/linux/host/paths.h"

typedef enum {
    PMU_OTHER,  // software, tracepoint, msr and the like
    PMU_CORE,   // the CPU's own counters
    PMU_UNCORE, // shared by a socket or a cache; counts on the CPUs of its mask only
} PmuKind;

// The names in one of a PMU's directories, read once.
typedef struct {
    NameList in_order;
    NameList for_search; // sorted without regard to letter case
} PmuNames;

typedef struct {
    const char *name;
    const char *family; // the name without an instance's number: uncore_imc for uncore_imc_3
    const char *stem;   // the same, but also for PMUs whose instances aren't summed
    const char *directory;
    uint32_t type;
    PmuKind kind;
    CpuSet cpus;
    CpuSet package_cpus; // one of `cpus` for each die
    const char *flaw;    // what is wrong with its files, or NULL
    PmuNames events;
    PmuNames formats;
} Pmu;

// By its name, that without an instance's number, or a glob; each also without the prefix uncore_.
bool pmu_is_called(const Pmu *pmu, const char *name);

// Without regard to letter case.
void pmu_sort_names(NameList names);

typedef void NameVisitor(const char *pmu, const char *name, void *data);

// Finds a name in any letter case, and gives its own spelling; or NULL.
const char *pmu_find_name(const PmuNames *names, const char *name);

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
