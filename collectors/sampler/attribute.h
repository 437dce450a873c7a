// Decides whom a sample is charged to, and adds its weight to their series. The two steps are apart
// because a pair takes the first at its start and the second at its end.
#pragma once

#include "collectors/core/process_targets.h"
#include "collectors/sampler/block_requests.h"
#include "collectors/sampler/profile.h"

typedef enum { SAMPLE_TAKEN, SAMPLE_UNRESOLVED, SAMPLE_MALFORMED } SampleFate;

// What the stream knows of a sample beyond its record.
typedef struct {
    const Stream *stream;
    Tasks *tasks;
    BlockRequests *requests;
    const Members *members; // of the sampler's process target
    int cpu;
    double scale;
    Profile *profile; // NULL without stacks
    const RawSample *sample;
    LastingSleep *sleep; // or NULL
} SampleOrigin;

typedef struct {
    uint64_t cgroup_id; // 0 if unknown, or not asked for
    uint32_t pid;
    uint32_t tid;
    bool in_interrupt; // and so nobody's
    bool is_left_out;  // it is not of the process target
    char comm[COMM_SIZE];
} Charge;

// For a sample of the sampler's first event; also packs that event's label values. False if the
// record is too short.
bool attribute_charge(const SampleOrigin *origin, const Sampler *sampler, const RawSample *sample,
                      Charge *charge, PackedValues *values);

// The weight that the sample itself gives; false if the record is too short.
bool attribute_weigh(const SampleOrigin *origin, const Sampler *sampler, const RawSample *sample,
                     Observation *observation);

// Takes a key with all its values, and an observation with its weight and amount.
SampleFate attribute_add(const SampleOrigin *origin, const Charge *charge, SampleKey *key,
                         Observation *observation, SamplerSeries *set);
