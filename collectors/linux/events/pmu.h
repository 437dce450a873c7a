// A PMU as the kernel describes it under /sys/bus/event_source/devices.
#pragma once

#include "base/arena.h"
#include "base/cpuset.h"
#include "base/error.h"
#include "base/file.h"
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

// It keeps the name.
void pmu_load(Pmu *pmu, Arena *arena, const HostPaths *paths, const char *name);

// The kernel rewrites the masks when CPUs come and go.
int pmu_load_cpus(Pmu *pmu, const HostPaths *paths);

// By its name, that without an instance's number, or a glob; each also without the prefix uncore_.
bool pmu_is_called(const Pmu *pmu, const char *name);

// Without regard to letter case.
void pmu_sort_names(NameList names);

typedef void NameVisitor(const char *pmu, const char *name, void *data);

// Finds a name in any letter case, and gives its own spelling; or NULL.
const char *pmu_find_name(const PmuNames *names, const char *name);
