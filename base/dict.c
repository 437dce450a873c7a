#include "base/dict.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

typedef struct DictEntry {
    TAILQ_ENTRY(DictEntry) link;
    uint32_t key_size;
    uint32_t value_size;
    uint64_t value[]; // and then the key
} DictEntry;

static DictEntry *entry_of(void *value) {
    return (DictEntry *)((char *)value - offsetof(DictEntry, value));
}

static char *key_of(DictEntry *entry) {
    return (char *)entry->value + entry->value_size;
}

void dict_init(Dict *table, size_t limit) {
    *table = (Dict){.limit = limit};
    TAILQ_INIT(&table->entries);
}

void dict_clear(Dict *table) {
    for (DictEntry *entry = TAILQ_FIRST(&table->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        free(entry);
    }
    TAILQ_INIT(&table->entries);
    table_free(&table->by_key);
}

void dict_move(Dict *table, Dict *from) {
    SWAP(table->by_key, from->by_key);
    TAILQ_CONCAT(&table->entries, &from->entries, link);
}

void *dict_put(Dict *table, const void *key, size_t key_size, size_t value_size) {
    void *old = dict_get(table, key, key_size);
    if (!old && table->by_key.count >= table->limit)
        old = dict_next(table, NULL);
    if (old)
        table->dropped++;
    dict_remove(table, old);

    DictEntry *entry = NULL;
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

void dict_remove(Dict *table, void *value) {
    if (!value)
        return;
    DictEntry *entry = entry_of(value);
    table_remove(&table->by_key, key_of(entry), entry->key_size);
    TAILQ_REMOVE(&table->entries, entry, link);
    free(entry);
}

void *dict_next(const Dict *table, void *value) {
    DictEntry *next = value ? TAILQ_NEXT(entry_of(value), link) : TAILQ_FIRST(&table->entries);
    return next ? next->value : NULL;
}
