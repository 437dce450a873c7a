// How each kind of value is read and printed.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/nearest.h"
#include "base/regex.h"
#include "base/text.h"
#include "config/schema.h"

enum { MAX_BUCKETS = 64 };

static int fail_value(YamlReader *reader, const Field *field, Word word, const char *expected) {
    return WORD_FAIL(reader, word, "'%s' takes %s, not '%s'", field->key, expected, word.text);
}

static void print_buffer(Printer *printer, const Field *field, Buffer *text) {
    printer->failed |= text->failed;
    printer_pair(printer, field->key, buffer_string(text));
}

static int read_mapping(YamlReader *reader, const Field *field, const yaml_node_t *node,
                        void *value) {
    return reader_mapping(reader, field->fields, node, value);
}

static void print_mapping(Printer *printer, const Field *field, const void *value) {
    printer_scalar(printer, field->key);
    printer_mapping(printer, field->fields, value);
}

const FieldType type_mapping = {.read = read_mapping, .print = print_mapping, .is_heading = true};

static int parse_bool(YamlReader *reader, const Field *field, Word word, void *value) {
    static const char *const no_yes[] = {"false", "true", "no", "yes", "off", "on",
                                         "n",     "y",    "0",  "1",   NULL};
    int index = text_index(word.text, no_yes);
    if (index < 0)
        return fail_value(reader, field, word, "true or false");
    *(bool *)value = index % 2;
    return 0;
}

static void print_bool(Printer *printer, const Field *field, const void *value) {
    printer_pair(printer, field->key, *(const bool *)value ? "true" : "false");
}

const FieldType type_bool = {.parse = parse_bool, .print = print_bool};

static void print_flag(Printer *printer, const Field *field, const void *value) {
    if (*(const bool *)value)
        print_bool(printer, field, value);
}

const FieldType type_flag = {.parse = parse_bool, .print = print_flag};

static int parse_choice(YamlReader *reader, const Field *field, Word word, void *value) {
    int index = text_index(word.text, field->choices);
    if (index >= 0) {
        *(unsigned *)value = (unsigned)index;
        return 0;
    }
    CLEANUP(buffer_free) Buffer choices = {0};
    for (const char *const *choice = field->choices; *choice; choice++)
        buffer_add_item(&choices, *choice);
    Nearest nearest = nearest_of(word.text, field->choices);
    return WORD_FAIL(reader, word, "unknown %s '%s'%s The choices are: %s", field->key, word.text,
                     nearest_guess(nearest).text, buffer_string(&choices));
}

static void print_choice(Printer *printer, const Field *field, const void *value) {
    printer_pair(printer, field->key, field->choices[*(const unsigned *)value]);
}

const FieldType type_choice = {.parse = parse_choice, .print = print_choice};

static int parse_count(YamlReader *reader, const Field *field, Word word, void *value) {
    uint64_t count = 0;
    unsigned least = field->type == &type_number ? 0 : 1;
    if (text_to_u64(word.text, &count) < 0 || count < least || count > field->max)
        return fail_value(reader, field, word,
                          arena_printf(reader->arena,
                                       "a whole number from %u to %" PRIu64 ", in digits only",
                                       least, field->max));
    *(uint64_t *)value = count;
    return 0;
}

static void print_count(Printer *printer, const Field *field, const void *value) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, *(const uint64_t *)value);
    if (*(const uint64_t *)value > 0 || field->type == &type_number)
        printer_pair(printer, field->key, text);
}

const FieldType type_count = {.parse = parse_count, .print = print_count};
const FieldType type_number = {.parse = parse_count, .print = print_count};

static int parse_duration(YamlReader *reader, const Field *field, Word word, void *value) {
    if (text_to_duration(word.text, value) < 0)
        return fail_value(reader, field, word, "a duration with a unit, such as 30s or 5m");
    return 0;
}

static void print_duration(Printer *printer, const Field *field, const void *value) {
    CLEANUP(buffer_free) Buffer text = {0};
    text_add_duration(&text, *(const uint64_t *)value);
    print_buffer(printer, field, &text);
}

const FieldType type_duration = {.parse = parse_duration, .print = print_duration};

// A plain number, a duration in seconds or a size in bytes; NAN if it is none of these.
static double parse_quantity(const char *text, const char **unit) {
    static const char *const sizes[] = {"B", "kB", "MB", "GB", "KiB", "MiB", "GiB", NULL};
    static const double bytes[] = {1, 1e3, 1e6, 1e9, 0x1p10, 0x1p20, 0x1p30};
    char *end = NULL;
    double number = strtod(text, &end);
    if (end == text)
        return NAN;
    if (!*end)
        return number;
    int size = text_index(end + strspn(end, " "), sizes);
    if (size >= 0) {
        *unit = "bytes";
        return number * bytes[size];
    }
    uint64_t ns = 0;
    *unit = "seconds";
    return text_to_duration(text, &ns) < 0 ? NAN : (double)ns / 1e9;
}

