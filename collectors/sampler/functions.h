// The series of a sampler with `by: [function]`. For each workload and each value of its other
// labels, the hottest max_functions have a series, and the rest are summed under __other__.
#pragma once

#include "collectors/sampler/series.h"

typedef struct {
    const Sampler *sampler;
    Context *context;
    Family *family;
    size_t slots;
    uint64_t idle_ns;
    Table by_key;
    TAILQ_HEAD(, FunctionGroup) groups;
    Series *overflow;
    LimitKind held_by;
} FunctionSeries;

// Once more after a reload, with a sampler of the same family, labels and limits.
void functions_configure(FunctionSeries *set, const Sampler *sampler, Instance *owner,
                         Family *family);
void functions_close(FunctionSeries *set);

void functions_add(FunctionSeries *set, const SampleKey *key, const char *function,
                   uint64_t amount);

// Before a scrape.
void functions_settle(FunctionSeries *set);

// Lets go of the workloads that are no longer served, and of values that are idle.
void functions_expire(FunctionSeries *set);
