// A 64-bit ELF file of this machine, on disk or in memory. It is read, never mapped: a file that is
// cut short under a mapping would kill the reader.
#pragma once

#include <gelf.h>
#include <stdbool.h>

enum { BUILD_ID_TEXT_SIZE = 2 * 32 + 1 };

typedef struct {
    int fd;      // borrowed; or
    char *bytes; // likewise
    uint64_t size;
    Elf *elf;
    GElf_Ehdr header;
    char build_id[BUILD_ID_TEXT_SIZE]; // in hex, or ""
} ElfFile;

// Takes a descriptor, or with -1 the bytes. Call elf_file_close either way. -ENOTSUP for a file of
// another machine, such as a 32-bit one.
int elf_file_open(ElfFile *file, int fd, char *bytes, uint64_t size);
void elf_file_close(ElfFile *file);

// The section of that name, if it has bytes in the file; or NULL. Fills in its header.
Elf_Scn *elf_file_find(const ElfFile *file, const char *name, GElf_Shdr *header);

// Both give -EBADMSG for bytes that the file doesn't have. The second allocates them and a NUL, and
// gives -ENOMEM if the budget has no room.
int elf_file_read(const ElfFile *file, uint64_t offset, uint64_t size, void *into);
int elf_file_load(const ElfFile *file, uint64_t offset, uint64_t size, char **bytes);

static inline void free_bytes(char **bytes) {
    __builtin_free(*bytes);
}
