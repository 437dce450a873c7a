#include "collectors/core/registry.h"

#include "collectors/core/probes/listed.h"

// They are prepared in this order: the cgroups' program takes on the scheduler's work, and what the
// cgroups take of the PMU decides what is left for the CPUs. They start in reverse, so that the
// cgroups, which have no end, take their descriptors after the others.
#define COLLECTORS(X)                                                                              \
    X(scheduler_collector)                                                                         \
    X(cgroup_collector)                                                                            \
    X(cpu_collector)                                                                               \
    X(uncore_collector)                                                                            \
    X(process_collector)                                                                           \
    X(sampler_collector)                                                                           \
    X(profile_collector)                                                                           \
    X(requests_collector)

#define DECLARATION(name) extern const Collector name;
#define ADDRESS(name) &name,
#define SECTION(name) &name.section,

COLLECTORS(DECLARATION)
static const Collector *const collectors[] = {COLLECTORS(ADDRESS)};
static const ConfigSection *sections[] = {COLLECTORS(SECTION)};

CollectorList registry_collectors(void) {
    return (CollectorList){collectors, ARRAY_SIZE(collectors)};
}

ConfigSections registry_sections(void) {
    return (ConfigSections){sections, ARRAY_SIZE(sections)};
}

static bool key_enables(const Collector *collector, const Config *config) {
    return *(const bool *)config_settings(config, &collector->section);
}

bool registry_is_enabled(const Collector *collector, const Config *config) {
    bool is_enabled = key_enables(collector, config);
    return collector->runs ? collector->runs(config, is_enabled) : is_enabled;
}

const SamplerConfig *config_sampler_at(const Config *config, size_t index) {
    if (index < config->samplers.count)
        return &config->samplers.items[index];
    index -= config->samplers.count;
    for (size_t i = 0; i < ARRAY_SIZE(collectors); i++) {
        size_t count = key_enables(collectors[i], config) ? collectors[i]->samplers.count : 0;
        if (index < count)
            return &collectors[i]->samplers.items[index];
        index -= count;
    }
    return NULL;
}

bool config_has_stacks(const Config *config) {
    const SamplerConfig *sampler = NULL;
    for (size_t i = 0; (sampler = config_sampler_at(config, i)); i++)
        if (sampler_has_stacks(sampler))
            return key_enables(&sampler_collector, config);
    return false;
}

int registry_list_probes(Arena *arena, const Config *config, const Catalog *catalog,
                         EventList *probes, Error *error) {
    for (size_t i = 0; i < ARRAY_SIZE(collectors); i++)
        if (collectors[i]->entries && registry_is_enabled(collectors[i], config))
            TRY(probes_list(arena, config, catalog, collectors[i]->entries(config, arena), probes,
                            error));
    return 0;
}

int registry_check(const Config *config, const Catalog *catalog, Error *error) {
    for (size_t i = 0; i < ARRAY_SIZE(collectors); i++)
        if (collectors[i]->check)
            TRY(collectors[i]->check(config, catalog, error));
    CLEANUP(arena_free) Arena arena = {0};
    EventList probes = {0};
    TRY(registry_list_probes(&arena, config, catalog, &probes, error));
    probes_warn(probes);
    return 0;
}

static Capabilities needs_of_probes(const Config *config, const Catalog *catalog) {
    CLEANUP(arena_free) Arena arena = {0};
    EventList probes = {0};
    registry_list_probes(&arena, config, catalog, &probes, &(Error){""});
    Capabilities needs = 0;
    FOR_EACH (probe, probes)
        needs |= probe_needs(probe) | CAPABILITY(CAP_IPC_LOCK);
    return needs;
}

Capabilities registry_needs(const Config *config, const Catalog *catalog, bool at_start) {
    Capabilities needs = needs_of_probes(config, catalog);
    bool may_use_workloads = false;
    for (size_t i = 0; i < ARRAY_SIZE(collectors); i++) {
        if (!registry_is_enabled(collectors[i], config))
            continue;
        may_use_workloads |= collectors[i]->uses_workloads != NULL;
        if (collectors[i]->needs)
            needs |= collectors[i]->needs(config, catalog, at_start);
    }
    if (may_use_workloads)
        needs |= cgroup_tree_needs(catalog->paths, &config->workloads, at_start);
    return needs;
}
