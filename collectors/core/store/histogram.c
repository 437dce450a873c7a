#include "collectors/core/store/histogram.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"

// 2^(i/8 - 1), to the digit as Prometheus has them.
static const double fractions[] = {0.5,
                                   0.5452538663326288,
                                   0.5946035575013605,
                                   0.6484197773255048,
                                   0.7071067811865475,
                                   0.7711054127039704,
                                   0.8408964152537144,
                                   0.9170040432046711};

int histogram_native_index(double value, int schema) {
    int exponent = 0;
    double fraction = frexp(value, &exponent);
    int steps = 0;
    for (size_t i = 0; i < ARRAY_SIZE(fractions); i += ARRAY_SIZE(fractions) >> schema)
        steps += fraction > fractions[i];
    return (exponent - 1) * (1 << schema) + steps;
}

double histogram_native_bound(int index, int schema) {
    int eighths = index * (8 >> schema);
    return ldexp(fractions[eighths & 7], (eighths >> 3) + 1);
}

HistogramLayout histogram_layout(const double *bounds, size_t bound_count, int schema,
                                 double smallest, double largest) {
    int first = histogram_native_index(smallest, schema);
    int count = histogram_native_index(largest, schema) - first + 1;
    return (HistogramLayout){.bounds = bounds,
                             .bound_count = bound_count,
                             .schema = schema,
                             .first_index = first,
                             .native_count = (size_t)count};
}

void histogram_cell_limits(const HistogramLayout *layout, uint64_t *limits_ns, size_t count) {
    for (size_t i = 0; i < count; i++)
        limits_ns[i] = INT64_MAX;
    size_t classic = 0;
    for (size_t i = 0; i < layout->native_count; i++) {
        double bound = histogram_native_bound(layout->first_index + (int)i, layout->schema);
        while (classic < layout->bound_count && layout->bounds[classic] < bound)
            *limits_ns++ = (uint64_t)(layout->bounds[classic++] * 1e9 + 0.5);
        *limits_ns++ = (uint64_t)(bound * 1e9);
    }
}

static uint64_t *native_bucket(const Histogram *histogram, int index) {
    const HistogramLayout *layout = histogram->layout;
    return &histogram->native[MIN((size_t)MAX(index - layout->first_index, 0),
                                  layout->native_count - 1)];
}

static size_t classic_bucket(const HistogramLayout *layout, double value) {
    size_t bucket = 0;
    while (bucket < layout->bound_count && value > layout->bounds[bucket])
        bucket++;
    return bucket;
}

size_t histogram_observe(Histogram *histogram, double value, uint64_t times) {
    if (value > 0)
        *native_bucket(histogram, histogram_native_index(value, histogram->layout->schema)) +=
            times;
    else
        histogram->zeros += times;
    size_t bucket = classic_bucket(histogram->layout, value);
    histogram->classic[bucket] += times;
    while (!histogram_shows(histogram->layout, bucket))
        bucket++;
    return bucket;
}

Histogram *histogram_new(const HistogramLayout *layout) {
    size_t classic_count = layout->bound_count + 1;
    size_t size = sizeof(Histogram) + (classic_count + layout->native_count) * sizeof(uint64_t) +
                  (layout->has_exemplars ? classic_count * sizeof(Exemplar) : 0);
    Histogram *histogram = calloc(1, size);
    if (!histogram)
        return NULL;
    histogram->layout = layout;
    histogram->classic = (uint64_t *)(histogram + 1);
    histogram->native = histogram->classic + classic_count;
    if (layout->has_exemplars)
        histogram->exemplars = (Exemplar *)(histogram->native + layout->native_count);
    return histogram;
}

void histogram_clear(Histogram *histogram) {
    size_t classic_count = histogram->layout->bound_count + 1;
    histogram->zeros = 0;
    memset(histogram->classic, 0, classic_count * sizeof(uint64_t));
    memset(histogram->native, 0, histogram->layout->native_count * sizeof(uint64_t));
    if (histogram->exemplars)
        memset(histogram->exemplars, 0, classic_count * sizeof(Exemplar));
}

Labels *exemplar_labels(const Histogram *histogram, size_t bucket) {
    const Exemplar *exemplar = histogram->exemplars ? &histogram->exemplars[bucket] : NULL;
    if (!exemplar || exemplar->time_seconds == 0)
        return NULL;
    char pid[16];
    snprintf(pid, sizeof pid, "%u", exemplar->pid);
    return labels_new(LABELS({"pid", pid}, {"comm", exemplar->comm}));
}

void histogram_add(Histogram *sum, const Histogram *part) {
    const HistogramLayout *layout = part->layout;
    sum->zeros += part->zeros;
    for (size_t i = 0; i <= layout->bound_count; i++)
        sum->classic[classic_bucket(sum->layout,
                                    i < layout->bound_count ? layout->bounds[i] : INFINITY)] +=
            part->classic[i];
    for (size_t i = 0; i < layout->native_count; i++)
        *native_bucket(sum, layout->first_index + (int)i) += part->native[i];
}

uint64_t histogram_count(const Histogram *histogram) {
    uint64_t count = 0;
    for (size_t i = 0; i <= histogram->layout->bound_count; i++)
        count += histogram->classic[i];
    return count;
}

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
