// Reading small files, mostly those of /proc and /sys. Whoever can write to a directory can put a
// FIFO there, so all but file_read_stream refuse what is no regular file, with -ESPIPE.
#pragma once

#include <limits.h>

#include "base/arena.h"
#include "base/buffer.h"

// Words a negative errno of these functions.
const char *file_strerror(int code);

// A descriptor for reading, or a negative errno.
int file_open(const char *path);

// Appends a whole file to `content`; -EFBIG when it holds more than `max_bytes`.
int file_read(const char *path, size_t max_bytes, Buffer *content);

// The same for a path that may be a pipe, such as /dev/stdin. It waits for the writer.
int file_read_stream(const char *path, size_t max_bytes, Buffer *content);

// Whether the file or directory opens. Unlike access(), this heeds our capabilities.
int file_try(const char *path_format, ...) PRINTF_LIKE(1);

// Reads a file of one value, without its trailing white space.
int file_read_value(char *value, size_t size, const char *path_format, ...) PRINTF_LIKE(3);
int file_read_integer(long *value, const char *path_format, ...) PRINTF_LIKE(2);

// Formats a path; -ENAMETOOLONG where it doesn't fit.
int path_format(char path[PATH_MAX], const char *format, ...) PRINTF_LIKE(2);

typedef VECTOR(const char *) NameList;

bool name_list_has(NameList names, const char *name);

// Appends the names in a directory, with numbers in their natural order.
int directory_list(Arena *arena, const char *path, NameList *names);
