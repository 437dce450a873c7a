// Turns the config's samplers into what this host is to open and read.
#pragma once

#include "collectors/sampler/sampler.h"

// Fails on what is wrong on any host. What this host lacks shows in a sampler's main event.
int samplers_resolve(Arena *arena, const Config *config, const Catalog *catalog, Samplers *samplers,
                     Error *error);

// One of the sampler's two events as an entry, with the keys that apply to it.
EventEntry sampler_entry(const SamplerConfig *config, bool for_since);

bool sampler_is_off_cpu(const SamplerConfig *config);
