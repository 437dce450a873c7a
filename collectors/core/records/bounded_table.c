#include "collectors/core/records/bounded_table.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

typedef struct BoundedEntry {
    TAILQ_ENTRY(BoundedEntry) link;
    uint32_t key_size;
    uint32_t value_size;
    uint64_t value[]; // and then the key
} BoundedEntry;

static BoundedEntry *entry_of(void *value) {
    return (BoundedEntry *)((char *)value - offsetof(BoundedEntry, value));
}

static char *key_of(BoundedEntry *entry) {
    return (char *)entry->value + entry->value_size;
}

void bounded_init(BoundedTable *table, size_t limit) {
    *table = (BoundedTable){.limit = limit};
    TAILQ_INIT(&table->entries);
}

void bounded_clear(BoundedTable *table) {
    for (BoundedEntry *entry = TAILQ_FIRST(&table->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        free(entry);
    }
    TAILQ_INIT(&table->entries);
    table_free(&table->by_key);
}

void bounded_move(BoundedTable *table, BoundedTable *from) {
    SWAP(table->by_key, from->by_key);
    TAILQ_CONCAT(&table->entries, &from->entries, link);
}

void *bounded_put(BoundedTable *table, const void *key, size_t key_size, size_t value_size) {
    void *old = bounded_get(table, key, key_size);
    if (!old && table->by_key.count >= table->limit)
        old = bounded_next(table, NULL);
    if (old)
        table->dropped++;
    bounded_remove(table, old);

    BoundedEntry *entry = NULL;
    if (table_reserve(&table->by_key, 1) < 0 ||
        !(entry = malloc(sizeof *entry + value_size + key_size))) {
        table->dropped++;
        return NULL;
    }
    entry->key_size = (uint32_t)key_size;
    entry->value_size = (uint32_t)value_size;
    memcpy(key_of(entry), key, key_size);
    table_put(&table->by_key, key_of(entry), key_size, entry->value);
    TAILQ_INSERT_TAIL(&table->entries, entry, link);
    return entry->value;
}

void bounded_remove(BoundedTable *table, void *value) {
    if (!value)
        return;
    BoundedEntry *entry = entry_of(value);
    table_remove(&table->by_key, key_of(entry), entry->key_size);
    TAILQ_REMOVE(&table->entries, entry, link);
    free(entry);
}

void *bounded_next(const BoundedTable *table, void *value) {
    BoundedEntry *next = value ? TAILQ_NEXT(entry_of(value), link) : TAILQ_FIRST(&table->entries);
    return next ? next->value : NULL;
}
