// A hash table that owns its keys and values, and drops its oldest entry when it is full. It holds
// what one record leaves for a later one, which may never come.
#pragma once

#include <sys/queue.h>

#include "base/table.h"

typedef struct {
    Table by_key;
    TAILQ_HEAD(, BoundedEntry) entries; // oldest first
    size_t limit;
    uint64_t dropped; // replaced, crowded out or refused for lack of memory; the caller resets it
} BoundedTable;

void bounded_init(BoundedTable *table, size_t limit);
void bounded_clear(BoundedTable *table); // also takes one that is all zeros

// Moves all entries into a table that is empty.
void bounded_move(BoundedTable *table, BoundedTable *from);

// Room for the value, in place of any that the key had. NULL when memory runs out.
void *bounded_put(BoundedTable *table, const void *key, size_t key_size, size_t value_size);

static inline void *bounded_get(const BoundedTable *table, const void *key, size_t key_size) {
    return table_get(&table->by_key, key, key_size);
}

void bounded_remove(BoundedTable *table, void *value); // takes NULL

// The value after this one, or after NULL the oldest; NULL at the end.
void *bounded_next(const BoundedTable *table, void *value);
