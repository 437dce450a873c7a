// A runtime's memory, as the unwinder reads it through the opener. All of it is untrusted, and the
// process runs on meanwhile.
//
// Pages are kept until the next batch, so small reads are cheap, and what they give is never older
// than the sample in hand.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "collectors/helper/runtimes/kinds.h"

typedef struct {
    uint32_t pid;
    uint32_t serial; // no two have the same
    int error;       // of the last read that failed; the caller resets it

    // For the fuzzers: if set, this is all of the memory, from address 0.
    const char *image;
    size_t image_size;
} Memory;

bool memory_read(Memory *memory, uint64_t address, void *into, size_t size);
uint64_t memory_word(Memory *memory, uint64_t address); // 0 if it can't be read

// For after a failure. RUNTIME_FINE if no read has failed.
RuntimeProblem memory_problem(const Memory *memory);

void memory_forget_pages(void);

// A program or library as it is loaded. Its file isn't needed, and may have been replaced.
typedef struct {
    uint64_t start; // of all its segments
    uint64_t end;
    uint64_t bias;
    uint64_t hash_table;
    uint64_t symbols;
    uint64_t names;
} LoadedFile;

// Takes the address of its ELF header. False if it exports nothing through a GNU hash table.
bool loaded_file_open(LoadedFile *file, Memory *memory, uint64_t header_address);

// The address of a symbol that it defines and exports, or 0. `size` may be NULL.
uint64_t loaded_file_symbol(const LoadedFile *file, Memory *memory, const char *name,
                            uint64_t *size);

static inline bool loaded_file_has(const LoadedFile *file, uint64_t address) {
    return address >= file->start && address < file->end;
}
