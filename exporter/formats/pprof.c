// pprof's format. Each string, mapping, function and location is written when it is first met, so
// their ids are 1, 2, 3 in order, as Parca needs them.
#include "base/text.h"
#include "exporter/formats/profile.h"
#include "exporter/formats/wire.h"

// The field numbers of profile.proto, by message.
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE,
    PROFILE_MAPPING,
    PROFILE_LOCATION,
    PROFILE_FUNCTION,
    PROFILE_STRING,
    PROFILE_TIME = 9,
    PROFILE_DURATION,
    PROFILE_PERIOD_TYPE,
    PROFILE_PERIOD,
};
enum { VALUE_TYPE = 1, VALUE_UNIT };
enum { SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL };
enum { LABEL_KEY = 1, LABEL_STRING };
enum {
    MAPPING_ID = 1,
    MAPPING_START,
    MAPPING_LIMIT,
    MAPPING_OFFSET,
    MAPPING_FILE,
    MAPPING_BUILD_ID,
    MAPPING_HAS_FUNCTIONS,
};
enum { LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE };
enum { LINE_FUNCTION = 1 };
enum { FUNCTION_ID = 1, FUNCTION_NAME };

typedef struct {
    Arena arena;
    Buffer *out;
    Buffer samples; // apart, since what they refer to is written in the midst of them
    Table strings;
    Table mappings;
    Table functions;
    Table locations;
} Writer;

// Numbers the keys of a table from 1 up. True for one that it didn't have.
static bool number(Writer *writer, Table *table, const void *key, size_t size, uint64_t *id) {
    const uint64_t *known = table_get(table, key, size);
    *id = known ? *known : table->count + 1;
    uint64_t *entry = known ? NULL : arena_alloc(&writer->arena, sizeof *entry + size);
    if (!entry)
        return false;
    *entry = *id;
    memcpy(entry + 1, key, size);
    writer->arena.failed |= table_put(table, entry + 1, size, entry) < 0;
    return true;
}

// Strings are numbered from 0.
static uint64_t string_index(Writer *writer, const char *text, bool is_utf8) {
    uint64_t id = 0;
    if (number(writer, &writer->strings, text, strlen(text), &id)) {
        size_t start = wire_begin(writer->out, PROFILE_STRING);
        if (is_utf8)
            buffer_add_text(writer->out, text);
        else
            text_add_utf8(writer->out, text);
        wire_end(writer->out, start);
    }
    return id - 1;
}

// A message of numbers alone, for its fields 1, 2, 3 and so on.
static void add_message(Buffer *out, unsigned field, const uint64_t *values, unsigned count) {
    size_t start = wire_begin(out, field);
    for (unsigned i = 0; i < count; i++)
        wire_add_unsigned(out, i + 1, values[i]);
    wire_end(out, start);
}

static void add_pair(Writer *writer, Buffer *out, unsigned field, const char *first,
                     const char *second, bool is_utf8) {
    uint64_t indexes[2];
    indexes[0] = string_index(writer, first, true);
    indexes[1] = string_index(writer, second, is_utf8);
    add_message(out, field, indexes, ARRAY_SIZE(indexes));
}

// As if the file were loaded where it was linked for, so that pprof can name an address later.
static uint64_t mapping_id(Writer *writer, const Frame *frame) {
    uint64_t fields[1 + MAPPING_HAS_FUNCTIONS] = {[MAPPING_START] = frame->segment_start,
                                                  [MAPPING_LIMIT] = frame->segment_end,
                                                  [MAPPING_OFFSET] = frame->segment_offset,
                                                  [MAPPING_HAS_FUNCTIONS] = true};
    fields[MAPPING_FILE] = string_index(writer, frame_file(frame), false);
    fields[MAPPING_BUILD_ID] = string_index(writer, frame_build_id(frame), false);
    uint64_t id = 0;
    if (number(writer, &writer->mappings, fields, sizeof fields, &id)) {
        fields[MAPPING_ID] = id;
        add_message(writer->out, PROFILE_MAPPING, fields + 1, MAPPING_HAS_FUNCTIONS);
    }
    return id;
}

