// One entry for each parser of ours. Its inputs are in corpus/NAME.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *name;
    // The text has a NUL after its `size` bytes. Returns whether the parser made sense of it.
    bool (*run)(const char *text, size_t size);
} FuzzTarget;

// Ends with one without a name.
extern const FuzzTarget fuzz_targets[];
