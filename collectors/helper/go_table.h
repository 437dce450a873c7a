// The table that every Go program has for its own tracebacks, even when stripped, in the layout of
// Go 1.18 and later. It has each function's name, and the size of its frame at each instruction.
#pragma once

#include "collectors/helper/symbols.h"

typedef struct {
    uint64_t text_start;
    uint64_t count; // of functions; 0 if it is no such program
    // Places in the file.
    uint64_t entries_at;
    uint64_t names_at;
    uint64_t names_end;
    uint64_t values_at;
    uint32_t flags_at; // within a function's details
    uint32_t instruction_size;
} GoTable;

// -ENOENT if it is no such program.
int go_table_open(GoTable *table, const ElfFile *file);

typedef struct {
    int32_t size;        // how far the stack pointer is below where it was on entry; -1 if unknown
    bool is_outermost;   // of its stack
    bool switches_stack; // so that the size may not hold
} GoFrame;

// -ENOENT if the code at the address isn't Go's.
int go_table_find(const GoTable *table, const ElfFile *file, uint64_t address,
                  NamedFunction *function, GoFrame *frame);

// All of its names. -ENOENT if it is no such program.
int symbols_read_go(Symbols *symbols, const ElfFile *file);
