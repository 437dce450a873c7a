#include "collectors/linux/events/fields.h"

#include <event-parse.h>
#include <pthread.h>

#include "base/file.h"
#include "base/text.h"

#define SPACES " \t\n"
#define OPERATOR_CHARACTERS "=!<>~&"

// FIELD OPERATOR VALUE, and what joins it to the next.
typedef struct {
    const char *field;
    const char *operator_text;
    const char *value;
    const char *joiner;
} FilterComparison;

// Older releases of libtraceevent keep the text that it parses in global variables.
static pthread_mutex_t parser_lock = PTHREAD_MUTEX_INITIALIZER;

static FieldKind kind_of(const struct tep_format_field *field) {
    // libtraceevent takes any array of bytes for a string, also an address.
    if (field->flags & TEP_FIELD_IS_STRING)
        return strstr(field->type, "char") && !strstr(field->type, "unsigned") ? FIELD_TEXT
                                                                               : FIELD_BYTES;
    bool is_integer = field->size == 1 || field->size == 2 || field->size == 4 || field->size == 8;
    if (field->flags & (TEP_FIELD_IS_ARRAY | TEP_FIELD_IS_DYNAMIC) || !is_integer)
        return FIELD_ABSENT;
    return field->flags & TEP_FIELD_IS_SIGNED ? FIELD_SIGNED : FIELD_UNSIGNED;
}

static int pick_field(struct tep_event *format, const Event *tracepoint, const char *name,
                      TraceField *field, Error *error) {
    const struct tep_format_field *found = tep_find_any_field(format, name);
    if (found && kind_of(found) != FIELD_ABSENT) {
        *field = (TraceField){.kind = kind_of(found),
                              .is_dynamic = found->flags & TEP_FIELD_IS_DYNAMIC,
                              .is_relative = found->flags & TEP_FIELD_IS_RELATIVE,
                              .offset = (size_t)found->offset,
                              .size = (size_t)found->size};
        return 0;
    }
    CLEANUP(buffer_free) Buffer usable = {0};
    for (found = format->format.fields; found; found = found->next)
        if (kind_of(found) != FIELD_ABSENT)
            buffer_add_item(&usable, found->name);
    return FAIL(error, -EINVAL, "%s has no number or text field '%s'; it has: %s", tracepoint->text,
                name, buffer_string(&usable));
}

int format_read(const Event *tracepoint, Buffer *layout, const char **printing, Error *error) {
    static const char heading[] = "\nprint fmt:";
    char path[PATH_MAX];
    int result =
        path_format(path, "%s/format", tracepoint->tracepoint) ?: file_read(path, 1 << 20, layout);
    if (result < 0)
        return FAIL(error, result, "can't read %s: %s", path, file_strerror(result));
    char *found = strstr(buffer_string(layout), heading);
    *printing = found ? found + strlen(heading) : "";
    if (found)
        *found = '\0';
    return 0;
}

struct tep_event *format_parse(const char *layout, const char *printing) {
    CLEANUP(buffer_free) Buffer text = {0};
    buffer_printf(&text, "%s\nprint fmt: %s\n", layout, printing);
    struct tep_handle *parser = text.failed ? NULL : tep_alloc();
    if (!parser)
        return NULL;
    tep_set_long_size(parser, sizeof(long));
    struct tep_event *format = NULL;
    pthread_mutex_lock(&parser_lock);
    enum tep_errno result = tep_parse_format(parser, &format, text.data, text.length, "");
    pthread_mutex_unlock(&parser_lock);
    if (result == TEP_ERRNO__SUCCESS)
        return format;
    tep_free(parser);
    return NULL;
}

int field_find(const Event *tracepoint, const char *name, TraceField *field, Error *error) {
    CLEANUP(buffer_free) Buffer layout = {0};
    const char *printing = NULL;
    TRY(format_read(tracepoint, &layout, &printing, error));
    // How the kernel would print the record is of no use here, and is the part that fails to parse.
    struct tep_event *format = format_parse(buffer_string(&layout), "\"\"");
    if (!format)
        return FAIL(error, -EINVAL, "%s/format is not a tracepoint's format",
                    tracepoint->tracepoint);
    int result = pick_field(format, tracepoint, name, field, error);
    tep_free(format->tep);
    return result;
}

// Both architectures are little-endian.
bool field_read_number(TraceField field, const uint8_t *raw, size_t raw_size, uint64_t *value) {
    if (field.size == 0 || field.size > sizeof *value || field.offset + field.size > raw_size)
        return false;
    uint64_t bits = 0;
    memcpy(&bits, raw + field.offset, field.size);
    uint64_t sign = field.kind == FIELD_SIGNED ? UINT64_C(1) << (8 * field.size - 1) : 0;
    *value = (bits ^ sign) - sign;
    return true;
}

