// Small language helpers: arrays, format checking and scope-bound cleanup.
#pragma once

#include <dirent.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define UNUSED __attribute__((unused))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define SWAP(a, b)                                                                                 \
    do {                                                                                           \
        __typeof__(a) first_ = (a);                                                                \
        (a) = (b);                                                                                 \
        (b) = first_;                                                                              \
    } while (0)

// A growable array; see ARENA_PUSH.
#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count;                                                                              \
    }

// Tests for null first, since arithmetic on the null pointer of an empty vector is undefined.
#define FOR_EACH(item, vector)                                                                     \
    for (__auto_type item = (vector).items;                                                        \
         item && (size_t)(item - (vector).items) < (vector).count; item++)

// For a TAILQ whose entries are called `link`. The body may move or free `item`, since `next` is
// taken before it runs.
#define FOR_EACH_SAFELY(item, next, list)                                                          \
    for (__typeof__(TAILQ_FIRST(list)) item = TAILQ_FIRST(list), next;                             \
         item && (next = TAILQ_NEXT(item, link), true); item = next)

static inline void close_fd(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static inline void close_dir(DIR **dir) {
    if (*dir)
        closedir(*dir);
}

static inline void close_file(FILE **file) {
    if (*file)
        fclose(*file);
}

static inline int take_fd(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}
