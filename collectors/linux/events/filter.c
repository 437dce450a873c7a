#include "collectors/linux/events/filter.h"

#include <ctype.h>

#include "base/text.h"
#include "collectors/linux/events/fields.h"

#define SPACES " \t\n"
#define OPERATOR_CHARACTERS "=!<>~&"

// FIELD OPERATOR VALUE, and what joins it to the next.
typedef struct {
    const char *field;
    const char *operator_text;
    const char *value;
    const char *joiner;
} Comparison;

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

static Comparison take_comparison(Arena *arena, const char **cursor) {
    Comparison taken;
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

static int check(const Event *tracepoint, Comparison it, Error *fault) {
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
