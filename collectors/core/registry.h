// The collectors that there are, and what they say of a config before anything runs.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/linux/events/event.h"

enum { MAX_COLLECTORS = 32 }; // the bits of a CollectorMask

// A collector's index here is its bit in a CollectorMask.
typedef VECTOR(const Collector *const) CollectorList;
CollectorList registry_collectors(void);

// For config_load.
ConfigSections registry_sections(void);

bool registry_is_enabled(const Collector *collector, const Config *config);

// The config's own samplers, and then those that enabled collectors stand for. NULL past the last.
const SamplerConfig *config_sampler_at(const Config *config, size_t index);

// Whether any sampler that runs has them.
bool config_has_stacks(const Config *config);

// Finds mistakes in the events of every collector, without opening any.
int registry_check(const Config *config, const Catalog *catalog, Error *error);

// Appends the probes of the enabled collectors, once for each that has them.
int registry_list_probes(Arena *arena, const Config *config, const Catalog *catalog,
                         EventList *probes, Error *error);

// What the enabled collectors need beyond CAP_PERFMON. They try the real things, so the thread
// should hold only the basic capabilities meanwhile.
Capabilities registry_needs(const Config *config, const Catalog *catalog, bool at_start);
