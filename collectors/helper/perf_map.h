// The names that a JIT compiler gives its code in /tmp/perf-PID.map: a line of START SIZE NAME for
// each function. Memory is used again, so a later line overrides those before it.
//
// The file can grow without end, so only the lines that were asked for are held. To find others,
// each part of the file has a note of the pages that its lines may cover.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

typedef struct {
    uint64_t start;
    uint64_t end;
    char *name; // NULL if no line has the address
} JitFunction;

typedef struct {
    Buffer parts;
    Buffer known;        // of JitFunction, by their start
    size_t name_bytes;   // of those
    uint64_t read_bytes; // of the file
    uint32_t checksum;   // of the end of what was read, which tells whether it was written anew
    bool is_within_line; // there
    bool is_behind;      // so that any line may be overridden
} PerfMap;

// Takes in what has been added to the file, or a part of that if it is much.
int perf_map_update(PerfMap *map, int fd);
void perf_map_free(PerfMap *map);

size_t perf_map_bytes(const PerfMap *map);

// NULL if that takes a search. The answer of either is valid until the map changes.
const JitFunction *perf_map_known(const PerfMap *map, uint64_t address);

// Right after an update. NULL when memory runs out.
const JitFunction *perf_map_search(PerfMap *map, int fd, uint64_t address);
