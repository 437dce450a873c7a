// Prometheus text 0.0.4 and OpenMetrics 1.0, which differ only in a few details.
#include "base/text.h"
#include "base/clock.h"
#include "exporter/formats/formats.h"

static const char *const type_names[] = {"counter", "gauge", "histogram"};

static const char *sample_suffix(const FamilySpec *spec) {
    return spec->type == METRIC_COUNTER ? "_total" : "";
}

static void write_header(Buffer *out, const FamilySpec *spec, bool openmetrics) {
    const char *suffix = openmetrics ? "" : sample_suffix(spec);
    buffer_printf(out, "# HELP %s%s ", spec->name, suffix);
    text_add_escaped(out, spec->help, openmetrics ? "\\\n\"" : "\\\n");
    buffer_printf(out, "\n# TYPE %s%s %s\n", spec->name, suffix,
                  spec->hides_buckets ? "summary" : type_names[spec->type]);
    if (openmetrics && spec->unit)
        buffer_printf(out, "# UNIT %s %s\n", spec->name, spec->unit);
}

// Leaves the braces open; returns what must come before a further label.
static char write_labels(Buffer *out, const Series *series) {
    char separator = '{';
    for (size_t i = 0; i < SERIES_LABEL_SETS; i++) {
        const Labels *labels = series_labels(series, i);
        if (!labels || labels->text_length == 0)
            continue;
        buffer_add_char(out, separator);
        buffer_add(out, labels->text, labels->text_length);
        separator = ',';
    }
    return separator;
}

static void write_line(Buffer *out, const char *name, const char *suffix, const Series *series,
                       double value) {
    buffer_add_text(out, name);
    buffer_add_text(out, suffix);
    if (write_labels(out, series) == ',')
        buffer_add_char(out, '}');
    buffer_add_char(out, ' ');
    format_number(out, value);
    buffer_add_char(out, '\n');
}

static void write_exemplar(Buffer *out, const Histogram *histogram, size_t bucket) {
    CLEANUP(labels_free) Labels *labels = exemplar_labels(histogram, bucket);
    if (!labels)
        return;
    buffer_printf(out, " # {%s} ", labels->text);
    format_number(out, histogram->exemplars[bucket].value);
    buffer_add_char(out, ' ');
    format_number(out, histogram->exemplars[bucket].time_seconds);
}

// `bounds` has the text of each, ended by a NUL.
static void write_histogram(Buffer *out, const char *name, const Series *series, const char *bounds,
                            bool openmetrics) {
    const Histogram *histogram = series->histogram;
    uint64_t cumulative = 0;
    for (size_t i = 0; i <= histogram->layout->bound_count; i++, bounds += strlen(bounds) + 1) {
        cumulative += histogram->classic[i];
        if (series->key.family->spec.hides_buckets || !histogram_shows(histogram->layout, i))
            continue;
        buffer_add_text(out, name);
        buffer_add_text(out, "_bucket");
        buffer_add_char(out, write_labels(out, series));
        buffer_add_text(out, "le=\"");
        buffer_add_text(out, bounds);
        buffer_add_text(out, "\"} ");
        format_number(out, (double)cumulative);
        if (openmetrics)
            write_exemplar(out, histogram, i);
        buffer_add_char(out, '\n');
    }
    write_line(out, name, "_count", series, (double)cumulative);
    write_line(out, name, "_sum", series, series_value(series));
}

static void write_histograms(Buffer *out, const Family *family, bool openmetrics) {
    const HistogramLayout *layout = family->spec.layout;
    CLEANUP(buffer_free) Buffer bounds = {0};
    for (size_t i = 0; i < layout->bound_count; i++) {
        format_bound(&bounds, layout->bounds[i]);
        buffer_add_char(&bounds, '\0');
    }
    buffer_add_text(&bounds, "+Inf");
    out->failed |= bounds.failed;
    if (bounds.failed)
        return;
    FOR_EACH_SERVED (series, family)
        write_histogram(out, family->spec.name, series, buffer_string(&bounds), openmetrics);
}

static void write_family(Buffer *out, const Family *family, bool openmetrics) {
    const FamilySpec *spec = &family->spec;
    write_header(out, spec, openmetrics);
    if (spec->type == METRIC_HISTOGRAM) {
        write_histograms(out, family, openmetrics);
        return;
    }
    uint64_t now_ns = monotonic_ns();
    FOR_EACH_SERVED (series, family)
        write_line(out, spec->name, sample_suffix(spec), series,
                   series_scraped_value(series, now_ns));
}

static void write_text(const Family *family, Buffer *out) {
    write_family(out, family, false);
}

static void write_openmetrics(const Family *family, Buffer *out) {
    write_family(out, family, true);
}

const Format format_text = {.content_type = "text/plain; version=0.0.4; charset=utf-8",
                            .write_family = write_text,
                            .ending = ""};
const Format format_openmetrics = {.content_type =
                                       "application/openmetrics-text; version=1.0.0; charset=utf-8",
                                   .write_family = write_openmetrics,
                                   .ending = "# EOF\n"};
