// PCRE2 has two algorithms. The DFA takes one pass over the text, however many .* there are, which
// matters for a command line of 100 KB. What it can't do is left to the one that backtracks.
#include "base/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <pcre2.h>
#include <stdlib.h>

#include "base/text.h"

enum {
    MAX_PATTERN_BYTES = 10000,
    MAX_STEPS = 10000000,
    MAX_HEAP_KIB = 8192,
    WORKSPACE_INTS = 768, // room for about 128 ways to match at once
};

struct Regex {
    pcre2_code *code;
    pcre2_match_context *one_pass;
    pcre2_match_context *limits;
};

// A copy of a pattern, as far as it has been made.
typedef struct {
    const char *pattern;
    size_t copied;
    Buffer text;
} PatternCopy;

// PCRE2 takes these spellings of grep's for plain characters, so they would silently never match.
static int refuse_grep_syntax(const char *pattern, Error *error) {
    for (const char *at = pattern; *at; at++) {
        if (text_after(at, "{,")) {
            int digits = (int)strspn(at + 2, "0123456789");
            if (at[2 + digits] == '}')
                return FAIL(error, -EINVAL, "write {0,%.*s} for a count, or \\{ to match a brace",
                            digits, at + 2);
        }
        if (at[0] != '\\' || at[1] == '\0')
            continue;
        at++;
        if (*at == '<' || *at == '>')
            return FAIL(error, -EINVAL, "write \\b for the edge of a word, or a bare %c, not \\%c",
                        *at, *at);
        if (*at == '`' || *at == '\'')
            return FAIL(error, -EINVAL, "write ^ or $ for the text's ends, or a bare %c, not \\%c",
                        *at, *at);
    }
    return 0;
}

// Replaces the regex's code.
static int compile(Regex *regex, const char *pattern, uint32_t options, Error *error) {
    // A repetition that PCRE2 makes possessive would not count toward MAX_STEPS.
    options |= PCRE2_ANCHORED | PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS;
    int code = 0;
    size_t offset = 0;
    pcre2_code_free(regex->code);
    regex->code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    if (regex->code)
        return 0;
    if (code == PCRE2_ERROR_HEAP_FAILED)
        return FAIL_NO_MEMORY(error);
    if (code == PCRE2_ERROR_PATTERN_TOO_LARGE || code == PCRE2_ERROR_PARENTHESES_NEST_TOO_DEEP)
        return FAIL(error, -EINVAL,
                    "it is too large with its repetitions written out; simplify it");
    pcre2_get_error_message(code, (PCRE2_UCHAR *)error->message, sizeof error->message);
    return -EINVAL;
}

// Whether it is a dot, an escape such as \S, or a list in brackets.
static bool is_class(const char *item, size_t length) {
    if (item[0] == '[')
        return item[length - 1] == ']';
    return (item[0] == '.' && length == 1) || (item[0] == '\\' && length == 2);
}

// The DFA follows .+ once for each length so far, but (?:.)+ just once.
static int enclose_repeated_class(pcre2_callout_enumerate_block *block, void *data) {
    PatternCopy *copy = data;
    size_t start = block->pattern_position;
    const char *item = copy->pattern + start;
    size_t length = strnlen(item, block->next_item_length); // the last one can reach past the end
    if (length > 2 && item[length - 1] == '?')
        length--;
    // The items of a group with a count come several times.
    if (start < copy->copied || length < 2 || item[length - 1] != '+' ||
        !is_class(item, length - 1))
        return 0;
    buffer_add(&copy->text, copy->pattern + copy->copied, start - copy->copied);
    buffer_printf(&copy->text, "(?:%.*s)", (int)length - 1, item);
    copy->copied = start + length - 1;
    return 0;
}

// The search for a start is part of the pattern, since PCRE2 counts steps anew for each start.
static int compile_search(Regex *regex, const char *pattern, Error *error) {
    TRY(compile(regex, pattern, PCRE2_AUTO_CALLOUT, error));
    PatternCopy copy = {.pattern = pattern};
    buffer_add_text(&copy.text, ".*?(?:");
    pcre2_callout_enumerate(regex->code, enclose_repeated_class, &copy);
    buffer_printf(&copy.text, "%s\\E)", pattern + copy.copied); // \E ends an open \Q
    CLEANUP(buffer_free) Buffer search = copy.text;
    regex->one_pass = pcre2_match_context_create(NULL);
    regex->limits = pcre2_match_context_create(NULL);
    if (!regex->one_pass || !regex->limits || search.failed)
        return FAIL_NO_MEMORY(error);
    pcre2_set_match_limit(regex->one_pass, 1); // each try of a lookahead would be another
    pcre2_set_match_limit(regex->limits, MAX_STEPS);
    pcre2_set_heap_limit(regex->limits, MAX_HEAP_KIB);
    return compile(regex, buffer_string(&search), 0, error);
}

int regex_compile(const char *pattern, Regex **regex, Error *error) {
    *regex = NULL;
    if (strlen(pattern) > MAX_PATTERN_BYTES)
        return FAIL(error, -EINVAL, "it has over %d characters; simplify it", MAX_PATTERN_BYTES);
    TRY(refuse_grep_syntax(pattern, error));
    *regex = calloc(1, sizeof **regex);
    if (!*regex)
        return FAIL_NO_MEMORY(error);
    int result = compile_search(*regex, pattern, error);
    if (result < 0)
        regex_free(regex);
    return result;
}

int regex_match(const Regex *regex, const char *text) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!match)
        return -ENOMEM;
    int workspace[WORKSPACE_INTS];
    int result =
        pcre2_dfa_match(regex->code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, PCRE2_DFA_SHORTEST,
                        match, regex->one_pass, workspace, ARRAY_SIZE(workspace));
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        result = pcre2_match(regex->code, (PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, 0, 0, match,
                             regex->limits);
    pcre2_match_data_free(match);
    if (result >= 0)
        return 1;
    if (result == PCRE2_ERROR_NOMATCH)
        return 0;
    return result == PCRE2_ERROR_NOMEMORY ? -ENOMEM : -E2BIG;
}

void regex_free(Regex **regex) {
    if (!*regex)
        return;
    pcre2_code_free((*regex)->code);
    pcre2_match_context_free((*regex)->one_pass);
    pcre2_match_context_free((*regex)->limits);
    free(*regex);
    *regex = NULL;
}