static int add_bound(YamlReader *reader, const Field *field, Word word, void *value) {
    Bounds *bounds = value;
    const char *unit = NULL;
    double bound = parse_quantity(word.text, &unit);
    double floor = bounds->count > 0 ? bounds->items[bounds->count - 1] : -1;
    if (isfinite(bound) && floor > 0 && !text_equal(unit, bounds->unit))
        return WORD_FAIL(reader, word,
                         "'%s' takes all times, all sizes or all plain numbers, and '%s' is not "
                         "like those before it; give each a unit",
                         field->key, word.text);
    if (!isfinite(bound) || signbit(bound) || bound <= floor || bounds->count == MAX_BUCKETS)
        return WORD_FAIL(reader, word,
                         "'%s' takes up to %d bounds that rise from 0 up, such as 10ms, 4KiB or "
                         "100, and '%s' doesn't fit; +Inf is added by itself",
                         field->key, MAX_BUCKETS, word.text);
    bounds->unit = unit;
    ARENA_APPEND(reader->arena, *bounds, bound);
    return 0;
}

static void print_bounds(Printer *printer, const Field *field, const void *value) {
    const Bounds *bounds = value;
    if (bounds->count == 0)
        return;
    printer_begin_list(printer, field->key, true);
    FOR_EACH (bound, *bounds) {
        char number[DOUBLE_TEXT_SIZE];
        CLEANUP(buffer_free) Buffer text = {0};
        if (text_equal(bounds->unit, "seconds"))
            text_add_duration(&text, (uint64_t)(*bound * 1e9 + 0.5));
        else
            buffer_printf(&text, "%s%s", text_from_double(number, *bound), bounds->unit ? "B" : "");
        printer->failed |= text.failed;
        printer_scalar(printer, buffer_string(&text));
    }
    printer_end_list(printer);
}

const FieldType type_bounds = {.parse = add_bound, .is_list = true, .print = print_bounds};

static int parse_size(YamlReader *reader, const Field *field, Word word, void *value) {
    const char *unit = NULL;
    double bytes = parse_quantity(word.text, &unit);
    if (!text_equal(unit, "bytes") || !(bytes >= 1 && bytes <= (double)field->max))
        return WORD_FAIL(reader, word,
                         "'%s' takes a size with a unit, such as 32KiB or 64MiB, up to %" PRIu64
                         "KiB, not '%s'",
                         field->key, field->max >> 10, word.text);
    *(uint64_t *)value = (uint64_t)bytes;
    return 0;
}

static void print_size(Printer *printer, const Field *field, const void *value) {
    static const char *const suffixes[] = {"B", "KiB", "MiB", "GiB"};
    uint64_t count = *(const uint64_t *)value;
    size_t suffix = 0;
    for (; count % 1024 == 0 && suffix + 1 < ARRAY_SIZE(suffixes); suffix++)
        count /= 1024;
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64 "%s", count, suffixes[suffix]);
    printer_pair(printer, field->key, text);
}

const FieldType type_size = {.parse = parse_size, .print = print_size};

static int add_cpus(YamlReader *reader, const Field *field, Word word, void *value) {
    CpuSet cpus = cpuset_all();
    if (strcasecmp(word.text, "all") != 0 && cpuset_parse(word.text, &cpus) < 0)
        return fail_value(reader, field, word, "'all' or CPU numbers such as 0-3,8");
    FOR_EACH_CPU (cpu, &cpus)
        cpuset_add(value, cpu);
    return 0;
}

static int read_cpus(YamlReader *reader, const Field *field, const yaml_node_t *node, void *value) {
    *(CpuSet *)value = (CpuSet){0};
    TRY(reader_each(reader, field, node, reader_scalar, value));
    if (cpuset_count(value) == 0)
        return READER_FAIL(reader, node, "'%s' names no CPU; for none, set 'enabled: false'",
                           field->key);
    return 0;
}

static void print_cpus(Printer *printer, const Field *field, const void *value) {
    CLEANUP(buffer_free) Buffer text = {0};
    if (cpuset_count(value) == MAX_CPUS)
        buffer_add_text(&text, "all");
    else
        cpuset_format(value, &text);
    print_buffer(printer, field, &text);
}

