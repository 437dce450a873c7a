// Numbers with units: a size, and the bounds of a histogram's buckets.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "config/schema.h"

enum { MAX_BUCKETS = 64 };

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

static int add_bound(Reader *reader, const Field *field, const yaml_node_t *node, void *value) {
    Bounds *bounds = value;
    Word word;
    TRY(reader_word(reader, field->key, node, &word));
    const char *unit = NULL;
    double bound = parse_quantity(word.text, &unit);
    double floor = bounds->count > 0 ? bounds->items[bounds->count - 1] : -1;
    if (isfinite(bound) && floor > 0 && !text_equal(unit, bounds->unit))
        return READER_FAIL(reader, node,
                           "'%s' takes all times, all sizes or all plain numbers, and '%s' is not "
                           "like those before it; give each a unit",
                           field->key, word.text);
    if (!isfinite(bound) || signbit(bound) || bound <= floor || bounds->count == MAX_BUCKETS)
        return READER_FAIL(reader, node,
                           "'%s' takes up to %d bounds that rise from 0 up, such as 10ms, 4KiB or "
                           "100, and '%s' doesn't fit; +Inf is added by itself",
                           field->key, MAX_BUCKETS, word.text);
    bounds->unit = unit;
    ARENA_APPEND(reader->arena, *bounds, bound);
    return 0;
}

static int read_bounds(Reader *reader, const Field *field, const yaml_node_t *node, void *value) {
    return reader_each(reader, field, node, add_bound, value);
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

const FieldType type_bounds = {.read = read_bounds, .print = print_bounds};

static int read_size(Reader *reader, const Field *field, const yaml_node_t *node, void *value) {
    Word word;
    TRY(reader_word(reader, field->key, node, &word));
    const char *unit = NULL;
    double bytes = parse_quantity(word.text, &unit);
    if (!text_equal(unit, "bytes") || !(bytes >= 1 && bytes <= (double)field->max))
        return READER_FAIL(reader, node,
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

const FieldType type_size = {.read = read_size, .print = print_size};