static uint64_t function_id(Writer *writer, const Frame *frame) {
    uint64_t fields[1 + FUNCTION_NAME] = {[FUNCTION_NAME] =
                                              string_index(writer, frame_name(frame), false)};
    if (number(writer, &writer->functions, &fields[FUNCTION_NAME], sizeof *fields,
               &fields[FUNCTION_ID]))
        add_message(writer->out, PROFILE_FUNCTION, fields + 1, FUNCTION_NAME);
    return fields[FUNCTION_ID];
}

// The history keeps each frame once, so its address tells it from the others.
static uint64_t location_id(Writer *writer, const Frame *frame) {
    uint64_t id = 0;
    if (!number(writer, &writer->locations, &frame, sizeof(Frame *), &id))
        return id;
    uint64_t mapping = mapping_id(writer, frame);
    uint64_t function = function_id(writer, frame);
    size_t start = wire_begin(writer->out, PROFILE_LOCATION);
    wire_add_unsigned(writer->out, LOCATION_ID, id);
    wire_add_unsigned(writer->out, LOCATION_MAPPING, mapping);
    wire_add_unsigned(writer->out, LOCATION_ADDRESS, frame->address);
    add_message(writer->out, LOCATION_LINE, &function, LINE_FUNCTION);
    wire_end(writer->out, start);
    return id;
}

static void add_sample(Writer *writer, const StackRow *row) {
    Buffer *out = &writer->samples;
    size_t start = wire_begin(out, PROFILE_SAMPLE);
    size_t list = wire_begin(out, SAMPLE_LOCATIONS);
    for (size_t i = 0; i < row->stack->count; i++)
        wire_add_varint(out, location_id(writer, row->stack->frames[i]));
    wire_end(out, list);
    list = wire_begin(out, SAMPLE_VALUES);
    wire_add_varint(out, row->count);
    wire_add_varint(out, MIN(row->weight, INT64_MAX));
    wire_end(out, list);

    FOR_EACH (label, row->owner->labels)
        if (label->value[0])
            add_pair(writer, out, SAMPLE_LABEL, label->name, label->value, true);
    char pid[16];
    snprintf(pid, sizeof pid, "%u", row->owner->pid);
    add_pair(writer, out, SAMPLE_LABEL, "pid", pid, true);
    add_pair(writer, out, SAMPLE_LABEL, "comm", row->owner->comm, false);
    if (row->owner->reason)
        add_pair(writer, out, SAMPLE_LABEL, "reason", row->owner->reason, true);
    wire_end(out, start);
}

int pprof_write(const ProfileInfo *info, StackRows rows, uint64_t start_ns, uint64_t duration_ns,
                Buffer *out) {
    Writer writer = {.out = out};
    string_index(&writer, "", true);
    add_pair(&writer, out, PROFILE_SAMPLE_TYPE, "samples", "count", true);
    add_pair(&writer, out, PROFILE_SAMPLE_TYPE, info->type, info->unit, true);
    add_pair(&writer, out, PROFILE_PERIOD_TYPE, info->type, info->unit, true);
    wire_add_unsigned(out, PROFILE_PERIOD, info->period);
    wire_add_unsigned(out, PROFILE_TIME, start_ns);
    wire_add_unsigned(out, PROFILE_DURATION, duration_ns);
    FOR_EACH (row, rows)
        add_sample(&writer, *row);
    buffer_add(out, writer.samples.data, writer.samples.length);

    bool has_failed = out->failed || writer.samples.failed || writer.arena.failed;
    table_free(&writer.strings);
    table_free(&writer.mappings);
    table_free(&writer.functions);
    table_free(&writer.locations);
    buffer_free(&writer.samples);
    arena_free(&writer.arena);
    return has_failed ? -ENOMEM : 0;
}
