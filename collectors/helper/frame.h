// A frame of a stack, as the unwinder sends it and the exporter keeps it.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/buffer.h"

enum { MAX_NAME_BYTES = 512 };

// One function. Addresses are those that the file was linked for, so they tell nothing of where
// anything lies in memory. They are 0 for code without a file.
typedef struct {
    uint32_t size; // with the texts; a multiple of 8
    uint16_t is_kernel;
    uint16_t is_static_c_library; // so its file is the program's
    uint64_t address;
    uint64_t segment_start;
    uint64_t segment_end;
    uint64_t segment_offset;
    char texts[]; // the name, the file and the build id, each with its NUL
} Frame;

static inline const char *frame_name(const Frame *frame) {
    return frame->texts;
}

static inline const char *frame_file(const Frame *frame) {
    return strchr(frame_name(frame), '\0') + 1;
}

static inline const char *frame_build_id(const Frame *frame) {
    return strchr(frame_file(frame), '\0') + 1;
}

// Appends `place` with these texts, which are cut to MAX_NAME_BYTES.
void frame_write(Buffer *out, const Frame *place, const char *name, const char *file,
                 const char *build_id);

// Whether a whole frame starts there, within `size` bytes.
bool frame_is_valid(const Frame *frame, size_t size);

// However that is linked. The standard libraries of C++, Rust and Go count too, since they say as
// little of why a thread sleeps.
bool frame_is_in_c_library(const Frame *frame);

// A function in the program's own language, such as Python, or one of these marks. A mark lies just
// inside the innermost such function, if there is one.
#define GC_MARK "[gc]"               // the thread collects garbage
#define GIL_MARK "[gil]"             // it waits for the interpreter's lock
#define NO_GIL_MARK "[gil released]" // it runs without that lock
static inline bool frame_is_of_runtime(const Frame *frame) {
    return !frame->is_kernel && frame->segment_end == 0 && frame_file(frame)[0] != '[';
}

// The innermost function of a language, or the mark that stands for it, among frames that start
// with the innermost. NULL without one.
const Frame *frames_language_function(const Frame *const *frames, size_t count);

// Not for file+0xADDRESS, [jit] and the like.
bool frame_has_name(const Frame *frame);
