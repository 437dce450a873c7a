#include "collectors/helper/frame.h"

#include "base/text.h"

void frame_write(Buffer *out, const Frame *place, const char *name, const char *file,
                 const char *build_id) {
    const char *texts[] = {name, file, build_id};
    Frame head = *place;
    size_t size = sizeof head;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        size += strnlen(texts[i], MAX_NAME_BYTES) + 1;
    head.size = (uint32_t)roundup(size, sizeof(uint64_t));
    buffer_add(out, &head, sizeof head);
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        buffer_add(out, texts[i], strnlen(texts[i], MAX_NAME_BYTES));
        buffer_add_char(out, '\0');
    }
    buffer_add(out, &(uint64_t){0}, head.size - size);
}

bool frame_is_valid(const Frame *frame, size_t size) {
    enum { TEXTS = 3, LARGEST = sizeof(Frame) + TEXTS * (MAX_NAME_BYTES + 8) };
    if (size < sizeof *frame || frame->size < sizeof *frame || frame->size > MIN(size, LARGEST) ||
        frame->size % 8 != 0)
        return false;
    const char *text = frame->texts;
    const char *end = (const char *)frame + frame->size;
    for (int i = 0; i < TEXTS; i++, text++)
        if (!(text = memchr(text, '\0', (size_t)(end - text))))
            return false;
    return true;
}

static bool starts_with_any(const char *text, const char *const *prefixes) {
    while (*prefixes && !text_after(text, *prefixes))
        prefixes++;
    return *prefixes != NULL;
}

bool frame_is_in_c_library(const Frame *frame) {
    static const char *const files[] = {"/libc.so",   "/libc-",     "/libpthread",
                                        "/ld-musl",   "/libc.musl", "/libstdc++.so",
                                        "/libc++.so", "/libgcc_s",  NULL};
    static const char *const cxx_and_rust[] = {
        "std::", "<std::", "core::", "<core::", "__gnu_cxx::", NULL};
    static const char *const go[] = {
        "runtime.", "runtime/", "internal/", "syscall.",          "os.", "io.", "bufio.", "fmt.",
        "net.",     "sync.",    "time.",     "golang.org/x/sys/", NULL};
    const char *name = frame_name(frame);
    // Of a C function called `time`, gcc may make time.part.0 or time.cold.
    bool may_be_go = !strstr(name, ".part.") && !strstr(name, ".cold") && !strstr(name, "+0x");
    return frame->is_static_c_library ||
           starts_with_any(strrchr(frame_file(frame), '/') ?: "", files) ||
           starts_with_any(name, cxx_and_rust) || (starts_with_any(name, go) && may_be_go);
}

const Frame *frames_language_function(const Frame *const *frames, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (frame_is_of_runtime(frames[i]) && !text_equal(frame_name(frames[i]), NO_GIL_MARK))
            return frames[i];
    return NULL;
}

bool frame_has_name(const Frame *frame) {
    return frame_name(frame)[0] != '[' && !strstr(frame_name(frame), "+0x");
}
