#include "collectors/helper/perf_map.h"

#include <lzma.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "collectors/helper/budget.h"
#include "collectors/helper/frame.h"

// Of a longer file only the end is read, which is right as far as it goes.
enum { MAX_READ_BYTES = 8 << 20, CHECKED_BYTES = 256 };

void perf_map_free(PerfMap *map) {
    symbols_free(&map->symbols);
    *map = (PerfMap){0};
}

const char *perf_map_find(const PerfMap *map, uint64_t address) {
    const Symbol *symbol = symbols_find(&map->symbols, address);
    return symbol ? map->symbols.names + symbol->name : NULL;
}

static uint32_t checksum_before(int fd, uint64_t end) {
    uint8_t bytes[CHECKED_BYTES] = {0};
    size_t size = MIN(end, sizeof bytes);
    return pread(fd, bytes, size, (off_t)(end - size)) < 0 ? 0 : lzma_crc32(bytes, size, 0);
}

static void add_line(const char *line, Buffer *items, Buffer *names) {
    char *end = NULL;
    uint64_t start = strtoull(line, &end, 16);
    if (end == line || *end != ' ')
        return;
    uint64_t size = strtoull(end, &end, 16);
    if (*end != ' ' || !end[1] || size == 0 || size > UINT32_MAX)
        return;
    Symbol symbol = {.start = start, .size = (uint32_t)size, .name = (uint32_t)names->length};
    buffer_add(items, &symbol, sizeof symbol);
    buffer_add(names, end + 1, strnlen(end + 1, MAX_NAME_BYTES));
    buffer_add_char(names, '\0');
}

// Returns the offset after the last whole line. A line that is longer than a piece is passed over.
static uint64_t read_lines(int fd, uint64_t offset, uint64_t end, bool is_within_line,
                           Buffer *items, Buffer *names) {
    char piece[1 << 16];
    while (offset < end) {
        ssize_t length = pread(fd, piece, MIN(end - offset, sizeof piece), (off_t)offset);
        char *line = piece;
        for (char *newline;
             length > 0 && (newline = memchr(line, '\n', (size_t)(piece + length - line)));
             line = newline + 1) {
            *newline = '\0';
            if (!is_within_line)
                add_line(line, items, names);
            is_within_line = false;
        }
        if (line == piece && length < (ssize_t)sizeof piece)
            break;
        is_within_line = line == piece;
        offset += is_within_line ? sizeof piece : (size_t)(line - piece);
    }
    return offset;
}

static int by_start(const void *first, const void *second) {
    const Symbol *a = first;
    const Symbol *b = second;
    return (a->start > b->start) - (a->start < b->start);
}

// Names are in the order of their lines, so of two that overlap the one with the later name stays.
static size_t drop_overridden(Symbol *items, size_t count) {
    if (count > 0)
        qsort(items, count, sizeof *items, by_start);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const Symbol *last = kept > 0 ? &items[kept - 1] : NULL;
        if (!last || items[i].start - last->start >= last->size)
            items[kept++] = items[i];
        else if (items[i].name > last->name)
            items[kept - 1] = items[i];
    }
    return kept;
}

static int read_more(PerfMap *map, int fd, uint64_t size) {
    Symbols *symbols = &map->symbols;
    uint64_t start = MAX(map->read_bytes, size - MIN(size, MAX_READ_BYTES));
    size_t items_size = symbols->count * sizeof(Symbol);
    if (!budget_make_room(size - start + items_size))
        return -ENOMEM;
    Buffer items = {.data = (char *)symbols->items, .length = items_size, .capacity = items_size};
    Buffer names = {.data = symbols->names, .length = map->names_size, .capacity = map->names_size};
    buffer_reserve(&names, size - start);
    map->read_bytes = read_lines(fd, start, size, start > map->read_bytes, &items, &names);
    map->checksum = checksum_before(fd, map->read_bytes);
    map->names_size = names.length;
    *symbols = (Symbols){.items = (Symbol *)items.data, .names = names.data};
    if (items.failed || names.failed)
        return -ENOMEM;
    symbols->names = realloc(names.data, names.length + 1) ?: names.data;
    symbols->count = drop_overridden(symbols->items, items.length / sizeof(Symbol));
    return 0;
}

int perf_map_update(PerfMap *map, int fd) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    uint64_t size = (uint64_t)status.st_size;
    if (size < map->read_bytes || size - map->read_bytes > MAX_READ_BYTES ||
        map->names_size > MAX_READ_BYTES || checksum_before(fd, map->read_bytes) != map->checksum)
        perf_map_free(map);
    int result = size > map->read_bytes ? read_more(map, fd, size) : 0;
    if (result < 0)
        perf_map_free(map);
    return result;
}
