// Reads perf's JSON event tables into the text that tables.h describes: at run time, and for
// tables/generate.c, which makes the built-in ones.
#pragma once

#include "base/arena.h"
#include "collectors/linux/host/cpu_model.h"

// The directory is perf's pmu-events, or one below it, down to that of a single CPU. Where it has a
// mapfile.csv without a line for this CPU, the table is NULL.
int table_json_read(Arena *arena, const char *directory, const CpuModel *cpu, const char **table,
                    Error *error);
