// An immutable set of labels. It is escaped once and shared by many series, which is what keeps a
// scrape cheap.
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "base/macros.h"

typedef struct {
    const char *name;
    const char *value;
} Label;

// The value for whatever has no series of its own.
#define OTHER_LABEL "__other__"

// Values may hold any bytes. A pair with a NULL value is left out.
typedef VECTOR(const Label) LabelList;
#define LABELS(...)                                                                                \
    ((LabelList){(const Label[]){__VA_ARGS__}, sizeof((Label[]){__VA_ARGS__}) / sizeof(Label)})
#define NO_LABELS ((LabelList){0})

static inline const char *label_unless_empty(const char *value) {
    return value[0] ? value : NULL;
}

typedef struct {
    VECTOR(Label) pairs; // values are valid UTF-8
    const char *text;    // name="value",... with the text formats' escapes
    size_t text_length;
} Labels;

// One block that borrows nothing, for free(); NULL when memory runs out.
Labels *labels_new(LabelList pairs);

// The same for values that are UTF-8 already, and must not be marked a second time.
Labels *labels_of_utf8(LabelList pairs);

static inline Labels *labels_copy(const Labels *labels) {
    return labels_of_utf8((LabelList){labels->pairs.items, labels->pairs.count});
}

// NULL if it is missing or empty.
const char *labels_value(const Labels *labels, const char *name);

static inline void labels_free(Labels **labels) {
    free(*labels);
    *labels = NULL;
}
