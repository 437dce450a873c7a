#include "base/log.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"

const char *const log_level_names[] = {"debug", "info", "warn", "error", NULL};
const char *const log_format_names[] = {"logfmt", "json", NULL};

enum { MAX_MESSAGE_BYTES = 2048, MAX_QUEUED_BYTES = 256 << 10 };
enum { MAX_FIELD_BYTES = 8 * MAX_MESSAGE_BYTES }; // of one line; a byte's longest escape has six

typedef struct Line {
    STAILQ_ENTRY(Line) link;
    size_t length;
    char text[];
} Line;

static _Atomic LogLevel lowest_level = LEVEL_INFO;
static _Atomic LogFormat line_format = LOG_AS_LOGFMT;
static _Atomic uint64_t dropped_lines;
static bool is_queueing; // set before there are other threads
static bool has_writer;

// These are under the lock. A line stays in the queue until it has been written.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_changed = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, Line) queue = STAILQ_HEAD_INITIALIZER(queue);
static size_t queued_bytes;

void log_configure(LogLevel level, LogFormat format) {
    lowest_level = level;
    line_format = format;
}

void log_mute(void) {
    lowest_level = LEVEL_ERROR + 1;
}

uint64_t log_dropped_lines(void) {
    return dropped_lines;
}

static void write_line(const char *text, size_t length) {
    while (length > 0) {
        ssize_t written = write(STDERR_FILENO, text, length);
        if (written > 0) {
            text += written;
            length -= (size_t)written;
        } else if (written < 0 && errno == EAGAIN) {
            // Another process that shares stderr has made it non-blocking.
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else {
            dropped_lines++;
            return;
        }
    }
}

static void queue_line(const char *text, size_t length) {
    pthread_mutex_lock(&lock);
    Line *line = queued_bytes + length <= MAX_QUEUED_BYTES ? malloc(sizeof *line + length) : NULL;
    if (line) {
        line->length = length;
        memcpy(line->text, text, length);
        STAILQ_INSERT_TAIL(&queue, line, link);
        queued_bytes += length;
        pthread_cond_broadcast(&has_changed);
    } else {
        dropped_lines++;
    }
    pthread_mutex_unlock(&lock);
}

static void *write_queue(UNUSED void *data) {
    pthread_setname_np(pthread_self(), "log");
    pthread_mutex_lock(&lock);
    for (;;) {
        while (STAILQ_EMPTY(&queue))
            pthread_cond_wait(&has_changed, &lock);
        Line *line = STAILQ_FIRST(&queue);
        pthread_mutex_unlock(&lock);
        write_line(line->text, line->length);
        pthread_mutex_lock(&lock);
        STAILQ_REMOVE_HEAD(&queue, link);
        queued_bytes -= line->length;
        free(line);
        pthread_cond_broadcast(&has_changed);
    }
    return NULL;
}

int log_start_writer(Error *error) {
    if (!is_queueing || has_writer)
        return 0;
    // It inherits the mask, and must take none of the signals that the loop waits for.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t writer;
    int result = -pthread_create(&writer, NULL, write_queue, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result < 0)
        return FAIL(error, result, "can't start a thread for the log: %s; raise the limit on tasks",
                    strerror(-result));
    pthread_detach(writer);
    has_writer = true;
    return 0;
}

static void flush_queue(void) {
    pthread_mutex_lock(&lock);
    if (log_start_writer(&(Error){""}) < 0) {
        const Line *line = NULL;
        STAILQ_FOREACH (line, &queue, link)
            write_line(line->text, line->length);
    }
    while (has_writer && !STAILQ_EMPTY(&queue)) {
        struct timespec deadline = ns_to_timespec(monotonic_ns() + NS_PER_SECOND);
        if (pthread_cond_clockwait(&has_changed, &lock, CLOCK_MONOTONIC, &deadline) != 0)
            break;
    }
    pthread_mutex_unlock(&lock);
}

void log_stop_waiting(void) {
    struct stat status;
    if (fstat(STDERR_FILENO, &status) == 0 && !S_ISREG(status.st_mode))
        is_queueing = atexit(flush_queue) == 0;
}

// JSON's escapes, which logfmt readers take too. Names from the host can't forge a line.
static void add_escaped(Buffer *out, const char *text) {
    for (const char *c = text; *c; c++) {
        if (*c == '"' || *c == '\\')
            buffer_printf(out, "\\%c", *c);
        else if (text_c1_control(c))
            buffer_printf(out, "\\u%04x", text_c1_control(c++));
        else if ((unsigned char)*c < ' ' || *c == 0x7f)
            buffer_printf(out, "\\u%04x", (unsigned)*c);
        else
            buffer_add_char(out, *c);
    }
}

static void format_time(char *text, size_t size) {
    uint64_t now_ns = clock_ns(CLOCK_REALTIME);
    time_t seconds = (time_t)(now_ns / NS_PER_SECOND);
    struct tm utc = {0};
    gmtime_r(&seconds, &utc);
    size_t length = strftime(text, size, "%FT%T", &utc);
    snprintf(text + length, size - length, ".%03uZ", (unsigned)(now_ns / NS_PER_MS % 1000));
}

static void add_field(Buffer *line, const char *name, const char *value) {
    buffer_printf(line, line_format == LOG_AS_JSON ? ",\"%s\":\"" : " %s=\"", name);
    add_escaped(line, value);
    buffer_add_char(line, '"');
}

// `rest` is the message and the other fields, as add_field writes them.
static void log_line(LogLevel level, const char *rest) {
    char time[40];
    format_time(time, sizeof time);
    const char *name = log_level_names[level];
    char line[MAX_FIELD_BYTES + 128];
    if (line_format == LOG_AS_JSON)
        snprintf(line, sizeof line, "{\"time\":\"%s\",\"level\":\"%s\"%s}\n", time, name, rest);
    else
        snprintf(line, sizeof line, "time=%s level=%s%s\n", time, name, rest);
    if (is_queueing)
        queue_line(line, strlen(line));
    else
        write_line(line, strlen(line));
}

void log_with_fields(LogLevel level, const char *message, const char *const *fields) {
    if (level < lowest_level)
        return;
    CLEANUP(buffer_free) Buffer rest = {0};
    add_field(&rest, "msg", message);
    for (; fields[0]; fields += 2)
        if (fields[1])
            add_field(&rest, fields[0], fields[1]);
    if (rest.length > MAX_FIELD_BYTES)
        dropped_lines++;
    else if (rest.failed)
        log_line(level, line_format == LOG_AS_JSON ? ",\"msg\":\"out of memory\""
                                                   : " msg=\"out of memory\"");
    else
        log_line(level, buffer_string(&rest));
}

void log_message(LogLevel level, const char *format, ...) {
    if (level < lowest_level)
        return;
    char message[MAX_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    CLEANUP(buffer_free) Buffer text = {0};
    text_add_utf8(&text, message);
    log_with_fields(level, text.failed ? "out of memory" : buffer_string(&text),
                    (const char *[]){NULL});
}
