#include "collectors/linux/events/event.h"

#include <ctype.h>

const char *event_stem_of(Arena *arena, const char *text) {
    char *stem = arena_alloc(arena, strlen(text) + 1);
    if (!stem)
        return "";
    size_t length = 0;
    for (; *text; text++) {
        if (isalnum((unsigned char)*text))
            stem[length++] = (char)tolower((unsigned char)*text);
        else if (length > 0 && stem[length - 1] != '_')
            stem[length++] = '_';
    }
    if (length > 0 && stem[length - 1] == '_')
        stem[length - 1] = '\0';
    return stem;
}

const char *event_name(Arena *arena, const Event *event, const char *infix) {
    return arena_printf(arena, "%s%s%s%s", event->stem, infix, event->unit ? "_" : "",
                        event->unit ? event->unit : "");
}

void event_set_problem(Arena *arena, Event *event, int problem, const char *reason) {
    event->encodings.items = NULL;
    event->encodings.count = 0;
    event->problem = problem;
    event->reason = arena_printf(arena, "%s", reason);
}

static Encoding on_core(Encoding encoding, const Pmu *pmu, bool is_hybrid) {
    struct perf_event_attr *attr = &encoding.spec.attr;
    encoding.pmu = pmu;
    if (is_hybrid && attr->type == PERF_TYPE_RAW)
        attr->type = pmu->type;
    else if (is_hybrid && attr->type < PERF_TYPE_MAX)
        attr->config |= (uint64_t)pmu->type << PERF_PMU_TYPE_SHIFT;
    return encoding;
}

void event_add_encoding(Arena *arena, const Catalog *catalog, Event *event, Encoding encoding) {
    if (encoding.counts_per_unit == 0)
        encoding.counts_per_unit = 1;
    if (encoding.kind != PMU_CORE || catalog->core_pmu_count == 0) {
        ARENA_APPEND(arena, event->encodings, encoding);
        return;
    }
    FOR_EACH (pmu, catalog->pmus) {
        if (pmu->kind != PMU_CORE || pmu->flaw || (encoding.pmu && encoding.pmu != pmu))
            continue;
        // A PMU's own raw type needs no telling apart.
        bool is_placed = encoding.pmu && encoding.spec.attr.type == pmu->type;
        ARENA_APPEND(arena, event->encodings,
                     on_core(encoding, pmu, catalog->core_pmu_count > 1 && !is_placed));
    }
}

const char *encoding_pmu_name(const Encoding *encoding) {
    if (encoding->pmu)
        return encoding->pmu->name;
    switch (encoding->spec.attr.type) {
    case PERF_TYPE_SOFTWARE:
        return "software";
    case PERF_TYPE_TRACEPOINT:
        return "tracepoint";
    case PERF_TYPE_BREAKPOINT:
        return "breakpoint";
    default:
        return "cpu";
    }
}
