// The regexes of config files, in PCRE2's syntax and within limits on time and memory. They work on
// bytes, and a dot matches a line feed too. Threads may share a compiled one.
#pragma once

#include "base/error.h"

typedef struct Regex Regex;

// -EINVAL for a bad or too large pattern, with just the cause as the message.
int regex_compile(const char *pattern, Regex **regex, Error *error);

// 1 if it matches anywhere in the text, 0 if not; -E2BIG or -ENOMEM if there is no telling.
int regex_match(const Regex *regex, const char *text);

// Takes NULL.
void regex_free(Regex **regex);
