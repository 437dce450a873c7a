// The files that processes have mapped, and the cache of what has been read from them.
//
// The kernel names a mapped file by its inode and its path, and by the time we look, that path may
// lead to another build. So a file is read only once it has proved to be the same. Copies of one
// build, as in many containers of one image, then share a Binary.
//
// The kernel could name the build id too, but some versions then garble the records of every other
// perf session on the host.
#pragma once

#include "collectors/helper/binary.h"

typedef struct {
    uint64_t device;
    uint64_t inode;
    char path[]; // "[vdso]" too; "" for memory without a file
} FileName;

typedef struct {
    size_t users;
    uint64_t mapped_ns; // it was mapped by then, on the kernel's monotonic clock
    struct Cached *cached;
    uint64_t retry_ns; // after a failure
    size_t name_size;
    FileName *name;
} MappedFile;

// The debug directories must stay. The counts of problems rise, and the caller may reset them.
void files_open(const char *dirs, uint64_t counts[FILE_PROBLEMS]);

// It has one user. NULL when memory runs out.
MappedFile *file_new(uint64_t device, uint64_t inode, const char *path, uint64_t mapped_ns);
void file_release(MappedFile *file);

typedef struct {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    MappedFile *file;
} Mapping;

// Processes through whose roots a file may be found: the one that maps it, then its ancestors.
enum { MAX_RELATIVES = 8 };
typedef struct {
    uint32_t pids[MAX_RELATIVES];
    size_t count;
} Relatives;

// Whether the file has been read, or there is no point in trying now.
bool file_is_settled(const MappedFile *file, uint64_t now_ns);
void file_read_binary(const Mapping *mapping, const Relatives *relatives, uint64_t now_ns);

// All that is known of one address. It is valid until the next call into this module.
typedef struct {
    const Rules *rules; // NULL without CFI
    const Frame *frame;
    bool is_entry;   // of the program, which has no caller
    bool is_unsound; // its CFI is damaged or left out, so nothing says how to go on
    bool is_in_vdso;
    bool has_cfi_nearby; // so it is a stub, or written by hand
    bool is_sigreturn;   // arm64's, which has no CFI
} Code;

// NULL if the file hasn't been read.
const Code *file_code_at(const Mapping *mapping, uint64_t address, uint64_t now_ns);

// Drops the binary that has been idle for longest, unless that is only seconds.
bool files_evict(void);

// Drops those that no process has mapped for a while.
void files_sweep(uint64_t now_ns);
