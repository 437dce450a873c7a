#include "collectors/helper/runtimes/module.h"

#include "base/dict.h"

enum { ENTRY_OVERHEAD = 128 };

typedef struct {
    FunctionKey key;
    uint64_t serial;
} CacheKey;

static Dict functions; // of Frames
static size_t cached_bytes;
static size_t max_cached_bytes = 1 << 20;

// The last frame is left to the native walk.
static bool make_room(RuntimeWalk *walk) {
    walk->is_too_deep |= *walk->depth >= MAX_FRAMES - 1;
    *walk->depth += !walk->is_too_deep;
    return !walk->is_too_deep;
}

bool runtime_keep_frame(RuntimeWalk *walk, const Frame *frame) {
    if (!make_room(walk))
        return false;
    buffer_add(walk->out, frame, frame->size);
    return true;
}

// A file in brackets would make it pass for no runtime's frame.
static void write_function(Buffer *out, const char *name, const char *source_file) {
    frame_write(out, &(Frame){0}, name, source_file + strspn(source_file, "["), "");
}

bool runtime_write_function(RuntimeWalk *walk, const char *name, const char *source_file) {
    if (!make_room(walk))
        return false;
    write_function(walk->out, name, source_file);
    return true;
}

bool runtime_write_mark(RuntimeWalk *walk, const char *mark) {
    return runtime_write_function(walk, mark, "");
}

const Frame *runtime_cached_function(const RuntimeProcess *process, FunctionKey key) {
    CacheKey whole = {.key = key, .serial = process->memory.serial};
    Frame *frame = dict_get(&functions, &whole, sizeof whole);
    if (frame)
        dict_touch(&functions, frame);
    return frame;
}

static void drop(Frame *frame) {
    if (!frame)
        return;
    cached_bytes -= frame->size + ENTRY_OVERHEAD;
    dict_remove(&functions, frame);
}

static bool is_printable(const char *text) {
    while ((unsigned char)*text >= ' ' && *text != '\x7f')
        text++;
    return *text == '\0';
}

const Frame *runtime_cache_function(const RuntimeProcess *process, FunctionKey key,
                                    const char *name, const char *source_file) {
    if (!name[0] || !is_printable(name) || !is_printable(source_file))
        return NULL;
    CacheKey whole = {.key = key, .serial = process->memory.serial};
    drop(dict_get(&functions, &whole, sizeof whole));
    while (cached_bytes > max_cached_bytes)
        drop(dict_oldest(&functions));
    CLEANUP(buffer_free) Buffer bytes = {0};
    write_function(&bytes, name, source_file);
    Frame *frame = bytes.failed ? NULL : dict_put(&functions, &whole, sizeof whole, bytes.length);
    if (!frame)
        return NULL;
    memcpy(frame, bytes.data, bytes.length);
    cached_bytes += frame->size + ENTRY_OVERHEAD;
    return frame;
}

size_t runtime_encode_utf8(uint32_t letter, char *into) {
    if (letter < 0x80) {
        *into = (char)letter;
        return 1;
    }
    size_t length = 2 + (size_t)(letter >= 0x800) + (size_t)(letter >= 0x10000);
    for (size_t i = length - 1; i > 0; i--, letter >>= 6)
        into[i] = (char)(0x80 | (letter & 0x3f));
    into[0] = (char)(0xff00U >> length | letter);
    return length;
}

void runtime_limit_cache(size_t bytes) {
    max_cached_bytes = bytes;
}
