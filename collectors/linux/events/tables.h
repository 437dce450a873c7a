// The vendors' events under perf's names for them: from --path.event-tables, and built in.
//
// A table is text, which is searched where it lies. So it takes no memory until a name is looked
// up, and then only pages of the program's file. Its lines are:
//
//   =MODEL PATTERN       a CPU that cpu_model_matches is that model; the first such line counts
//   @PMU MODEL...        the events below are on that PMU of these models, or for * of any
//   NAME TERMS [BYTES]   an event, in lower case, and how many bytes a count stands for
#pragma once

#include "collectors/linux/events/catalog.h"

#define TABLES_SOURCE "vendor"

typedef struct {
    const char *pmu; // "cpu" for the cores, where they are all of one kind
    const char *terms;
    double bytes; // for each count; 0 if it counts no bytes
} TableEvent;

typedef VECTOR(TableEvent) TableEvents;

// What this CPU's tables have under the name, in any letter case.
TableEvents tables_find(Arena *arena, const Catalog *catalog, const char *name);

// The first of them that is for this PMU, or NULL.
const TableEvent *tables_pick(const Catalog *catalog, TableEvents events, const Pmu *pmu);

// Whether some CPU has an event of this name.
bool tables_know(Arena *arena, const char *name);

// Visits the names for the PMUs that this host has.
void tables_each_name(const Catalog *catalog, NameVisitor *visit, void *data);

// The built-in table that is for this CPU, such as "amdzen4"; "" if there is none.
const char *tables_model(Arena *arena, const CpuModel *cpu);
