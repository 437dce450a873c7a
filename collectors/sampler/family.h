// The family that a sampler exports: its name, its unit and its buckets.
#pragma once

#include "collectors/sampler/sampler.h"

// For a sampler whose events are resolved.
int family_resolve(Arena *arena, Sampler *sampler, Error *error);

// Whether the two would export samples of the same name.
bool families_clash(const Sampler *a, const Sampler *b);
