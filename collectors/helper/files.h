// The files that processes have mapped, and the caches of what has been read from them.
//
// The kernel names a mapped file by its inode and its path, and by the time we look, that path may
// lead to another build. So a file is read only once it has proved to be the same. Copies of one
// build, as in many containers of one image, then share a Binary, and what is known of each address
// that was sampled. Both can be dropped at any time, which costs only the time to read them again.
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
    int error;           // of the last try to read it; -ENOEXEC if it holds a JIT compiler's code
    uint32_t failed_pid; // through which it was out of reach
    uint64_t retry_ns;
    size_t name_size;
    FileName *name;
} MappedFile;

// The debug directories must stay. The counts of problems rise, and the caller may reset them.
void files_open(const char *dirs, uint64_t counts[FILE_PROBLEMS], size_t max_code_bytes);

// It has one user. NULL when memory runs out. The arguments are as in /proc/PID/maps.
MappedFile *file_new(uint64_t device, uint64_t inode, const char *path, uint64_t mapped_ns);
void file_release(MappedFile *file);

typedef struct {
    uint64_t start;
    uint64_t end;
    uint64_t offset;
    MappedFile *file;
} Mapping;

// Processes through whose roots a file may be found: the one that maps it, the thread that was
// sampled, since the first may have ended, and then its ancestors.
enum { OWN_RELATIVES = 2, MAX_RELATIVES = 9 };
typedef struct {
    uint32_t pids[MAX_RELATIVES];
    size_t count;
} Relatives;

// `pc` is a return address unless the code `is_interrupted`. The answer of either is valid until
// the next call of the second. NULL if it hasn't been read, or can't be: see the file's `error`.
const Code *file_known_code(const Mapping *mapping, uint64_t pc, bool is_interrupted);
const Code *file_read_code(const Mapping *mapping, uint64_t pc, bool is_interrupted,
                           const Relatives *relatives, uint64_t now_ns);

// After each batch, so that no file system is kept from being unmounted.
void files_close_all(void);

// Drops an idle binary, or else the largest, or else some addresses. False if there are none.
bool files_evict(void);

// Drops what is known of files that no process has mapped for a while.
void files_sweep(uint64_t now_ns);
