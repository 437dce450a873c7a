#include "collectors/helper/perf_map.h"

#include <lzma.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "collectors/helper/bisect.h"
#include "collectors/helper/frame.h"

// Of a longer file only the end counts, which is right as far as it goes.
enum { MAX_FILE_BYTES = 256 << 20, MAX_UPDATE_BYTES = 32 << 20, CHECKED_BYTES = 256 };
enum { PART_BYTES = 64 << 10, PAGE_BITS = 12, PAGE_SLOTS = 4096, MAX_KNOWN_BYTES = 256 << 10 };

typedef struct {
    uint64_t offset;
    uint8_t pages[PAGE_SLOTS / 8]; // a bit for each, by the low bits of its number
} MapPart;

typedef struct {
    uint64_t offset;
    uint64_t start;
    uint64_t end;
    const char *name;
} MapLine;

static JitFunction *known_of(const PerfMap *map, size_t *count) {
    *count = map->known.length / sizeof(JitFunction);
    return (JitFunction *)map->known.data;
}

// The index of the first that ends after the address.
static size_t first_after(const PerfMap *map, uint64_t address) {
    size_t count = 0;
    const JitFunction *known = known_of(map, &count);
    return COUNT_BEFORE(i, count, known[i].end <= address);
}

static void forget_range(PerfMap *map, uint64_t start, uint64_t end) {
    size_t count = 0;
    JitFunction *known = known_of(map, &count);
    size_t first = first_after(map, start);
    size_t next = first;
    for (; next < count && known[next].start < end; next++) {
        map->name_bytes -= known[next].name ? strlen(known[next].name) : 0;
        free(known[next].name);
    }
    if (next > first)
        memmove(known + first, known + next, (count - next) * sizeof *known);
    map->known.length -= (next - first) * sizeof *known;
}

void perf_map_free(PerfMap *map) {
    forget_range(map, 0, UINT64_MAX);
    buffer_free(&map->known);
    buffer_free(&map->parts);
    *map = (PerfMap){0};
}

size_t perf_map_bytes(const PerfMap *map) {
    return map->parts.capacity + map->known.capacity + map->name_bytes;
}

const JitFunction *perf_map_known(const PerfMap *map, uint64_t address) {
    static const JitFunction unnamed;
    if (map->parts.length == 0 || map->is_behind)
        return &unnamed;
    size_t count = 0;
    const JitFunction *known = known_of(map, &count);
    size_t index = first_after(map, address);
    return index < count && known[index].start <= address ? &known[index] : NULL;
}

static uint32_t checksum_before(int fd, uint64_t end) {
    uint8_t bytes[CHECKED_BYTES] = {0};
    size_t size = MIN(end, sizeof bytes);
    return pread(fd, bytes, size, (off_t)(end - size)) < 0 ? 0 : lzma_crc32(bytes, size, 0);
}

static bool parse_line(const char *text, MapLine *line) {
    char *end = NULL;
    line->start = strtoull(text, &end, 16);
    if (end == text || *end != ' ')
        return false;
    uint64_t size = strtoull(end, &end, 16);
    line->end = line->start + size;
    line->name = end + 1;
    return *end == ' ' && end[1] && size <= UINT32_MAX && line->end > line->start;
}

typedef void LineVisitor(void *data, const MapLine *line);

// Returns the offset after the last whole line. A line that is longer than a piece is passed over.
static uint64_t read_lines(int fd, uint64_t offset, uint64_t end, bool *is_within_line,
                           LineVisitor *visit, void *data) {
    char piece[1 << 16];
    while (offset < end) {
        ssize_t length = pread(fd, piece, MIN(end - offset, sizeof piece), (off_t)offset);
        char *text = piece;
        for (char *newline;
             length > 0 && (newline = memchr(text, '\n', (size_t)(piece + length - text)));
             text = newline + 1) {
            *newline = '\0';
            MapLine line = {.offset = offset + (size_t)(text - piece)};
            if (!*is_within_line && parse_line(text, &line))
                visit(data, &line);
            *is_within_line = false;
        }
        if (text == piece && length < (ssize_t)sizeof piece)
            break;
        *is_within_line = text == piece;
        offset += *is_within_line ? sizeof piece : (size_t)(text - piece);
    }
    return offset;
}

static void mark_pages(uint8_t pages[PAGE_SLOTS / 8], uint64_t start, uint64_t end) {
    uint64_t first = start >> PAGE_BITS;
    uint64_t last = (end - 1) >> PAGE_BITS;
    if (last - first >= PAGE_SLOTS / 16) {
        memset(pages, 0xff, PAGE_SLOTS / 8);
        return;
    }
    for (uint64_t page = first; page <= last; page++)
        pages[page % PAGE_SLOTS / 8] |= (uint8_t)(1U << page % 8);
}

