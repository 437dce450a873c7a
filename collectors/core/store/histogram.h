// A histogram in both of Prometheus's forms: classic buckets with bounds of one's choice, and
// native ones whose bounds are powers of 2^(2^-schema).
#pragma once

#include "collectors/core/store/labels.h"

#include <stddef.h>
#include <stdint.h>

enum { COMM_SIZE = 16 };

typedef struct {
    double value;
    double time_seconds; // 0 while there is none
    uint32_t pid;
    char comm[COMM_SIZE];
} Exemplar;

// What all series of one family have in common.
typedef struct {
    const double *bounds; // ascending, without +Inf
    size_t bound_count;
    int schema;      // 0 to 3
    int first_index; // native bucket i holds values up to 2^(i / 2^schema)
    size_t native_count;
    bool has_exemplars;
    // Marks the bounds that only an earlier config had, or NULL. They are still counted, so that
    // their buckets don't fall if they return.
    const bool *is_hidden;
} HistogramLayout;

typedef struct {
    const HistogramLayout *layout;

    uint64_t zeros;
    uint64_t *classic; // not cumulative; one more than there are bounds
    uint64_t *native;
    Exemplar *exemplars; // one for each classic bucket, or NULL
} Histogram;

// The native bucket of a value above 0.
int histogram_native_index(double value, int schema);
// The largest value in a native bucket.
double histogram_native_bound(int index, int schema);

// For values from `smallest` to `largest`; others go to the nearest bucket.
HistogramLayout histogram_layout(const double *bounds, size_t bound_count, int schema,
                                 double smallest, double largest);

// For BPF, which counts a time in the first cell whose limit it doesn't exceed. Each cell lies
// within one native and one classic bucket of seconds. The limits that are left over are INT64_MAX.
void histogram_cell_limits(const HistogramLayout *layout, uint64_t *limits_ns, size_t count);

// Whether the classic bucket is written out. The last one, +Inf, always is.
static inline bool histogram_shows(const HistogramLayout *layout, size_t bucket) {
    return bucket == layout->bound_count || !layout->is_hidden || !layout->is_hidden[bucket];
}

// Counts the value, and returns the classic bucket that shows it.
size_t histogram_observe(Histogram *histogram, double value, uint64_t times);
uint64_t histogram_count(const Histogram *histogram);

// An empty one, for free(); NULL when memory runs out.
Histogram *histogram_new(const HistogramLayout *layout);

void histogram_clear(Histogram *histogram);

// Where the layouts differ, each bucket goes to the one that holds its upper bound.
void histogram_add(Histogram *sum, const Histogram *part);

// The pid and command of a classic bucket's exemplar, for free(); NULL if it has none.
Labels *exemplar_labels(const Histogram *histogram, size_t bucket);

// Through reloads a family counts by every classic bound that it has had, and shows only the
// current ones. A count from before a bound was added stays in the bucket above it, so no
// cumulative bucket ever falls.

// Past this many, the bounds that aren't shown are forgotten.
enum { MAX_KEPT_BOUNDS = 256 };

// Whether `kept` can count all that `wanted` asks for.
bool buckets_cover(const HistogramLayout *kept, const HistogramLayout *wanted);

// A layout that covers `kept` and `wanted`, and shows what `kept` does, which may be NULL. It is
// one block, for free(); NULL when memory runs out.
HistogramLayout *buckets_merge(const HistogramLayout *kept, const HistogramLayout *wanted);

// Shows just the bounds of `wanted`.
void buckets_show(const HistogramLayout *kept, const HistogramLayout *wanted);
