#include "base/dict.h"

#include <stdlib.h>
#include <string.h>

typedef struct DictEntry {
    struct DictEntry *older;
    struct DictEntry *newer;
    uint32_t key_size;
    uint32_t value_size;
    uint64_t value[]; // and then the key
} DictEntry;

static DictEntry *entry_of(const void *value) {
    return (DictEntry *)((const char *)value - offsetof(DictEntry, value));
}

static void link_newest(Dict *dict, DictEntry *entry) {
    entry->older = dict->newest;
    entry->newer = NULL;
    if (dict->newest)
        dict->newest->newer = entry;
    else
        dict->oldest = entry;
    dict->newest = entry;
}

static void unlink_entry(Dict *dict, const DictEntry *entry) {
    if (entry == dict->oldest)
        dict->oldest = entry->newer;
    else
        entry->older->newer = entry->newer;
    if (entry == dict->newest)
        dict->newest = entry->older;
    else
        entry->newer->older = entry->older;
}

void *dict_put(Dict *dict, const void *key, size_t key_size, size_t value_size) {
    void *old = dict_get(dict, key, key_size);
    if (!old && dict->limit > 0 && dict_count(dict) >= dict->limit)
        old = dict_oldest(dict);
    if (old)
        dict->dropped++;
    dict_remove(dict, old);

    DictEntry *entry = NULL;
    if (table_reserve(&dict->by_key, 1) < 0 ||
        !(entry = malloc(sizeof *entry + value_size + key_size))) {
        dict->dropped++;
        return NULL;
    }
    entry->key_size = (uint32_t)key_size;
    entry->value_size = (uint32_t)value_size;
    memset(entry->value, 0, value_size);
    const void *own_key = memcpy((char *)entry->value + value_size, key, key_size);
    table_put(&dict->by_key, own_key, key_size, entry->value);
    link_newest(dict, entry);
    return entry->value;
}

const void *dict_key(const void *value) {
    return (const char *)value + entry_of(value)->value_size;
}

void dict_touch(Dict *dict, void *value) {
    unlink_entry(dict, entry_of(value));
    link_newest(dict, entry_of(value));
}

void dict_remove(Dict *dict, void *value) {
    if (!value)
        return;
    DictEntry *entry = entry_of(value);
    table_remove(&dict->by_key, dict_key(value), entry->key_size);
    unlink_entry(dict, entry);
    free(entry);
}

void dict_clear(Dict *dict) {
    for (DictEntry *entry = dict->oldest, *next; entry; entry = next) {
        next = entry->newer;
        free(entry);
    }
    dict->oldest = dict->newest = NULL;
    table_free(&dict->by_key);
}

void *dict_oldest(const Dict *dict) {
    return dict->oldest ? dict->oldest->value : NULL;
}

void *dict_next(const void *value) {
    DictEntry *next = entry_of(value)->newer;
    return next ? next->value : NULL;
}
