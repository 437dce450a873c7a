// The `samplers` list.
#include "base/text.h"
#include "config/config.h"
#include "config/schema.h"

enum { MAX_SAMPLERS = 64 };

static const char *const units[] = {"ns", "us", "bytes", "count", NULL};

// `unit: ms` is mostly meant for the output. Taken for the weight's, it would scale every value.
static int parse_unit(YamlReader *reader, UNUSED const Field *field, Word word, void *value) {
    int index = text_index(word.text, units);
    if (index < 0)
        return WORD_FAIL(reader, word,
                         "'unit' is what the kernel counts the weight in: ns, us, bytes or "
                         "count, not '%s'. The export is always in seconds or bytes; 'buckets' "
                         "take units of their own, as in [1ms, 10ms]",
                         word.text);
    *(Word *)value = (Word){units[index], word.origin};
    return 0;
}

static const FieldType type_unit = {.parse = parse_unit, .print = printer_word};

const Field sampler_fields[] = {
    FIELD("name", type_word, SamplerConfig, name),
    FIELD("event", type_word, SamplerConfig, event),
    FIELD("since", type_word, SamplerConfig, since),
    FIELD("since_filter", type_word, SamplerConfig, since_filter),
    FIELD("key", type_words, SamplerConfig, key),
    FIELD("process", type_word, SamplerConfig, process),
    FIELD("help", type_word, SamplerConfig, help),
    FIELD("frequency", type_count, SamplerConfig, frequency, .max = 1000000),
    FIELD("period", type_count, SamplerConfig, period, .max = INT64_MAX),
    FIELD("by", type_words, SamplerConfig, by),
    FIELD("max_series", type_count, SamplerConfig, max_series, .max = 1000000),
    FIELD("stacks", type_flag, SamplerConfig, stacks),
    FIELD("histogram", type_bool, SamplerConfig, histogram),
    FIELD("buckets", type_bounds, SamplerConfig, buckets),
    FIELD("weight", type_word, SamplerConfig, weight),
    FIELD("unit", type_unit, SamplerConfig, unit),
    FIELD("task", type_word, SamplerConfig, task),
    FIELD("filter", type_word, SamplerConfig, filter),
    FIELD("interrupts", type_flag, SamplerConfig, interrupts),
    FIELD("unsafe", type_flag, SamplerConfig, is_unsafe),
    {0},
};

static int add_sampler(YamlReader *reader, UNUSED const Field *field, const yaml_node_t *node,
                       void *value) {
    static Word by_cgroup = {"cgroup", CONFIG_DEFAULT_ORIGIN};
    SamplerList *samplers = value;
    SamplerConfig sampler = {.by = {.items = &by_cgroup, .count = 1, .given = true},
                             .max_series = 1000};
    TRY(reader_mapping(reader, sampler_fields, node, &sampler));
    if (!sampler.name.text || !sampler.event.text)
        return READER_FAIL(reader, node, "a sampler needs a 'name' and an 'event'");
    if (samplers->count == MAX_SAMPLERS)
        return READER_FAIL(reader, node, "more than %d samplers", MAX_SAMPLERS);
    ARENA_APPEND(reader->arena, *samplers, sampler);
    return 0;
}

static void print_samplers(Printer *printer, const Field *field, const void *value) {
    printer_begin_list(printer, field->key, false);
    FOR_EACH (sampler, *(const SamplerList *)value)
        printer_mapping(printer, sampler_fields, sampler);
    printer_end_list(printer);
}

const FieldType type_samplers = {
    .read = add_sampler, .is_list = true, .print = print_samplers, .is_heading = true};

bool sampler_is_by(const SamplerConfig *sampler, const char *label) {
    FOR_EACH (by, sampler->by)
        if (strcasecmp(by->text, label) == 0)
            return true;
    return false;
}

bool sampler_has_stacks(const SamplerConfig *sampler) {
    return sampler->stacks || sampler_is_by(sampler, "function");
}
