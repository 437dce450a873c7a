#include "collectors/linux/events/field_printer.h"

#include <ctype.h>
#include <event-parse.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"

struct FieldPrinter {
    struct tep_event *format;
    TraceField field;
    struct trace_seq text;
};

// One conversion of a print format, such as %llu, and the C that gives its value.
typedef struct {
    const char *start;
    const char *end;
    const char *arguments; // each with a comma before it
    size_t value_offset;   // in those: a width or a precision may come first
} Conversion;

typedef VECTOR(Conversion) Conversions;

// From an opening quote to just after the closing one.
static const char *skip_quoted(const char *text) {
    char quote = *text++;
    while (*text && *text != quote)
        text += text[0] == '\\' && text[1] ? 2 : 1;
    return *text ? text + 1 : text;
}

// From the comma before an argument to the one after it.
static const char *skip_argument(const char *text) {
    if (*text == ',')
        text++;
    for (int depth = 0; *text && *text != '\n' && (depth > 0 || *text != ',');) {
        if (strchr("({[", *text))
            depth++;
        else if (strchr(")}]", *text))
            depth--;
        text = strchr("\"'", *text) ? skip_quoted(text) : text + 1;
    }
    return text;
}

// In the kernel, all letters and digits after %p belong to it.
static const char *skip_conversion(const char *text) {
    text += 1 + strspn(text + 1, "#0123456789+-.* hlLzt");
    if (*text != 'p')
        return *text ? text + 1 : text;
    while (isalnum((unsigned char)*text))
        text++;
    return text;
}

static Conversions split(Arena *arena, const char *printing) {
    Conversions conversions = {0};
    const char *next = strchr(printing, '"');
    const char *format_end = next ? skip_quoted(next) : NULL;
    const char *arguments = format_end;
    while (next && (next = strchr(next, '%')) && next < format_end) {
        Conversion conversion = {.start = next, .end = skip_conversion(next)};
        next = conversion.end;
        if (conversion.end[-1] == '%')
            continue;
        // Without this prefix, 0x10 would read as ten.
        if (conversion.start - printing >= 2 && text_after(conversion.start - 2, "0x"))
            conversion.start -= 2;
        const char *first = arguments;
        for (const char *c = conversion.start; c < conversion.end; c++)
            if (*c == '*')
                arguments = skip_argument(arguments);
        conversion.value_offset = (size_t)(arguments - first);
        arguments = skip_argument(arguments);
        conversion.arguments = arena_text(arena, first, (size_t)(arguments - first));
        // libtraceevent can't print a character.
        if (!text_after(conversion.start, "%c"))
            ARENA_APPEND(arena, conversions, conversion);
    }
    return conversions;
}

// As in REC->name or __get_str(name).
static bool mentions(const Conversion *conversion, const char *name) {
    for (const char *at = conversion->arguments; (at = strstr(at, name)); at++) {
        char after = at[strlen(name)];
        if ((size_t)(at - conversion->arguments) > conversion->value_offset &&
            strchr(">(", at[-1]) && after != '_' && !isalnum((unsigned char)after))
            return true;
    }
    return false;
}

static bool mentions_another(const Conversion *conversion, const char *name) {
    const char *at = conversion->arguments + conversion->value_offset;
    while ((at = strstr(at, "REC->"))) {
        at += strlen("REC->");
        const char *after = text_after(at, name);
        if (!after || *after == '_' || isalnum((unsigned char)*after))
            return true;
    }
    return false;
}

// A dump of bytes may take its length from a number field. It doesn't show that number, and
// libtraceevent reads that many bytes unchecked, so a dynamic array goes by its own length.
static bool is_unfit_dump(const Conversion *conversion, const char *name, TraceField field) {
    if (!strstr(conversion->arguments, "__print_hex") &&
        !strstr(conversion->arguments, "__print_array"))
        return false;
    return field_is_number(field) || (field.is_dynamic && mentions_another(conversion, name));
}

// A field may also help to print another, as a condition. One that is printed as a number and as a
// name is wanted by its name.
static int rank_of(const Conversion *conversion, const char *name, TraceField field) {
    enum { ABSENT, WITH_OTHERS, NAME_WITH_OTHERS, ALONE, NAME_ALONE };
    bool is_name = conversion->end[-1] == 's';
    if (!mentions(conversion, name) || is_unfit_dump(conversion, name, field))
        return ABSENT;
    if (mentions_another(conversion, name))
        return is_name ? NAME_WITH_OTHERS : WITH_OTHERS;
    return is_name ? NAME_ALONE : ALONE;
}

static const Conversion *find_best(Conversions conversions, const char *name, TraceField field) {
    const Conversion *best = NULL;
    int best_rank = 0;
    FOR_EACH (conversion, conversions) {
        int rank = rank_of(conversion, name, field);
        if (rank > best_rank) {
            best = conversion;
            best_rank = rank;
        }
    }
    return best;
}

