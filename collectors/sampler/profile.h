// A sampler's stacks. Each sample that counts is sent to the unwinder, and when its stack comes
// back, it goes into the history and into the series by function.
#pragma once

#include "collectors/core/stacks.h"
#include "collectors/sampler/series.h"

typedef struct Profile Profile;

// Takes over `*earlier`, which may be NULL, if it measures the same. NULL when memory runs out.
Profile *profile_open(SamplerSeries *series, const EventStatus *status, Profile **earlier);
void profile_close(Profile **profile);

// `facts` lacks the profile and the time, and its weight is the sampler's amount. `is_of_task` is
// false if the running task is not the one that is charged; its own frames are then left out.
void profile_add(Profile *profile, const RawSample *sample, const SampleFacts *facts,
                 const SampleKey *key, bool is_of_task);

// Takes the family that counts stacks.
void profile_publish(Profile *profile, Instance *owner, const Declared *stacks);