const FieldType type_cpus = {.parse = add_cpus, .read = read_cpus, .print = print_cpus};

static int add_excluded_cpus(YamlReader *reader, const Field *field, Word word, void *value) {
    CpuSet cpus = {0};
    bool is_none = !word.text[0] || strcasecmp(word.text, "none") == 0;
    if (!is_none && cpuset_parse(word.text, &cpus) < 0)
        return fail_value(reader, field, word, "'none' or CPU numbers such as 4-7,12");
    FOR_EACH_CPU (cpu, &cpus)
        cpuset_add(value, cpu);
    return 0;
}

static void print_excluded_cpus(Printer *printer, const Field *field, const void *value) {
    if (cpuset_count(value) > 0)
        print_cpus(printer, field, value);
    else
        printer_pair(printer, field->key, "none");
}

const FieldType type_excluded_cpus = {
    .parse = add_excluded_cpus, .is_list = true, .print = print_excluded_cpus};

static int check_not_empty(YamlReader *reader, const Field *field, Word word) {
    if (!word.text[0])
        return WORD_FAIL(reader, word, "'%s' is empty; give a value or remove it", field->key);
    return 0;
}

static int parse_word(YamlReader *reader, const Field *field, Word word, void *value) {
    *(Word *)value = word;
    return check_not_empty(reader, field, word);
}

const FieldType type_word = {.parse = parse_word, .print = printer_word};

static int parse_keyword(YamlReader *reader, const Field *field, Word word, void *value) {
    unsigned index = 0;
    TRY(parse_choice(reader, field, word, &index));
    *(Word *)value = (Word){field->choices[index], word.origin};
    return 0;
}

const FieldType type_keyword = {.parse = parse_keyword, .print = printer_word};

static int parse_regex(YamlReader *reader, const Field *field, Word word, void *value) {
    TRY(parse_word(reader, field, word, value));
    CLEANUP(regex_free) Regex *regex = NULL;
    int result = regex_compile(word.text, &regex, reader->error);
    if (result != -EINVAL)
        return result;
    return WORD_FAIL(reader, word, "'%s' takes a regex: %s", field->key, reader->error->message);
}

const FieldType type_regex = {.parse = parse_regex, .print = printer_word};

static void print_optional(Printer *printer, const Field *field, const void *value) {
    bool is_given = false;
    for (const Field *inner = field->fields; inner->key; inner++)
        is_given |= ((const Word *)((const char *)value + inner->offset))->text != NULL;
    if (is_given)
        print_mapping(printer, field, value);
}

const FieldType type_optional = {.read = read_mapping, .print = print_optional};

static int add_word(YamlReader *reader, const Field *field, Word word, void *value) {
    WordList *list = value;
    TRY(check_not_empty(reader, field, word));
    ARENA_APPEND(reader->arena, *list, word);
    return 0;
}

// A list typed without brackets: "presets: ipc, cache".
static int add_comma_list(YamlReader *reader, const Field *field, const yaml_node_t *node,
                          WordList *list) {
    Word word;
    TRY(reader_word(reader, field->key, node, &word));
    if (!reader->skips_empty_values)
        TRY(check_not_empty(reader, field, word));
    for (const char *text = word.text; *(text += strspn(text, ", "));) {
        size_t length = strcspn(text, ",");
        while (text[length - 1] == ' ')
            length--;
        Word item = {arena_text(reader->arena, text, length), word.origin};
        ARENA_APPEND(reader->arena, *list, item);
        text += length;
    }
    return 0;
}

static bool are_same_words(const WordList *a, const WordList *b) {
    if (a->given != b->given || a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (strcasecmp(a->items[i].text, b->items[i].text) != 0)
            return false;
    return true;
}

// A list that repeats the default stays the default, so that what check-config prints means the
// same as the file that it read.
static int read_words(YamlReader *reader, const Field *field, const yaml_node_t *node,
                      void *value) {
    WordList list = {.given = true};
    if (node->type == YAML_SCALAR_NODE)
        TRY(add_comma_list(reader, field, node, &list));
    else
        TRY(reader_each(reader, field, node, reader_scalar, &list));
    if (!are_same_words(&list, value))
        *(WordList *)value = list;
    return 0;
}

static void print_words(Printer *printer, const Field *field, const void *value) {
    const WordList *list = value;
    if (!list->given)
        return;
    printer_begin_list(printer, field->key, true);
    FOR_EACH (word, *list)
        printer_scalar(printer, word->text);
    printer_end_list(printer);
}

const FieldType type_words = {.parse = add_word, .read = read_words, .print = print_words};
