// Pairs the two events of a sampler with `since`. `since` leaves a start, under its thread or its
// key; `event` takes it, and the time between them is the weight.
//
// An end is never paired with a start from before a loss of records, since its own start may be
// among the lost. Every event that finds no partner is counted.
#pragma once

#include "collectors/sampler/attribute.h"

typedef struct {
    Dict starts;
} Pairs;

void pairs_init(Pairs *pairs);
void pairs_take_over(Pairs *pairs, Pairs *old); // of a sampler with the same events and labels
void pairs_free(Pairs *pairs);

// Takes a sample of `since`, with what attribute_charge made of it.
SampleFate pairs_start(Pairs *pairs, const SampleOrigin *origin, const Sampler *sampler,
                       const RawSample *sample, const Charge *charge, const PackedValues *values);

// Takes a sample of `event`.
SampleFate pairs_end(Pairs *pairs, const SampleOrigin *origin, const RawSample *sample,
                     SamplerSeries *set);

// For pairs by thread: this one will end nothing any more.
void pairs_forget_thread(Pairs *pairs, uint32_t tid);

// The events that were given up on since the last call.
uint64_t pairs_take_unpaired(Pairs *pairs);
