// pprof's format. Each string, mapping, function and location is written when it is first met, so
// their ids are 1, 2, 3 in order, as Parca needs them.
#include "base/clock.h"
#include "base/text.h"
#include "exporter/formats/gzip.h"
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
enum { LABEL_KEY = 1, LABEL_STRING, LABEL_NUMBER };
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

// Where some bytes are among a draft's pieces.
typedef struct {
    size_t start;
    size_t size;
} Piece;

typedef struct {
    Piece locations;
    uint32_t last_part;
} DraftStack;

typedef struct {
    Piece labels;
    // Of its parts in the stack that is being packed.
    uint64_t count;
    uint64_t weight;
} DraftOwner;

// A sample of the history. Those of one stack form a list; they are numbered from 1.
typedef struct {
    uint64_t weight;
    uint32_t count;
    uint32_t owner;
    uint32_t previous_part;
} DraftPart;

typedef struct {
    Arena arena;
    PprofDraft *draft;
    Buffer *out; // the draft's head
    uint64_t count;
    double weight;
    Table stacks;
    Table owners;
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

static void add_stack(Writer *writer, const Stack *stack) {
    Buffer *out = &writer->draft->pieces;
    DraftStack added = {.locations.start = out->length};
    size_t list = wire_begin(out, SAMPLE_LOCATIONS);
    for (size_t i = 0; i < stack->count; i++)
        wire_add_varint(out, location_id(writer, stack->frames[i]));
    wire_end(out, list);
    added.locations.size = out->length - added.locations.start;
    buffer_add(&writer->draft->stacks, &added, sizeof added);
}

static void add_owner(Writer *writer, const SampleOwner *owner) {
    Buffer *out = &writer->draft->pieces;
    DraftOwner added = {.labels.start = out->length};
    FOR_EACH (label, owner->labels)
        if (label->value[0])
            add_pair(writer, out, SAMPLE_LABEL, label->name, label->value, true);
    // A number, since profile stores make a series for each value of a text.
    uint64_t pid[1 + LABEL_NUMBER] = {
        [LABEL_KEY] = string_index(writer, "pid", true), [LABEL_NUMBER] = owner->pid};
    add_message(out, SAMPLE_LABEL, pid + 1, LABEL_NUMBER);
    add_pair(writer, out, SAMPLE_LABEL, "comm", owner->comm, false);
    if (owner->reason)
        add_pair(writer, out, SAMPLE_LABEL, "reason", owner->reason, true);
    added.labels.size = out->length - added.labels.start;
    buffer_add(&writer->draft->owners, &added, sizeof added);
}

static int add_part(void *data, const StackRow *row) {
    Writer *writer = data;
    PprofDraft *draft = writer->draft;
    uint64_t stack_id = 0;
    uint64_t owner_id = 0;
    if (number(writer, &writer->stacks, &row->stack, sizeof(Stack *), &stack_id))
        add_stack(writer, row->stack);
    if (number(writer, &writer->owners, &row->owner, sizeof(SampleOwner *), &owner_id))
        add_owner(writer, row->owner);
    if (writer->arena.failed || draft->stacks.failed || draft->owners.failed)
        return -ENOMEM;
    DraftStack *stack = (DraftStack *)draft->stacks.data + stack_id - 1;
    DraftPart part = {.weight = row->weight,
                      .count = (uint32_t)MIN(row->count, UINT32_MAX),
                      .owner = (uint32_t)owner_id - 1,
                      .previous_part = stack->last_part};
    buffer_add(&draft->parts, &part, sizeof part);
    stack->last_part = (uint32_t)(draft->parts.length / sizeof part);
    writer->count += part.count;
    writer->weight += (double)part.weight;
    return draft->parts.failed ? -ENOMEM : 0;
}

// Parca takes a sample to weigh one period. Where the sampler has no fixed one, that is the mean.
static uint64_t period_of(const Writer *writer, const ProfileInfo *info) {
    if (info->period > 1 || writer->count == 0)
        return info->period;
    double mean = writer->weight / (double)writer->count;
    return (uint64_t)MIN(MAX(mean + 0.5, 1), 0x1p62);
}

int pprof_gather(PprofDraft *draft, const StackHistory *history, const StackQuery *query,
                 const ProfileInfo *info) {
    *draft = (PprofDraft){0};
    Buffer *out = &draft->head;
    Writer writer = {.draft = draft, .out = out};
    string_index(&writer, "", true);
    add_pair(&writer, out, PROFILE_SAMPLE_TYPE, "samples", "count", true);
    add_pair(&writer, out, PROFILE_SAMPLE_TYPE, info->type, info->unit, true);
    add_pair(&writer, out, PROFILE_PERIOD_TYPE, info->type, info->unit, true);
    uint64_t age_ns = kernel_monotonic_ns() - query->from_ns;
    wire_add_unsigned(out, PROFILE_TIME, clock_ns(CLOCK_REALTIME) - age_ns);
    wire_add_unsigned(out, PROFILE_DURATION, query->until_ns - query->from_ns);
    int result = history_visit(history, query, &writer.arena, add_part, &writer);
    wire_add_unsigned(out, PROFILE_PERIOD, period_of(&writer, info));

    bool has_failed = out->failed || draft->pieces.failed || writer.arena.failed;
    table_free(&writer.stacks);
    table_free(&writer.owners);
    table_free(&writer.strings);
    table_free(&writer.mappings);
    table_free(&writer.functions);
    table_free(&writer.locations);
    arena_free(&writer.arena);
    return has_failed ? -ENOMEM : result;
}

static void add_sample(Buffer *out, const PprofDraft *draft, const DraftStack *stack,
                       const DraftOwner *owner) {
    size_t start = wire_begin(out, PROFILE_SAMPLE);
    buffer_add(out, draft->pieces.data + stack->locations.start, stack->locations.size);
    size_t list = wire_begin(out, SAMPLE_VALUES);
    wire_add_varint(out, owner->count);
    wire_add_varint(out, MIN(owner->weight, INT64_MAX));
    wire_end(out, list);
    buffer_add(out, draft->pieces.data + owner->labels.start, owner->labels.size);
    wire_end(out, start);
}

// A sample for each of its owners. One after the other, they compress to a few bytes each.
static int pack_stack(PprofDraft *draft, const DraftStack *stack, Buffer *plain, GzipStream *gzip) {
    enum { BATCH_BYTES = 128 << 10 };
    const DraftPart *parts = (const DraftPart *)draft->parts.data;
    DraftOwner *owners = (DraftOwner *)draft->owners.data;
    for (uint32_t id = stack->last_part; id > 0; id = parts[id - 1].previous_part) {
        const DraftPart *part = &parts[id - 1];
        owners[part->owner].count += part->count;
        owners[part->owner].weight += part->weight;
    }
    for (uint32_t id = stack->last_part; id > 0; id = parts[id - 1].previous_part) {
        DraftOwner *owner = &owners[parts[id - 1].owner];
        if (owner->count == 0)
            continue;
        add_sample(plain, draft, stack, owner);
        owner->count = 0;
        owner->weight = 0;
        if (plain->length < BATCH_BYTES)
            continue;
        TRY(gzip_add(gzip, plain, false));
        plain->length = 0;
        if (gzip->packed->length > MAX_PROFILE_BYTES)
            return -EFBIG;
    }
    return 0;
}

int pprof_pack(PprofDraft *draft, Buffer *out) {
    CLEANUP(buffer_free) Buffer plain = {0};
    CLEANUP(gzip_close) GzipStream gzip;
    TRY(gzip_open(&gzip, out));
    TRY(gzip_add(&gzip, &draft->head, false));
    for (size_t i = 0; i < draft->stacks.length / sizeof(DraftStack); i++)
        TRY(pack_stack(draft, (const DraftStack *)draft->stacks.data + i, &plain, &gzip));
    TRY(gzip_add(&gzip, &plain, true));
    return out->length > MAX_PROFILE_BYTES ? -EFBIG : 0;
}

void pprof_free(PprofDraft *draft) {
    buffer_free(&draft->head);
    buffer_free(&draft->pieces);
    buffer_free(&draft->stacks);
    buffer_free(&draft->owners);
    buffer_free(&draft->parts);
}