bool field_read_text(TraceField field, const uint8_t *raw, size_t raw_size, const char **text,
                     size_t *length) {
    size_t offset = field.offset;
    size_t size = field.size;
    if (field.is_dynamic) {
        uint64_t place = 0;
        if (!field_read_number(field, raw, raw_size, &place))
            return false;
        offset = (place & 0xffff) + (field.is_relative ? field.offset + field.size : 0);
        size = place >> 16 & 0xffff;
    }
    if (offset + size > raw_size)
        return false;
    *text = (const char *)raw + offset;
    *length = field.kind == FIELD_BYTES ? size : strnlen(*text, size);
    return true;
}

static const char *take(Arena *arena, const char **cursor, size_t length) {
    const char *token = arena_text(arena, *cursor, length);
    *cursor += length;
    *cursor += strspn(*cursor, SPACES);
    return token;
}

static bool is_quote(char character) {
    return character == '"' || character == '\'';
}

static size_t value_length(const char *text) {
    const char *close = is_quote(text[0]) ? strchr(text + 1, text[0]) : NULL;
    return close ? (size_t)(close + 1 - text) : strcspn(text, SPACES ")&|");
}

static FilterComparison take_comparison(Arena *arena, const char **cursor) {
    FilterComparison taken;
    *cursor += strspn(*cursor, SPACES "(!");
    taken.field = take(arena, cursor, strcspn(*cursor, SPACES OPERATOR_CHARACTERS));
    taken.operator_text = take(arena, cursor, strspn(*cursor, OPERATOR_CHARACTERS));
    taken.value = take(arena, cursor, value_length(*cursor));
    *cursor += strspn(*cursor, SPACES ")");
    taken.joiner = take(arena, cursor, strspn(*cursor, "&|") ?: strcspn(*cursor, SPACES));
    return taken;
}

// Every tracepoint can be filtered by the task's name and the CPU.
static int find_kind(const Event *tracepoint, const char *name, FieldKind *kind, Error *fault) {
    TraceField field = {0};
    int result = field_find(tracepoint, name, &field, fault);
    *kind = field.kind;
    if (result == 0)
        return 0;
    if (strcasecmp(name, "comm") == 0)
        *kind = FIELD_TEXT;
    else if (strcasecmp(name, "cpu") == 0)
        *kind = FIELD_SIGNED;
    return *kind ? 0 : result;
}

static int check(const Event *tracepoint, FilterComparison it, Error *fault) {
    static const char *const for_text[] = {"==", "!=", "~", NULL};
    static const char *const for_numbers[] = {"==", "!=", "<", "<=", ">", ">=", "&", NULL};
    if (text_equal(it.operator_text, "="))
        return FAIL(fault, -EINVAL, "compare with ==, as in %s == %s", it.field, it.value);
    FieldKind kind = FIELD_ABSENT;
    TRY(find_kind(tracepoint, it.field, &kind, fault));
    if (kind == FIELD_BYTES)
        return FAIL(fault, -EINVAL,
                    "it can't compare an array such as '%s'; sample by field_%s instead", it.field,
                    it.field);
    bool is_text = kind == FIELD_TEXT;
    if (text_index(it.operator_text, is_text ? for_text : for_numbers) < 0)
        return FAIL(fault, -EINVAL, "'%s' is %s", it.field,
                    is_text ? "text, which takes ==, != or ~ with a glob"
                            : "a number, which takes ==, !=, <, <=, >, >= or &");
    if (is_text && !is_quote(it.value[0]))
        return FAIL(fault, -EINVAL, "quote the text, as in %s %s \"%s\"", it.field,
                    it.operator_text, it.value);
    if (!is_text && text_to_u64(it.value + (it.value[0] == '-'), &(uint64_t){0}) < 0)
        return FAIL(fault, -EINVAL, "'%s' takes a whole number, without a unit or quotes, not %s",
                    it.field, it.value);
    if (it.joiner[0] && !text_equal(it.joiner, "&&") && !text_equal(it.joiner, "||"))
        return FAIL(fault, -EINVAL, "join comparisons with && or ||, not '%s'", it.joiner);
    return 0;
}

void filter_explain(const Event *tracepoint, Error *reason) {
    if (!tracepoint->filter || !tracepoint->tracepoint)
        return;
    CLEANUP(arena_free) Arena arena = {0};
    Error fault;
    int result = 0;
    for (const char *cursor = tracepoint->filter; *cursor && result == 0;)
        result = check(tracepoint, take_comparison(&arena, &cursor), &fault);
    if (result == -EINVAL && !arena.failed)
        error_format(reason, "the kernel rejects the filter '%.200s': %s", tracepoint->filter,
                     fault.message);
}
