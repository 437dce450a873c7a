// Prometheus's protobuf format: io.prometheus.client.MetricFamily messages, each after its length.
// It is the only one that carries native histograms.
#include <math.h>

#include "base/clock.h"
#include "exporter/formats/formats.h"
#include "exporter/formats/wire.h"

// The field numbers of metrics.proto, by message.
enum { FAMILY_NAME = 1, FAMILY_HELP, FAMILY_TYPE, FAMILY_METRIC, FAMILY_UNIT };
enum {
    METRIC_LABEL = 1,
    METRIC_AS_GAUGE,
    METRIC_AS_COUNTER,
    METRIC_AS_SUMMARY,
    METRIC_AS_HISTOGRAM = 7
};
enum { TYPE_SUMMARY = 2 };
enum { SUMMARY_COUNT = 1, SUMMARY_SUM, SUMMARY_CREATED = 4 };
enum { LABEL_NAME = 1, LABEL_VALUE };
enum { SCALAR_VALUE = 1, COUNTER_CREATED = 3 };
enum { TIME_SECONDS = 1, TIME_NANOS };
enum { EXEMPLAR_LABEL = 1, EXEMPLAR_VALUE, EXEMPLAR_TIME };
enum { BUCKET_COUNT = 1, BUCKET_BOUND, BUCKET_EXEMPLAR };
enum { SPAN_OFFSET = 1, SPAN_LENGTH };
enum {
    HISTOGRAM_COUNT = 1,
    HISTOGRAM_SUM,
    HISTOGRAM_BUCKET,
    HISTOGRAM_SCHEMA = 5,
    HISTOGRAM_ZERO_THRESHOLD,
    HISTOGRAM_ZERO_COUNT,
    HISTOGRAM_SPAN = 12,
    HISTOGRAM_DELTA,
    HISTOGRAM_CREATED = 15,
    HISTOGRAM_EXEMPLAR,
};

static void add_string(Buffer *out, unsigned field, const char *text, const char *suffix) {
    size_t start = wire_begin(out, field);
    buffer_add_text(out, text);
    buffer_add_text(out, suffix);
    wire_end(out, start);
}

static void add_labels(Buffer *out, unsigned field, const Labels *labels) {
    FOR_EACH (label, labels->pairs) {
        size_t start = wire_begin(out, field);
        add_string(out, LABEL_NAME, label->name, "");
        add_string(out, LABEL_VALUE, label->value, "");
        wire_end(out, start);
    }
}

static void add_time(Buffer *out, unsigned field, double seconds) {
    if (seconds == 0)
        return;
    uint64_t ms = (uint64_t)(seconds * 1e3 + 0.5);
    size_t start = wire_begin(out, field);
    wire_add_unsigned(out, TIME_SECONDS, ms / 1000);
    wire_add_unsigned(out, TIME_NANOS, ms % 1000 * 1000000);
    wire_end(out, start);
}

static void add_exemplar(Buffer *out, unsigned field, const Histogram *histogram, size_t bucket) {
    CLEANUP(labels_free) Labels *labels = exemplar_labels(histogram, bucket);
    if (!labels)
        return;
    size_t start = wire_begin(out, field);
    add_labels(out, EXEMPLAR_LABEL, labels);
    wire_add_double(out, EXEMPLAR_VALUE, histogram->exemplars[bucket].value);
    add_time(out, EXEMPLAR_TIME, histogram->exemplars[bucket].time_seconds);
    wire_end(out, start);
}

static void add_span(Buffer *out, int64_t offset, size_t length) {
    size_t start = wire_begin(out, HISTOGRAM_SPAN);
    wire_add_signed(out, SPAN_OFFSET, offset);
    wire_add_unsigned(out, SPAN_LENGTH, length);
    wire_end(out, start);
}

// Runs of occupied buckets, each placed after the one before; then each count less the one before.
static void add_native_buckets(Buffer *out, const Histogram *histogram) {
    const HistogramLayout *layout = histogram->layout;
    size_t before = out->length;
    int64_t next_index = 0;
    for (size_t first = 0, last = 0; first < layout->native_count; first = last + 1) {
        for (last = first; last < layout->native_count && histogram->native[last];)
            last++;
        if (last == first)
            continue;
        add_span(out, layout->first_index + (int64_t)first - next_index, last - first);
        next_index = layout->first_index + (int64_t)last;
    }
    // Only a span marks an empty histogram as native.
    if (out->length == before)
        add_span(out, 0, 0);
    uint64_t previous = 0;
    for (size_t i = 0; i < layout->native_count; i++) {
        if (histogram->native[i]) {
            wire_add_signed(out, HISTOGRAM_DELTA, (int64_t)(histogram->native[i] - previous));
            previous = histogram->native[i];
        }
    }
}

