// Whether samples could have fallen as they did by chance.
//
// A *surprise* of s says that chance gives such a result with a probability under e^-s. It is the
// logarithm of the likelihood ratio, which by Chernoff's bound holds for few samples too.
#pragma once

#include <math.h>

// A workload is judged up to 720 times an hour. So with this surprise, and more for each function
// that is tried, chance gives less than one finding in 1,000 workload-hours.
static inline double surprise_needed(double tried) {
    return log(720 * 1000 * fmax(tried, 1));
}

// Of `hits` in `count` trials, if each hits with the probability `share`.
static inline double surprise_of(double hits, double count, double share) {
    double misses = count - hits;
    return (hits > 0 ? hits * log(hits / (count * share)) : 0) +
           (misses > 0 ? misses * log(misses / (count * (1 - share))) : 0);
}

// That the share has risen from the second pair to the first; 0 if it hasn't.
static inline double surprise_of_rise(double hits, double count, double hits_before,
                                      double count_before) {
    if (hits * count_before <= hits_before * count)
        return 0;
    double share = (hits + hits_before) / (count + count_before);
    return surprise_of(hits, count, share) + surprise_of(hits_before, count_before, share);
}

// Wilson's bound on the true share, so many standard deviations above it, or with a minus below.
static inline double share_bound(double hits, double count, double deviations) {
    if (count <= 0)
        return deviations > 0;
    double square = deviations * deviations;
    double spread = sqrt(fmax(hits * (count - hits) / count, 0) + square / 4);
    return (hits + square / 2 + deviations * spread) / (count + square);
}
