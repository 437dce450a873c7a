// yajl keeps only the value that it is in the middle of, and a byte for each open level. It never
// checks an allocation, so one that fails or is too large jumps out of it.
#include "base/json.h"

#include <setjmp.h>
#include <yajl/yajl_parse.h>

#include "base/arena.h"
#include "base/file.h"
#include "base/text.h"

enum {
    MAX_FILE_MIB = 16,
    MAX_VALUE_MIB = 1,
    MAX_DEPTH = 2048,
    MAX_STRING_BYTES = 255,
    MAX_PATH_BYTES = 127,
};

typedef struct {
    JsonVisitor *visit;
    void *data;
    Error *error;
    bool wants_all;
    int result;
    char path[MAX_PATH_BYTES + 1];
    size_t length;            // of the path, also where it is too long to keep
    size_t starts[MAX_DEPTH]; // where in the path each open level starts
    size_t depth;
    Arena memory; // all of yajl's
    jmp_buf way_out;
} Scan;

// A block starts with its size, for the sake of reallocate().
typedef struct {
    size_t size;
    max_align_t bytes[];
} Block;

static void *allocate(void *context, size_t size) {
    Scan *scan = context;
    bool is_too_large = size > MAX_VALUE_MIB << 20;
    Block *block = is_too_large ? NULL : arena_alloc(&scan->memory, sizeof *block + size);
    if (block) {
        block->size = size;
        return block->bytes;
    }
    if (is_too_large)
        scan->result = FAIL(scan->error, -EFBIG, "it holds a value of over %d MiB", MAX_VALUE_MIB);
    else
        scan->result = FAIL_NO_MEMORY(scan->error);
    longjmp(scan->way_out, 1);
}

static void *reallocate(void *context, void *old, size_t size) {
    void *bytes = allocate(context, size);
    if (old) {
        const Block *block = (const Block *)((char *)old - offsetof(Block, bytes));
        memcpy(bytes, old, MIN(block->size, size));
    }
    return bytes;
}

static void release(UNUSED void *context, UNUSED void *bytes) {
}

// yajl's callbacks return whether to go on.
static int report(Scan *scan, const char *text) {
    if (scan->length > MAX_PATH_BYTES)
        return true;
    scan->path[scan->length] = '\0';
    scan->result = scan->visit(scan->path, text, scan->data, scan->error);
    return scan->result >= 0;
}

static void extend_path(Scan *scan, const void *bytes, size_t length) {
    if (scan->length + length <= MAX_PATH_BYTES)
        memcpy(scan->path + scan->length, bytes, length);
    scan->length += length;
}

static int open_level(Scan *scan, char bracket) {
    if (scan->depth == MAX_DEPTH) {
        scan->result = FAIL(scan->error, -EFBIG, "it has over %d levels", MAX_DEPTH);
        return false;
    }
    scan->starts[scan->depth++] = scan->length;
    extend_path(scan, &bracket, 1);
    return true;
}

static int on_list(void *scan) {
    return open_level(scan, '[');
}

static int on_object(void *scan) {
    return open_level(scan, '{');
}

static int on_list_end(void *context) {
    Scan *scan = context;
    scan->length = scan->starts[--scan->depth];
    return true;
}

static int on_object_end(void *scan) {
    on_list_end(scan);
    return report(scan, NULL);
}

static int on_key(void *context, const unsigned char *key, size_t length) {
    Scan *scan = context;
    scan->length = scan->starts[scan->depth - 1] + 1;
    extend_path(scan, key, length);
    return true;
}

static int on_string(void *context, const unsigned char *bytes, size_t length) {
    Scan *scan = context;
    if (length > MAX_STRING_BYTES && !scan->wants_all)
        return true;
    length = MIN(length, MAX_STRING_BYTES);
    char text[MAX_STRING_BYTES + 1];
    memcpy(text, bytes, length);
    text[length] = '\0';
    return report(scan, text);
}

static int on_number(void *context, const char *digits, size_t length) {
    const Scan *scan = context;
    return !scan->wants_all || on_string(context, (const unsigned char *)digits, length);
}

static int feed(Scan *scan, yajl_handle parser, int fd) {
    for (size_t total = 0; total <= MAX_FILE_MIB << 20;) {
        unsigned char chunk[16384];
        ssize_t length = read(fd, chunk, sizeof chunk);
        if (length < 0)
            return FAIL(scan->error, last_error(), "%s", strerror(errno));
        // Some editors start a file with a byte order mark.
        if (total == 0 && length >= 3 && memcmp(chunk, "\xef\xbb\xbf", 3) == 0)
            memset(chunk, ' ', 3);
        yajl_status status =
            length > 0 ? yajl_parse(parser, chunk, (size_t)length) : yajl_complete_parse(parser);
        if (status == yajl_status_error)
            return FAIL(scan->error, -EINVAL, "not valid JSON");
        if (status == yajl_status_client_canceled || length == 0)
            return scan->result;
        total += (size_t)length;
    }
    return FAIL(scan->error, -EFBIG, "larger than the limit of %d MiB", MAX_FILE_MIB);
}

static int parse(Scan *scan, int fd) {
    static const yajl_callbacks callbacks = {
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_start_map = on_object,
        .yajl_map_key = on_key,
        .yajl_end_map = on_object_end,
        .yajl_start_array = on_list,
        .yajl_end_array = on_list_end,
    };
    yajl_alloc_funcs allocator = {
        .malloc = allocate, .realloc = reallocate, .free = release, .ctx = scan};
    if (setjmp(scan->way_out) != 0)
        return scan->result;
    return feed(scan, yajl_alloc(&callbacks, &allocator, scan), fd);
}

static int scan_file(const char *path, Scan *scan) {
    CLEANUP(close_fd) int fd = file_open(path);
    if (fd < 0)
        return FAIL(scan->error, fd, "%s", file_strerror(fd));
    int result = parse(scan, fd);
    arena_free(&scan->memory);
    return result;
}

int json_scan_file(const char *path, JsonVisitor *visit, void *data, Error *error) {
    return scan_file(path, &(Scan){.visit = visit, .data = data, .error = error});
}

int json_scan_all(const char *path, JsonVisitor *visit, void *data, Error *error) {
    return scan_file(path,
                     &(Scan){.visit = visit, .data = data, .error = error, .wants_all = true});
}

void json_add_utf8(Buffer *out, const char *text) {
    buffer_add_char(out, '"');
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || strchr("\"\\<>", *text))
            buffer_printf(out, "\\u%04x", *text);
        else
            buffer_add_char(out, *text);
    }
    buffer_add_char(out, '"');
}

void json_add_string(Buffer *out, const char *bytes) {
    CLEANUP(buffer_free) Buffer text = {0};
    text_add_utf8(&text, bytes);
    out->failed |= text.failed;
    json_add_utf8(out, buffer_string(&text));
}
