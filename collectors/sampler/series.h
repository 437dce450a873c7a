// One sampler's series: bounded in number, with the rest summed under __other__. The totals are the
// store's; this finds a sample's series quickly, and decides which ones stay.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/sampler/sampler.h"

// The label values of a sample. It has no padding up to its last value, so its bytes are the key.
typedef struct {
    Workload *workload; // or NULL
    uint64_t in_interrupt;
    PackedValues values;
} SampleKey;

static inline size_t sample_key_size(const SampleKey *key) {
    return offsetof(SampleKey, values.bytes) + key->values.size;
}

// Room for a key's labels, for one more, and for a copy of the key.
typedef struct {
    Label pairs[2 + MAX_DIMENSIONS];
    ValueText texts[MAX_DIMENSIONS];
    SampleKey key;
} SampleLabels;

// Those beside the workload's; without a key, those of the overflow series.
LabelList sample_labels(const Sampler *sampler, const SampleKey *key, SampleLabels *room);

typedef struct {
    uint64_t weight;   // for a histogram
    uint64_t amount;   // for a total: the weight, times the hits that the sample stands for
    Exemplar exemplar; // all but its value
    uint64_t now_ns;
} Observation;

typedef struct {
    const Sampler *sampler;
    Context *context;
    Family *family;
    Table by_key;
    TAILQ_HEAD(, SampledSeries) all; // those of ended workloads first, as of `endings`
    uint64_t endings;
    TAILQ_HEAD(, SampledSeries) spare; // at 0 or idle, and kept only while there is room
    uint64_t zeroed_versions;          // of the workloads and the CPUs, as last given zeros
    uint64_t expired_version;          // of the workloads, at the last walk of series_expire
    uint64_t oldest_update_ns;         // no series that may yet turn idle is older
    Series *other;
    LimitKind held_by;
} SeriesSet;

void series_init(SeriesSet *set, const Sampler *sampler, Context *context, Family *family);
void series_free(SeriesSet *set);

// Takes the old set's series, if they are of the same family and labels and the limits allow.
void series_take_over(SeriesSet *set, SeriesSet *old);

// Allocates only for a key that it hasn't seen.
void series_observe(SeriesSet *set, const SampleKey *key, const Observation *observation);

// Where labels are known before any sample, makes the series at 0, so that the first sample shows
// as an increase.
void series_add_zeros(SeriesSet *set);

// Lets go of those whose last sample has been delivered and came before `idle_since_ns`, unless
// their labels are known, and of those of workloads that are no longer served.
void series_expire(SeriesSet *set, uint64_t idle_since_ns);
