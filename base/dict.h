// A hash table that owns its keys and values, and remembers the order in which they came. With a
// limit, it drops its oldest entry when it is full. A value stays at its address until it is
// removed.
//
// All zeros is an empty one without a limit. It may be moved by assignment.
#pragma once

#include "base/table.h"

typedef struct {
    size_t limit;     // 0 for none
    uint64_t dropped; // replaced, crowded out or refused for lack of memory; the caller resets it
    Table by_key;
    struct DictEntry *oldest;
    struct DictEntry *newest;
} Dict;

// A zeroed value, in place of any that the key had. NULL when memory runs out.
void *dict_put(Dict *dict, const void *key, size_t key_size, size_t value_size);

static inline void *dict_get(const Dict *dict, const void *key, size_t key_size) {
    return table_get(&dict->by_key, key, key_size);
}

static inline size_t dict_count(const Dict *dict) {
    return dict->by_key.count;
}

// The copy of a value's key. It follows the value, and so is aligned like the value's size.
const void *dict_key(const void *value);

// Makes the value the newest.
void dict_touch(Dict *dict, void *value);

void dict_remove(Dict *dict, void *value); // takes NULL
void dict_clear(Dict *dict);

// Both give NULL at the end.
void *dict_oldest(const Dict *dict);
void *dict_next(const void *value);