static MapPart *last_part(const PerfMap *map) {
    return map->parts.length > 0 ? (MapPart *)(map->parts.data + map->parts.length) - 1 : NULL;
}

static void take_new_line(void *data, const MapLine *line) {
    PerfMap *map = data;
    if (!last_part(map) || line->offset - last_part(map)->offset >= PART_BYTES)
        buffer_add(&map->parts, &(MapPart){.offset = line->offset}, sizeof(MapPart));
    if (last_part(map))
        mark_pages(last_part(map)->pages, line->start, line->end);
    forget_range(map, line->start, line->end);
}

static void drop_parts_before(PerfMap *map, uint64_t offset) {
    size_t size = 0;
    while (size < map->parts.length && ((MapPart *)(map->parts.data + size))->offset < offset)
        size += sizeof(MapPart);
    map->parts.length -= size;
    if (size > 0)
        memmove(map->parts.data, map->parts.data + size, map->parts.length);
}

int perf_map_update(PerfMap *map, int fd) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return last_error();
    uint64_t size = (uint64_t)status.st_size;
    uint64_t oldest = size - MIN(size, MAX_FILE_BYTES);
    if (size < map->read_bytes || map->read_bytes < oldest ||
        checksum_before(fd, map->read_bytes) != map->checksum) {
        perf_map_free(map);
        map->read_bytes = oldest;
        map->is_within_line = oldest > 0;
    }
    drop_parts_before(map, oldest);
    uint64_t end = MIN(size, map->read_bytes + MAX_UPDATE_BYTES);
    map->read_bytes =
        read_lines(fd, map->read_bytes, end, &map->is_within_line, take_new_line, map);
    map->checksum = checksum_before(fd, map->read_bytes);
    map->is_behind = end < size;
    if (!map->parts.failed)
        return 0;
    perf_map_free(map);
    return -ENOMEM;
}

typedef struct {
    uint64_t start; // of the range that is looked for
    uint64_t end;
    bool is_found;
    MapLine line;
    char name[MAX_NAME_BYTES];
} LineSearch;

static void take_if_it_overlaps(void *data, const MapLine *line) {
    LineSearch *search = data;
    if (line->start >= search->end || line->end <= search->start)
        return;
    search->is_found = true;
    search->line = *line;
    snprintf(search->name, sizeof search->name, "%.*s", MAX_NAME_BYTES - 1, line->name);
}

static bool share_a_page(const uint8_t *a, const uint8_t *b) {
    uint8_t common = 0;
    for (size_t i = 0; i < PAGE_SLOTS / 8; i++)
        common |= a[i] & b[i];
    return common;
}

static void find_last_line(const PerfMap *map, int fd, LineSearch *search) {
    uint8_t wanted[PAGE_SLOTS / 8] = {0};
    mark_pages(wanted, search->start, search->end);
    const MapPart *parts = (const MapPart *)map->parts.data;
    uint64_t end = map->read_bytes;
    for (size_t i = map->parts.length / sizeof *parts; i-- > 0 && !search->is_found;) {
        if (share_a_page(parts[i].pages, wanted))
            read_lines(fd, parts[i].offset, end, &(bool){false}, take_if_it_overlaps, search);
        end = parts[i].offset;
    }
}

const JitFunction *perf_map_search(PerfMap *map, int fd, uint64_t address) {
    const JitFunction *known = perf_map_known(map, address);
    if (known || address == UINT64_MAX)
        return known;
    LineSearch search = {.start = address, .end = address + 1};
    find_last_line(map, fd, &search);
    // If a later line has taken any of that function's memory, the function is gone.
    LineSearch check = {.start = search.line.start, .end = search.line.end};
    if (search.is_found)
        find_last_line(map, fd, &check);
    JitFunction function = {.start = address, .end = address + 1};
    if (search.is_found && check.line.offset == search.line.offset)
        function = (JitFunction){.start = check.start, .end = check.end, .name = search.name};

    if (map->known.length + map->name_bytes > MAX_KNOWN_BYTES)
        forget_range(map, 0, UINT64_MAX);
    forget_range(map, function.start, function.end);
    if (!buffer_reserve(&map->known, sizeof function) ||
        (function.name && !(function.name = strdup(function.name)))) {
        perf_map_free(map);
        return NULL;
    }
    size_t count = 0;
    size_t index = first_after(map, function.start);
    JitFunction *place = known_of(map, &count) + index;
    memmove(place + 1, place, (count - index) * sizeof *place);
    *place = function;
    map->known.length += sizeof function;
    map->name_bytes += function.name ? strlen(function.name) : 0;
    return place;
}
