// Tables from addresses to the names of functions. An address beyond a function's size has no
// name: in a stripped file, the symbol before it is some other function's.
#pragma once

#include "base/buffer.h"
#include "collectors/helper/elf_file.h"

typedef struct {
    uint64_t start;
    uint32_t size;
    uint32_t name; // an offset into the names
} Symbol;

// A table in memory.
typedef struct {
    Symbol *items; // by their start
    size_t count;
    char *names;
} Symbols;

// Takes over a buffer of Symbols, and sorts them. Of aliases, it keeps the most familiar name.
int symbols_adopt(Symbols *symbols, Buffer *items);
void symbols_free(Symbols *symbols);

const Symbol *symbols_find(const Symbols *symbols, uint64_t address); // or NULL

enum { MAX_MANGLED_BYTES = 2048 };

typedef struct {
    uint64_t start;
    char name[MAX_MANGLED_BYTES];
} NamedFunction;

// A table that stays in its file. Only the order of its functions is held, in 4 bytes each.
typedef struct {
    uint64_t table_at;
    uint64_t table_size;
    uint64_t names_at;
    uint64_t names_size;
    uint32_t *numbers; // of the functions' symbols, by their start
    size_t count;
} SymbolIndex;

// Of .symtab or .dynsym. -ENOENT without that section, or without functions.
int symbol_index_open(SymbolIndex *index, const ElfFile *file, const char *section_name);
void symbol_index_close(SymbolIndex *index);

// -ENOENT if no function has the address.
int symbol_index_find(const SymbolIndex *index, const ElfFile *file, uint64_t address,
                      NamedFunction *function);

// The compressed ELF file in .gnu_debugdata, whose .symtab has what .dynsym lacks; or -ENOENT.
int symbols_inflate_mini_debug_info(const ElfFile *file, Buffer *plain);
