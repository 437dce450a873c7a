#include "collectors/core/store/buckets.h"

#include <math.h>

static bool has_bound(const HistogramLayout *layout, double bound) {
    for (size_t i = 0; i < layout->bound_count; i++)
        if (layout->bounds[i] == bound)
            return true;
    return false;
}

bool buckets_cover(const HistogramLayout *kept, const HistogramLayout *wanted) {
    for (size_t i = 0; i < wanted->bound_count; i++)
        if (!has_bound(kept, wanted->bounds[i]))
            return false;
    return kept->first_index == wanted->first_index && kept->native_count == wanted->native_count;
}

static double bound_at(const HistogramLayout *layout, size_t index) {
    return index < layout->bound_count ? layout->bounds[index] : INFINITY;
}

HistogramLayout *buckets_merge(const HistogramLayout *kept, const HistogramLayout *wanted) {
    static const HistogramLayout none;
    kept = kept ?: &none;
    size_t most = kept->bound_count + wanted->bound_count;
    HistogramLayout *merged = malloc(sizeof *merged + most * (sizeof(double) + sizeof(bool)));
    if (!merged)
        return NULL;
    double *bounds = (double *)(merged + 1);
    bool *is_hidden = (bool *)(bounds + most);

    size_t count = 0;
    for (size_t old = 0, new = 0; old + new < most;) {
        bounds[count] = MIN(bound_at(kept, old), bound_at(wanted, new));
        bool is_old = bound_at(kept, old) == bounds[count];
        bool is_wanted = bound_at(wanted, new) == bounds[count];
        is_hidden[count] = !is_old || !histogram_shows(kept, old);
        if (is_wanted || !is_hidden[count] || most <= MAX_KEPT_BOUNDS)
            count++;
        if (is_old)
            old++;
        if (is_wanted)
            new ++;
    }
    *merged = *wanted;
    merged->bounds = bounds;
    merged->bound_count = count;
    merged->is_hidden = is_hidden;
    return merged;
}

void buckets_show(const HistogramLayout *kept, const HistogramLayout *wanted) {
    for (size_t i = 0; i < kept->bound_count; i++)
        ((bool *)kept->is_hidden)[i] = !has_bound(wanted, kept->bounds[i]);
}
