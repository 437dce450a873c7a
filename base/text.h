// Strings: comparing, numbers, durations, and making arbitrary bytes printable.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"

static inline bool text_equal(const char *a, const char *b) {
    return a == b || (a && b && strcmp(a, b) == 0);
}

// What follows `prefix`, or NULL if the text doesn't start with it.
static inline const char *text_after(const char *text, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_ends_with(const char *text, const char *suffix);

// Whether the word is among those that spaces separate, on the first line of the text.
bool text_has_word(const char *words, const char *word);

// The index of `text` in a NULL-terminated list, ignoring letter case; -1 if it is not there.
int text_index(const char *text, const char *const *list);

// Decimal, or hexadecimal after 0x.
int text_to_u64(const char *text, uint64_t *value);

// Prometheus's durations, such as 500ms, 5m and 1h30m; fractions are taken too.
int text_to_duration(const char *text, uint64_t *ns);
void text_add_duration(Buffer *out, uint64_t ns);

// RFC 3339 or Unix seconds, either with a fraction, from 1970 to 9999. A space may stand for the
// offset's +, which is what a query makes of it.
int text_to_time(const char *text, double *unix_seconds);

// RFC 3339 in UTC, to the second; returns `text`.
enum { TIME_TEXT_SIZE = 32 };
const char *text_from_time(char text[TIME_TEXT_SIZE], double unix_seconds);

// Appends `bytes` as valid UTF-8. Each byte that isn't becomes U+FFFD and two hex digits, and so
// do the bytes of a real U+FFFD, so different names stay different.
void text_add_utf8(Buffer *out, const char *bytes);
const char *text_as_utf8(Arena *arena, const char *bytes);

// The C1 control that the UTF-8 text starts with, from 0x80 to 0x9f; or 0.
unsigned text_c1_control(const char *text);

// Appends `text` with its control characters spelled out, since a terminal would obey them.
void text_add_printable(Buffer *out, const char *text);

// Appends `text` with a backslash before each of the `special` characters; a line feed is \n.
void text_add_escaped(Buffer *out, const char *text, const char *special);

// The shortest %g form that reads back as the same number; returns `text`.
enum { DOUBLE_TEXT_SIZE = 32 };
const char *text_from_double(char text[DOUBLE_TEXT_SIZE], double value);
