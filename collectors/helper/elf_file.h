// An ELF file that this machine can run, on disk or in memory: its sections, functions and notes.
// It is read, never mapped: a file that is cut short under a mapping would kill the reader.
#pragma once

#include <gelf.h>
#include <stdbool.h>

enum { BUILD_ID_TEXT_SIZE = 2 * 32 + 1, MAX_KEPT_PARTS = 4 };

typedef struct {
    int fd;      // borrowed; or
    char *bytes; // likewise
    uint64_t size;
    bool is_64_bit;
    Elf *elf;
    GElf_Ehdr header;
    char build_id[BUILD_ID_TEXT_SIZE]; // in hex, or ""
    struct KeptPart {
        uint64_t offset;
        uint64_t size;
        char *bytes;
    } kept[MAX_KEPT_PARTS]; // which can be read without the descriptor
    size_t kept_count;
} ElfFile;

// Takes a descriptor, or with -1 the bytes. Call elf_file_close either way. -ENOEXEC for what is no
// ELF file, and -ENOTSUP for one of another machine.
int elf_file_open(ElfFile *file, int fd, char *bytes, uint64_t size);
void elf_file_close(ElfFile *file);

// Frees libelf's part. Bytes can still be read, but no section or segment can be looked for.
void elf_file_forget_headers(ElfFile *file);

// Holds these bytes in memory, if there is room.
void elf_file_keep(ElfFile *file, uint64_t offset, uint64_t size);

// The section of that name, if it has bytes in the file; or NULL. Fills in its header.
Elf_Scn *elf_file_find(const ElfFile *file, const char *name, GElf_Shdr *header);

// All that follow give -EBADMSG for bytes that the file doesn't have, -ENOMEM if the budget has no
// room, and -EBADF if they need the descriptor and that is -1.
int elf_file_read(const ElfFile *file, uint64_t offset, uint64_t size, void *into);

// A string of a table that ends at `end`, cut to fit.
int elf_file_read_text(const ElfFile *file, uint64_t offset, uint64_t end, char *text, size_t size);

// Allocates the bytes and a NUL.
int elf_file_load(const ElfFile *file, uint64_t offset, uint64_t size, char **bytes);

// Visits the functions and IFUNCs that a symbol table defines, until a visit fails. It loads the
// table's names into `names`, which the caller frees either way.
typedef int FunctionVisitor(void *data, const GElf_Sym *symbol, const char *name);
int elf_file_each_function(const ElfFile *file, const GElf_Shdr *table, char **names,
                           FunctionVisitor *visit, void *data);

// Visits the content of each note of one kind among these bytes of the file, until a visit fails.
typedef struct {
    const char *owner;
    uint32_t type;
} NoteKind;
typedef int NoteVisitor(void *data, const char *content, size_t size);
int elf_file_each_note(const ElfFile *file, uint64_t offset, uint64_t size, NoteKind kind,
                       NoteVisitor *visit, void *data);

static inline void free_bytes(char **bytes) {
    __builtin_free(*bytes);
}
