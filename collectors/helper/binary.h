// What has been read from a program or a library: its segments, its CFI and its names. The file
// itself is not kept open, so that its file system can be unmounted.
#pragma once

#include "collectors/helper/cfi.h"
#include "collectors/helper/symbols.h"

enum { MAX_SEGMENTS = 8, SYMBOL_TABLES = 3 };

typedef struct {
    char build_id[BUILD_ID_TEXT_SIZE];
    uint64_t entry;
    struct Segment {
        uint64_t offset;
        uint64_t address;
        uint64_t size;
    } segments[MAX_SEGMENTS]; // the executable ones
    size_t segment_count;
    Cfi cfi;
    Symbols symbols[SYMBOL_TABLES]; // Go's; a full table or .dynsym; MiniDebugInfo
    bool is_damaged;
    bool is_too_large; // so that some of the above is missing
} Binary;

// Reads what it can. To find a debug file it takes `path`, which is the file's in the root of
// process `pid`, and `debug_dirs` as in UnwinderSettings.
void binary_read(Binary *binary, ElfFile *file, uint32_t pid, const char *path,
                 const char *debug_dirs);
void binary_free(Binary *binary);

// The one that holds this byte of the file, or NULL.
const struct Segment *binary_segment(const Binary *binary, uint64_t offset);

// Appends the frame of the function at this address: by its name, or else as `file+0xSTART`.
void binary_write_frame(const Binary *binary, const struct Segment *segment, uint64_t address,
                        uint64_t function_start, const char *path, Buffer *out);

// The same for a file that couldn't be read, by the offset in it.
void binary_write_unread_frame(uint64_t offset, const char *path, Buffer *out);
