// A program or a library: where its segments, its CFI and its names are, and what they say of an
// address. Large tables stay in the file and are read as addresses come up. Small ones are held, so
// that the C library, say, still has names once an upgrade has deleted it.
#pragma once

#include "collectors/helper/cfi.h"
#include "collectors/helper/go_table.h"
#include "collectors/helper/opener.h"

enum { MAX_SEGMENTS = 8 };

// A file that has nothing but names: a debug file, or MiniDebugInfo.
typedef struct {
    ElfFile file;
    SymbolIndex symbols;
    char *path; // of a debug file
    OpenKind where;
    struct timespec modified;
} NameFile;

typedef struct {
    ElfFile file; // its descriptor is ours
    struct Segment {
        uint64_t offset;
        uint64_t address;
        uint64_t size;
    } segments[MAX_SEGMENTS]; // the executable ones
    size_t segment_count;
    Cfi cfi;
    GoTable go;
    SymbolIndex symbols; // .symtab, or else .dynsym
    NameFile names;
    uint64_t glibc_start; // in a static program, the address from which on the code is glibc's
    bool has_static_musl;
    ProblemSet problems; // for which some of the above is missing
} Binary;

// Takes over the file and its descriptor, and reads what it can. To find a debug file it takes
// `path`, which is the file's in the root of process `pid`, and `debug_dirs` as in
// UnwinderSettings.
void binary_open(Binary *binary, ElfFile *file, uint32_t pid, const char *path,
                 const char *debug_dirs);
void binary_free(Binary *binary);

// What its tables take in memory.
size_t binary_bytes(const Binary *binary);

// So that their file systems can be unmounted.
void binary_close_files(Binary *binary);

// Takes over a descriptor of the same build. -ESTALE if the debug file is no longer to be had.
int binary_reopen_files(Binary *binary, int fd, uint32_t pid);

// How to get from a frame to its caller.
typedef enum {
    STEP_NONE, // nothing says how
    STEP_OUTERMOST,
    STEP_BY_RULES,
    STEP_BY_INFERRED_RULES, // which hand-written code may have misled
    STEP_BY_FRAME_POINTER,
    STEP_BY_GUESS, // by frame pointer, although this function may have left a caller's there
    STEP_OUT_OF_SIGNAL,
    STEP_OUT_OF_JIT,
} StepKind;

// All that is known of one address.
typedef struct {
    StepKind step;
    ProblemSet problems;
    const Rules *rules; // for the steps by rules
    const Frame *frame;
} Code;

typedef struct {
    Code code;    // which points to the two below
    Buffer frame; // the caller frees it
    RulesDraft rules;
} CodeDraft;

// `offset` is that of the pc in the file: a return address, unless the code `is_interrupted`.
// -EBADF if that takes the files, -ENOENT if it is no code, and -ENOMEM.
int binary_describe(const Binary *binary, const char *path, uint64_t offset, bool is_interrupted,
                    CodeDraft *draft);

// Appends the frame for a file that couldn't be read, by the offset in it.
void binary_write_unread_frame(uint64_t offset, const char *path, Buffer *out);
