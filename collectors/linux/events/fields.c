#include "collectors/linux/events/fields.h"

#include <event-parse.h>
#include <pthread.h>

#include "base/file.h"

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
        *field = (TraceField){kind_of(found), found->flags & TEP_FIELD_IS_DYNAMIC,
                              found->flags & TEP_FIELD_IS_RELATIVE, (size_t)found->offset,
                              (size_t)found->size};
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
