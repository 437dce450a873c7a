// Reads the text format.
#pragma once

#include "support/test.h"

typedef struct {
    const char *key; // the name and the labels, as written
    double value;
} Series;

typedef struct {
    const char *text;
    VECTOR(Series) series; // sorted by key
} Exposition;

// Fails the test on a malformed line or a duplicate series.
const Exposition *exposition_parse(const char *text);
void assert_no_counter_fell(const Exposition *before, const Exposition *after);

// Selectors are name{label='value',...}, with any subset of the labels.
// The sum of the matching series; NAN if there are none.
double metric(const Exposition *exposition, const char *selector_format, ...) PRINTF_LIKE(2);
size_t series_count(const Exposition *exposition, const char *selector);

// The state in perf_event_status; "" if there is none.
const char *event_state(const Exposition *exposition, const char *collector, const char *event);