// Some kernels leave these as names in the format file, where only a compiler would know them.
static const char *number_tcp_states(Arena *arena, const char *printing) {
    static const char *const states[] = {"ESTABLISHED", "SYN_SENT",  "SYN_RECV", "FIN_WAIT1",
                                         "FIN_WAIT2",   "TIME_WAIT", "CLOSE",    "CLOSE_WAIT",
                                         "LAST_ACK",    "LISTEN",    "CLOSING",  "NEW_SYN_RECV"};
    for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
        const char *entry = arena_printf(arena, "{ TCP_%s,", states[i]);
        const char *found = strstr(printing, entry);
        if (found)
            printing = arena_printf(arena, "%.*s{ %zu,%s", (int)(found - printing), printing, i + 1,
                                    found + strlen(entry));
    }
    return printing;
}

// The conversions of the field that make one word, such as "%d,%d" for a device.
static const char *cut_out(Arena *arena, const char *printing, const char *name, TraceField field) {
    Conversions conversions = split(arena, printing);
    const Conversion *first = find_best(conversions, name, field);
    if (!first)
        return NULL;
    const Conversion *last = first;
    const char *arguments = first->arguments;
    while (last + 1 < conversions.items + conversions.count && rank_of(last + 1, name, field) > 0 &&
           last->end + strspn(last->end, ",:.|/") == last[1].start)
        arguments = arena_printf(arena, "%s%s", arguments, (++last)->arguments);
    return number_tcp_states(arena,
                             arena_printf(arena, "\"%.*s\"%s", (int)(last->end - first->start),
                                          first->start, arguments));
}

// For text, and for a field that the tracepoint doesn't print.
static const char *plain_format(Arena *arena, const char *name, TraceField field) {
    if (field_is_number(field))
        return arena_printf(arena, "\"%%%s%c\", REC->%s", field.size == 8 ? "ll" : "",
                            field.kind == FIELD_SIGNED ? 'd' : 'u', name);
    if (field.kind == FIELD_TEXT)
        return arena_printf(arena, field.is_dynamic ? "\"%%s\", __get_str(%s)" : "\"%%s\", REC->%s",
                            name);
    if (field.is_dynamic)
        return arena_printf(
            arena, "\"%%s\", __print_hex_str(__get_dynamic_array(%s), __get_dynamic_array_len(%s))",
            name, name);
    return arena_printf(arena, "\"%%s\", __print_hex_str(REC->%s, %zu)", name, field.size);
}

int field_printer_open(const Event *tracepoint, const char *name, TraceField field,
                       FieldPrinter **printer, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    CLEANUP(buffer_free) Buffer layout = {0};
    const char *printing = NULL;
    TRY(format_read(tracepoint, &layout, &printing, error));
    printing = field.kind == FIELD_TEXT ? NULL : cut_out(&arena, printing, name, field);
    if (!printing)
        printing = plain_format(&arena, name, field);
    if (arena.failed || !(*printer = calloc(1, sizeof **printer)))
        return FAIL_NO_MEMORY(error);
    trace_seq_init(&(*printer)->text);
    (*printer)->field = field;
    (*printer)->format = format_parse(buffer_string(&layout), printing);
    if ((*printer)->format && !((*printer)->format->flags & (int)TEP_EVENT_FL_FAILED))
        return 0;
    field_printer_close(printer);
    return FAIL(error, -EINVAL, "%s prints '%s' with code that only the kernel can run; use %s",
                tracepoint->text, name,
                field.kind == FIELD_BYTES ? "another field"
                                          : arena_printf(&arena, "field_%s", name));
}

void field_printer_close(FieldPrinter **printer) {
    if (!*printer)
        return;
    if ((*printer)->format)
        tep_free((*printer)->format->tep);
    trace_seq_destroy(&(*printer)->text);
    free(*printer);
    *printer = NULL;
}

// Formats pad numbers and names to line up their columns.
static const char *without_padding(char *text) {
    size_t length = strlen(text);
    while (length > 0 && text[length - 1] == ' ')
        text[--length] = '\0';
    return text + strspn(text, " ");
}

const char *field_print(FieldPrinter *printer, const uint8_t *raw, size_t raw_size) {
    if (!field_read_text(printer->field, raw, raw_size, &(const char *){NULL}, &(size_t){0}))
        return NULL;
    struct tep_record record = {.size = (int)raw_size, .data = (void *)raw};
    trace_seq_reset(&printer->text);
    tep_print_event(printer->format->tep, &printer->text, &record, "%s", TEP_PRINT_INFO);
    trace_seq_terminate(&printer->text);
    if (printer->text.state != TRACE_SEQ__GOOD)
        return NULL;
    if (printer->field.kind == FIELD_TEXT)
        return printer->text.buffer;
    return without_padding(printer->text.buffer);
}
