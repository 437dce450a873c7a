// Writes JSON strings, and picks them out of a file as it streams past, in bounded memory.
#pragma once

#include "base/buffer.h"
#include "base/error.h"

// `path` leads to the string: "{Name" in an object, "[{names[" in a list in an object in a list.
// A NULL `text` says that the object at `path` has ended. A negative result ends the scan.
typedef int JsonVisitor(const char *path, const char *text, void *data, Error *error);

// Passes over strings of more than 255 bytes, and those with a very long path. The error's message
// is just the cause, and what was visited before an error should not be trusted.
int json_scan_file(const char *path, JsonVisitor *visit, void *data, Error *error);

// The same, for a reader that must miss no value: it also gets numbers, as they are written, and
// the first 255 bytes of longer strings.
int json_scan_all(const char *path, JsonVisitor *visit, void *data, Error *error);

// Writes a string with its quotes. Any bytes may be given; see text_add_utf8.
void json_add_string(Buffer *out, const char *bytes);

// For text that is UTF-8 already, and must not be marked a second time.
void json_add_utf8(Buffer *out, const char *text);
