// /why and the command `why`: the answer as text or JSON. docs/why.schema.json describes the JSON.
#pragma once

#include "exporter/diagnosis/diagnosis.h"
#include "exporter/http/message.h"

typedef struct {
    const Diagnosis *diagnosis;
    Query query;
    bool is_json;
    bool may_see_stacks;
    Arena arena;
} Why;

// Reads the selectors and `at`, which the pages take too. The query's texts lie in the arena.
int why_read_query(const Diagnosis *diagnosis, const HttpRequest *request, Query *query,
                   Arena *arena, Error *error);

// The error for a query that selects no workload, with the nearest name.
int why_fail_unknown(const Diagnosis *diagnosis, const Query *query, Error *error);

// Fails with -ENOENT if the query selects workloads and there is none.
int why_write(Why *why, Buffer *out, Error *error);

void why_serve(Diagnosis *diagnosis, HttpRequest *request, bool may_see_stacks);

// The host's name, as UTF-8.
const char *why_node(Arena *arena);

// How many selected cgroups a limit keeps from being measured, and the key to raise.
size_t why_unmeasured(const Diagnosis *diagnosis, const char **key);
