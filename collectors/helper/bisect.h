// Binary search, in a table that may lie in memory or in a file.
#pragma once

#include <stddef.h>

// How many of `count` sorted items come before a point. `is_before` is an expression that says so
// of the item at `index`.
#define COUNT_BEFORE(index, count, is_before)                                                      \
    ({                                                                                             \
        size_t low_ = 0;                                                                           \
        for (size_t high_ = (count); low_ < high_;) {                                              \
            size_t index = low_ + (high_ - low_) / 2; /* NOLINT(bugprone-macro-parentheses) */     \
            if (is_before)                                                                         \
                low_ = (index) + 1;                                                                \
            else                                                                                   \
                high_ = (index);                                                                   \
        }                                                                                          \
        low_;                                                                                      \
    })
