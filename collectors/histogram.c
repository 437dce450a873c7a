#include "collectors/histogram.h"

#include <math.h>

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
    return (HistogramLayout){bounds, bound_count, schema, first, (size_t)count};
}

size_t histogram_observe(Histogram *histogram, double value, uint64_t times) {
    const HistogramLayout *layout = histogram->layout;
    if (value > 0) {
        int index = MAX(histogram_native_index(value, layout->schema) - layout->first_index, 0);
        histogram->native[MIN((size_t)index, layout->native_count - 1)] += times;
    } else {
        histogram->zeros += times;
    }
    size_t bucket = 0;
    while (bucket < layout->bound_count && value > layout->bounds[bucket])
        bucket++;
    histogram->classic[bucket] += times;
    return bucket;
}

uint64_t histogram_count(const Histogram *histogram) {
    uint64_t count = 0;
    for (size_t i = 0; i <= histogram->layout->bound_count; i++)
        count += histogram->classic[i];
    return count;
}
