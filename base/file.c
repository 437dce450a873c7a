#include "base/file.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"

#define FORMAT_PATH(path, format)                                                                  \
    ({                                                                                             \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        int length_ = vsnprintf(path, PATH_MAX, format, arguments);                                \
        va_end(arguments);                                                                         \
        length_ < PATH_MAX ? 0 : -ENAMETOOLONG;                                                    \
    })

int path_format(char path[PATH_MAX], const char *format, ...) {
    return FORMAT_PATH(path, format);
}

const char *file_strerror(int code) {
    return code == -ESPIPE ? "not a regular file" : strerror(-code);
}

int file_open(const char *path) {
    CLEANUP(close_fd) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENXIO ? -ESPIPE : last_error(); // a socket, or a device without a driver
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    return S_ISREG(status.st_mode) ? take_fd(&fd) : -ESPIPE;
}

static int read_to_end(int fd, size_t max_bytes, Buffer *content) {
    for (size_t total = 0; total <= max_bytes;) {
        char chunk[4096];
        ssize_t length = read(fd, chunk, sizeof chunk);
        if (length < 0)
            return last_error();
        if (length == 0)
            return content->failed ? -ENOMEM : 0;
        buffer_add(content, chunk, (size_t)length);
        total += (size_t)length;
    }
    return -EFBIG;
}

int file_read(const char *path, size_t max_bytes, Buffer *content) {
    CLEANUP(close_fd) int fd = file_open(path);
    return fd < 0 ? fd : read_to_end(fd, max_bytes, content);
}

int file_read_stream(const char *path, size_t max_bytes, Buffer *content) {
    CLEANUP(close_fd) int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? last_error() : read_to_end(fd, max_bytes, content);
}

int file_try(const char *path_format, ...) {
    char path[PATH_MAX];
    TRY(FORMAT_PATH(path, path_format));
    CLEANUP(close_fd) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? last_error() : 0;
}

int file_read_value(char *value, size_t size, const char *path_format, ...) {
    char path[PATH_MAX];
    TRY(FORMAT_PATH(path, path_format));
    CLEANUP(buffer_free) Buffer content = {0};
    TRY(file_read(path, size - 1, &content));
    while (content.length > 0 && isspace((unsigned char)content.data[content.length - 1]))
        content.length--;
    memcpy(value, buffer_string(&content), content.length + 1);
    return 0;
}

int file_read_integer(long *value, const char *path_format, ...) {
    char path[PATH_MAX];
    char text[32];
    TRY(FORMAT_PATH(path, path_format));
    TRY(file_read_value(text, sizeof text, "%s", path));
    char *end = NULL;
    long number = strtol(text, &end, 10);
    if (end == text || *end != '\0')
        return -EINVAL;
    *value = number;
    return 0;
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

int directory_list(Arena *arena, const char *path, NameList *names) {
    CLEANUP(close_dir) DIR *dir = opendir(path);
    if (!dir) {
        arena->failed |= errno == ENOMEM;
        return last_error();
    }
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (entry->d_name[0] == '.')
            continue;
        const char *name = arena_printf(arena, "%s", entry->d_name);
        ARENA_APPEND(arena, *names, name);
    }
    if (names->items)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return arena->failed ? -ENOMEM : 0;
}

bool name_list_has(NameList names, const char *name) {
    FOR_EACH (other, names)
        if (strcmp(*other, name) == 0)
            return true;
    return false;
}
