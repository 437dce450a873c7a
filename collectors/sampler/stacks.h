// What `stacks`, `by: [function]` and the event `off-cpu` make of a sampler.
#pragma once

#include "collectors/sampler/sampler.h"

bool sampler_is_off_cpu(const SamplerConfig *config);

// In place of resolving its rate.
int stacks_resolve_off_cpu(Sampler *sampler, Error *error);

// Once all else is resolved.
int stacks_resolve(Arena *arena, const Config *config, Sampler *sampler, Error *error);
