// A hash table that owns its keys and values, and drops its oldest entry when it is full. It holds
// what one record leaves for a later one, which may never come.
#pragma once

#include <sys/queue.h>

#include "base/table.h"

typedef struct {
    Table by_key;
    TAILQ_HEAD(, DictEntry) entries; // oldest first
    size_t limit;
    uint64_t dropped; // replaced, crowded out or refused for lack of memory; the caller resets it
} Dict;

void dict_init(Dict *table, size_t limit);
void dict_clear(Dict *table); // also takes one that is all zeros

// Moves all entries into a table that is empty.
void dict_move(Dict *table, Dict *from);

// Room for the value, in place of any that the key had. NULL when memory runs out.
void *dict_put(Dict *table, const void *key, size_t key_size, size_t value_size);

static inline void *dict_get(const Dict *table, const void *key, size_t key_size) {
    return table_get(&table->by_key, key, key_size);
}

void dict_remove(Dict *table, void *value); // takes NULL

// The value after this one, or after NULL the oldest; NULL at the end.
void *dict_next(const Dict *table, void *value);
