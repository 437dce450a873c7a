#include "collectors/core/counting/derive.h"

// To the nearest count. Doubles from 2^52 up have no fraction.
static double whole_count(double value) {
    return value < 0x1p52 ? (double)(uint64_t)(value + 0.5) : value;
}

// Counters aren't read at quite the same moment, and the vendors' corrections are estimates. So a
// part may come out below 0, and their sum beside the whole.
static void fit_parts(double whole, double *parts, size_t count, double sum) {
    double rest = whole;
    double *largest = parts;
    for (size_t i = 0; i < count; i++) {
        parts[i] = sum > 0 ? whole_count(parts[i] / sum * whole) : 0;
        rest -= parts[i];
        if (parts[i] > *largest)
            largest = &parts[i];
    }
    *largest = MAX(*largest + rest, 0);
}

// Returns the sum of the parts before they were fitted.
static double run(const Derivation *derivation, double *values, double *results) {
    size_t count = derivation->results.count;
    formulas_run(derivation->formulas, values);
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        results[i] = MAX(values[derivation->places[i]], 0);
        sum += i > 0 ? results[i] : 0;
    }
    results[0] = whole_count(results[0]);
    fit_parts(results[0], results + 1, count - 1, sum);
    return sum;
}

// The inputs are one group, so they share their fate.
static void take_state(Total *result, const Total *input) {
    result->opened |= input->opened;
    result->was_enabled = input->was_enabled;
    result->has_run = input->has_run;
    result->starved = input->starved;
    result->mistimed = input->mistimed;
}

void derive_row(Derivation *derivation, Total *row) {
    double scaled[FORMULA_MAX_VALUES] = {0};
    double raw[FORMULA_MAX_VALUES] = {0};
    for (size_t i = 0; i < derivation->inputs.count; i++) {
        Total *input = &row[derivation->inputs.items[i]];
        scaled[i] = input->scaled;
        raw[i] = input->raw;
        input->scaled = input->raw = 0;
    }
    double scaled_results[PRESET_MAX_EVENTS] = {0};
    double raw_results[PRESET_MAX_EVENTS] = {0};
    derivation->parts += run(derivation, scaled, scaled_results);
    derivation->whole += scaled_results[0];
    run(derivation, raw, raw_results);
    for (size_t i = 0; i < derivation->results.count; i++) {
        Total *result = &row[derivation->results.items[i]];
        take_state(result, &row[derivation->inputs.items[0]]);
        result->scaled += scaled_results[i];
        result->raw += raw_results[i];
    }
}
