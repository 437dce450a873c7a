// The `samplers` list.
#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "config/schema.h"

enum { MAX_SAMPLERS = 64, MAX_BUCKETS = 64 };

static int add_bound(Reader *reader, const Field *field, const yaml_node_t *node, void *value) {
    NumberList *bounds = value;
    Word word;
    TRY(reader_word(reader, field->key, node, &word));
    char *end = NULL;
    double bound = strtod(word.text, &end);
    double floor = bounds->count > 0 ? bounds->items[bounds->count - 1] : -1;
    if (end == word.text || *end || !isfinite(bound) || signbit(bound) || bound <= floor ||
        bounds->count == MAX_BUCKETS)
        return READER_FAIL(reader, node,
                           "'%s' takes up to %d plain numbers that rise from 0 up, and '%s' "
                           "doesn't fit; +Inf is added by itself",
                           field->key, MAX_BUCKETS, word.text);
    ARENA_APPEND(reader->arena, *bounds, bound);
    return 0;
}

static int read_bounds(Reader *reader, const Field *field, const yaml_node_t *node, void *value) {
    return reader_each(reader, field, node, add_bound, value);
}

static void print_bounds(Printer *printer, const Field *field, const void *value) {
    const NumberList *bounds = value;
    if (bounds->count == 0)
        return;
    printer_begin_list(printer, field->key, true);
    FOR_EACH (bound, *bounds) {
        char text[DOUBLE_TEXT_SIZE];
        printer_scalar(printer, text_from_double(text, *bound));
    }
    printer_end_list(printer);
}

static const FieldType type_bounds = {read_bounds, print_bounds};
static const char *const units[] = {"ns", "us", "bytes", "count", NULL};

static const Field sampler_fields[] = {
    FIELD("name", type_word, SamplerConfig, name),
    FIELD("event", type_word, SamplerConfig, event),
    FIELD("help", type_word, SamplerConfig, help),
    FIELD("frequency", type_count, SamplerConfig, frequency, .max = 1000000),
    FIELD("period", type_count, SamplerConfig, period, .max = INT64_MAX),
    FIELD("by", type_words, SamplerConfig, by),
    FIELD("max_series", type_count, SamplerConfig, max_series, .max = 1000000),
    FIELD("histogram", type_bool, SamplerConfig, histogram),
    FIELD("buckets", type_bounds, SamplerConfig, buckets),
    FIELD("weight", type_word, SamplerConfig, weight),
    FIELD("unit", type_keyword, SamplerConfig, unit, .choices = units),
    FIELD("task", type_word, SamplerConfig, task),
    FIELD("filter", type_word, SamplerConfig, filter),
    {0},
};

static int add_sampler(Reader *reader, UNUSED const Field *field, const yaml_node_t *node,
                       void *value) {
    static Word by_cgroup = {"cgroup", CONFIG_DEFAULT_ORIGIN};
    SamplerList *samplers = value;
    SamplerConfig sampler = {.by = {&by_cgroup, 1, true}, .max_series = 1000};
    TRY(reader_mapping(reader, sampler_fields, node, &sampler));
    if (!sampler.name.text || !sampler.event.text)
        return READER_FAIL(reader, node, "a sampler needs a 'name' and an 'event'");
    if (samplers->count == MAX_SAMPLERS)
        return READER_FAIL(reader, node, "more than %d samplers", MAX_SAMPLERS);
    ARENA_APPEND(reader->arena, *samplers, sampler);
    return 0;
}

static int read_samplers(Reader *reader, const Field *field, const yaml_node_t *node, void *value) {
    return reader_each(reader, field, node, add_sampler, value);
}

static void print_samplers(Printer *printer, const Field *field, const void *value) {
    printer_begin_list(printer, field->key, false);
    FOR_EACH (sampler, *(const SamplerList *)value)
        printer_mapping(printer, sampler_fields, sampler);
    printer_end_list(printer);
}

const FieldType type_samplers = {read_samplers, print_samplers};