static void add_histogram(Buffer *out, const Series *series) {
    const Histogram *histogram = series->histogram;
    const HistogramLayout *layout = histogram->layout;
    wire_add_unsigned(out, HISTOGRAM_COUNT, histogram_count(histogram));
    wire_add_double(out, HISTOGRAM_SUM, series_value(series));
    uint64_t cumulative = 0;
    for (size_t i = 0; i <= layout->bound_count; i++) {
        cumulative += histogram->classic[i];
        if (!histogram_shows(layout, i))
            continue;
        size_t start = wire_begin(out, HISTOGRAM_BUCKET);
        wire_add_unsigned(out, BUCKET_COUNT, cumulative);
        wire_add_double(out, BUCKET_BOUND, i < layout->bound_count ? layout->bounds[i] : INFINITY);
        add_exemplar(out, BUCKET_EXEMPLAR, histogram, i);
        wire_end(out, start);
    }
    wire_add_signed(out, HISTOGRAM_SCHEMA, layout->schema);
    wire_add_double(out, HISTOGRAM_ZERO_THRESHOLD,
                    0x1p-128); // Prometheus before 2.47 needs one above 0
    wire_add_unsigned(out, HISTOGRAM_ZERO_COUNT, histogram->zeros);
    add_native_buckets(out, histogram);
    add_time(out, HISTOGRAM_CREATED, series->created_seconds);
    for (size_t i = 0; i <= layout->bound_count; i++)
        add_exemplar(out, HISTOGRAM_EXEMPLAR, histogram, i);
}

static void add_summary(Buffer *out, const Series *series) {
    wire_add_unsigned(out, SUMMARY_COUNT, histogram_count(series->histogram));
    wire_add_double(out, SUMMARY_SUM, series_value(series));
    add_time(out, SUMMARY_CREATED, series->created_seconds);
}

static void add_metric(Buffer *out, const FamilySpec *spec, const Series *series, uint64_t now_ns) {
    MetricType type = spec->type;
    static const unsigned value_fields[] = {METRIC_AS_COUNTER, METRIC_AS_GAUGE,
                                            METRIC_AS_HISTOGRAM};
    size_t metric = wire_begin(out, FAMILY_METRIC);
    for (size_t i = 0; i < SERIES_LABEL_SETS; i++)
        if (series_labels(series, i))
            add_labels(out, METRIC_LABEL, series_labels(series, i));
    size_t value = wire_begin(out, spec->hides_buckets ? METRIC_AS_SUMMARY : value_fields[type]);
    if (spec->hides_buckets)
        add_summary(out, series);
    else if (type == METRIC_HISTOGRAM)
        add_histogram(out, series);
    else
        wire_add_double(out, SCALAR_VALUE, series_scraped_value(series, now_ns));
    if (type == METRIC_COUNTER)
        add_time(out, COUNTER_CREATED, series->created_seconds);
    wire_end(out, value);
    wire_end(out, metric);
}

static void write_protobuf(const Family *family, Buffer *out) {
    static const unsigned type_numbers[] = {
        [METRIC_COUNTER] = 0, [METRIC_GAUGE] = 1, [METRIC_HISTOGRAM] = 4};
    const FamilySpec *spec = &family->spec;
    size_t start = wire_begin(out, 0);
    add_string(out, FAMILY_NAME, spec->name, spec->type == METRIC_COUNTER ? "_total" : "");
    add_string(out, FAMILY_HELP, spec->help, "");
    wire_add_unsigned(out, FAMILY_TYPE,
                      spec->hides_buckets ? TYPE_SUMMARY : type_numbers[spec->type]);
    uint64_t now_ns = monotonic_ns();
    FOR_EACH_SERVED (series, family)
        add_metric(out, spec, series, now_ns);
    if (spec->unit)
        add_string(out, FAMILY_UNIT, spec->unit, "");
    wire_end(out, start);
}

const Format format_protobuf = {.content_type =
                                    "application/vnd.google.protobuf; "
                                    "proto=io.prometheus.client.MetricFamily; encoding=delimited",
                                .write_family = write_protobuf,
                                .ending = ""};
