// An immutable set of labels. It is built once per cgroup, CPU or event and shared by all their
// samples, which is what keeps a scrape cheap.
#pragma once

#include "base/arena.h"

typedef struct {
    const char *name;
    const char *value;
} Label;

typedef struct {
    VECTOR(Label) pairs; // values are valid UTF-8
    const char *text;    // name="value",... with the text formats' escapes
    size_t text_length;
} Labels;

// Values may hold any bytes; a pair with a NULL value is left out. Names are not copied. When
// memory runs out the arena is marked as failed.
const Labels *labels_new(Arena *arena, const Label *pairs, size_t count);

#define LABELS(arena, ...)                                                                         \
    labels_new(arena, (Label[]){__VA_ARGS__}, sizeof((Label[]){__VA_ARGS__}) / sizeof(Label))

// NULL for NULL.
const Labels *labels_copy(Arena *arena, const Labels *labels);
