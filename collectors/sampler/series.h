// One sampler's series: bounded in number, with the rest summed under __other__. The totals are the
// store's; this finds a sample's series quickly, and decides which ones stay.
//
// Each combination of label values is a row. A row is one series or, with `by: [function]`, one for
// each of its hottest functions and one for the others.
#pragma once

#include "base/dict.h"
#include "collectors/core/store/top_series.h"
#include "collectors/sampler/dimensions.h"

// The label values of a sample. It has no padding up to its last value, so its bytes are the key.
typedef struct {
    Workload *workload; // or NULL
    uint64_t in_interrupt;
    PackedValues values;
} SampleKey;

static inline size_t sample_key_size(const SampleKey *key) {
    return offsetof(SampleKey, values.bytes) + key->values.size;
}

typedef struct {
    uint64_t weight;      // for a histogram
    uint64_t amount;      // for a total: the weight, times the hits that the sample stands for
    Exemplar exemplar;    // all but its value
    const char *function; // with `by: [function]`
    uint64_t now_ns;
} Observation;

typedef struct {
    const Sampler *sampler;
    Context *context;
    Family *family;
    uint64_t linger_ns;
    Dict rows;        // by SampleKey; those of ended workloads come first, as of `endings`
    uint64_t endings; // of the workloads
    TAILQ_HEAD(, SampledRow) spare; // at 0 or idle, and kept only while there is room
    uint64_t zeroed_versions;       // of the workloads and the CPUs, as last given zeros
    uint64_t expired_version;       // of the workloads, at the last walk of series_expire
    uint64_t oldest_update_ns;      // no row that may yet turn idle is older
    uint64_t settled_ns;
    Series *overflow;
    LimitKind held_by;
} SamplerSeries;

void series_init(SamplerSeries *set, const Sampler *sampler, const Instance *owner, Family *family);
void series_free(SamplerSeries *set);

// Takes the old set's series, if they are of the same family and labels and the limits allow.
void series_take_over(SamplerSeries *set, SamplerSeries *old);

// Counts for `owner`, which may be NULL, and for the workloads around it; it sets the key's
// `workload` to each. Allocates only for a key or a function that it hasn't seen.
void series_observe(SamplerSeries *set, SampleKey *key, Workload *owner,
                    const Observation *observation);

// Before a scrape: ranks the functions, and brings their series up to date.
void series_settle(SamplerSeries *set);

// The same, unless that was done lately. So new series warm up though nobody scrapes.
void series_settle_if_unscraped(SamplerSeries *set);

// Where labels are known before any sample, makes the series at 0, so that the first sample shows
// as an increase.
void series_add_zeros(SamplerSeries *set);

// Lets go of the rows whose last sample has been delivered and is older than `linger`, unless
// their labels are known, and of those of workloads that are no longer served.
void series_expire(SamplerSeries *set);
