// The names that a JIT compiler gives its code in /tmp/perf-PID.map: a line of START SIZE NAME for
// each function. Memory is used again, so a later line overrides those before it.
#pragma once

#include "collectors/helper/symbols.h"

typedef struct {
    Symbols symbols;
    size_t names_size;
    uint64_t read_bytes; // of the file
    uint32_t checksum;   // of the end of what was read, which tells whether it was written anew
} PerfMap;

// Takes in what has been added to the file.
int perf_map_update(PerfMap *map, int fd);
void perf_map_free(PerfMap *map);

const char *perf_map_find(const PerfMap *map, uint64_t address); // or NULL
