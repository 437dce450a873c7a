// Prometheus text 0.0.4 and OpenMetrics 1.0, which differ only in a few details.
#include "base/text.h"
#include "formats/formats.h"

static const char *const type_names[] = {"counter", "gauge"};

static const char *sample_suffix(const FamilySpec *spec) {
    return spec->type == METRIC_COUNTER ? "_total" : "";
}

static void write_header(Buffer *out, const FamilySpec *spec, bool openmetrics) {
    const char *suffix = openmetrics ? "" : sample_suffix(spec);
    buffer_printf(out, "# HELP %s%s ", spec->name, suffix);
    text_add_escaped(out, spec->help, openmetrics ? "\\\n\"" : "\\\n");
    buffer_printf(out, "\n# TYPE %s%s %s\n", spec->name, suffix, type_names[spec->type]);
    if (openmetrics && spec->unit)
        buffer_printf(out, "# UNIT %s %s\n", spec->name, spec->unit);
}

static void write_labels(Buffer *out, const Sample *sample) {
    char separator = '{';
    for (size_t i = 0; i < SAMPLE_LABEL_SETS; i++) {
        const Labels *labels = sample->labels[i];
        if (!labels || labels->text_length == 0)
            continue;
        buffer_add_char(out, separator);
        buffer_add(out, labels->text, labels->text_length);
        separator = ',';
    }
    if (separator == ',')
        buffer_add_char(out, '}');
}

static void write_family(Buffer *out, const Family *family, bool openmetrics) {
    write_header(out, &family->spec, openmetrics);
    const char *suffix = sample_suffix(&family->spec);
    size_t name_length = strlen(family->spec.name);
    size_t suffix_length = strlen(suffix);
    FOR_EACH (sample, family->samples) {
        buffer_add(out, family->spec.name, name_length);
        buffer_add(out, suffix, suffix_length);
        write_labels(out, sample);
        buffer_add_char(out, ' ');
        format_number(out, sample->value);
        buffer_add_char(out, '\n');
    }
}

static void write_families(const Snapshot *snapshot, Buffer *out, bool openmetrics) {
    FOR_EACH (family, snapshot->families)
        if ((*family)->samples.count > 0)
            write_family(out, *family, openmetrics);
}

static void write_text(const Snapshot *snapshot, Buffer *out) {
    write_families(snapshot, out, false);
}

static void write_openmetrics(const Snapshot *snapshot, Buffer *out) {
    write_families(snapshot, out, true);
    buffer_add_text(out, "# EOF\n");
}

const Format format_text = {"text/plain; version=0.0.4; charset=utf-8", write_text};
const Format format_openmetrics = {"application/openmetrics-text; version=1.0.0; charset=utf-8",
                                   write_openmetrics};
