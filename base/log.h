// One line per message on stderr, as logfmt or JSON. Any thread may log.
//
// A command waits for stderr and loses nothing. A server must not wait for whoever reads a pipe, a
// socket or a terminal, so its lines go through a queue to a thread that does; what finds the queue
// full is dropped and counted. A regular file has no reader to wait for, and is written at once.
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef enum { LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARN, LEVEL_ERROR } LogLevel;
typedef enum { LOG_AS_LOGFMT, LOG_AS_JSON } LogFormat;

// NULL-terminated, in the order of the enums.
extern const char *const log_level_names[];
extern const char *const log_format_names[];

void log_configure(LogLevel level, LogFormat format);
void log_mute(void); // until log_configure
void log_message(LogLevel level, const char *format, ...) PRINTF_LIKE(2);

// With fields that a log store can search: a name and a value in turn, up to a NULL name. A field
// whose value is NULL is left out. The values and the message must be UTF-8 already.
void log_with_fields(LogLevel level, const char *message, const char *const *fields);

// Turns the queue on. At exit it is written out, for as long as stderr takes a line a second.
void log_stop_waiting(void);

// A step of its own, since a thread keeps the capabilities and the filter that it starts with.
int log_start_writer(Error *error);

uint64_t log_dropped_lines(void);

#define log_debug(...) log_message(LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_message(LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_message(LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_message(LEVEL_ERROR, __VA_ARGS__)
