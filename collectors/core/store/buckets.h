// The classic buckets of a family of histograms, through changes of the config.
//
// The family counts by every bound that it has had, and shows only the current ones. A count from
// before a bound was added stays in the bucket above it, so no cumulative bucket ever falls.
#pragma once

#include "collectors/core/store/histogram.h"

// Past this many, the bounds that aren't shown are forgotten.
enum { MAX_KEPT_BOUNDS = 256 };

// Whether `kept` can count all that `wanted` asks for.
bool buckets_cover(const HistogramLayout *kept, const HistogramLayout *wanted);

// A layout that covers both and shows what `kept` does, which may be NULL. It is one block, for
// free(); NULL when memory runs out.
HistogramLayout *buckets_merge(const HistogramLayout *kept, const HistogramLayout *wanted);

// Shows just the bounds of `wanted`.
void buckets_show(const HistogramLayout *kept, const HistogramLayout *wanted);
