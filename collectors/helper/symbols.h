// A table from addresses to the names of functions. An address beyond a function's size has no
// name: in a stripped file, the symbol before it is some other function's.
#pragma once

#include "base/buffer.h"
#include "collectors/helper/elf_file.h"

typedef struct {
    uint64_t start;
    uint32_t size;
    uint32_t name; // an offset into the names
} Symbol;

typedef struct {
    Symbol *items; // by their start
    size_t count;
    char *names;
} Symbols;

// Takes over a buffer of Symbols, and sorts them. Of aliases, it keeps the most familiar name.
int symbols_adopt(Symbols *symbols, Buffer *items);
void symbols_free(Symbols *symbols);

const Symbol *symbols_find(const Symbols *symbols, uint64_t address); // or NULL

// From .symtab or .dynsym. -ENOENT without that section.
int symbols_read(Symbols *symbols, const ElfFile *file, const char *section_name);

// From the compressed ELF file in .gnu_debugdata, which has what .dynsym lacks.
int symbols_read_mini_debug_info(Symbols *symbols, const ElfFile *file);

// From the table that every Go program has for its own tracebacks, even when stripped, in the
// layout of Go 1.18 and later. -ENOENT if it is no such program.
int symbols_read_go(Symbols *symbols, const ElfFile *file);
