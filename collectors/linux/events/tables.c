#include "collectors/linux/events/tables.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/text.h"
#include "table_checksums.h"

// On pages of their own, which stay out of memory while nothing looks at them.
#define EMBED(vendor)                                                                              \
    __asm__(".pushsection .rodata.event_tables, \"a\"\n"                                           \
            ".balign 4096\n" #vendor "_table:\n"                                                   \
            ".incbin \"collectors/linux/events/tables/" #vendor ".txt\"\n"                         \
            ".byte 0\n"                                                                            \
            ".popsection");                                                                        \
    extern const char vendor##_table[] __attribute__((visibility("hidden")))

EMBED(intel);
EMBED(amd);
EMBED(arm);

static const struct {
    const char *vendor;
    const char *text;
} built_in[] = {{"intel", intel_table}, {"amd", amd_table}, {"arm", arm_table}};

// The events under one heading. Each has a line feed before it, from `start` up to `end`.
typedef struct {
    const char *pmu;
    const char *start;
    const char *end;
} TableSection;

typedef VECTOR(TableSection) TableSections;

static const char *word_at(Arena *arena, const char *text) {
    return arena_text(arena, text, strcspn(text, " \n"));
}

static const char *table_of(const CpuModel *cpu) {
    for (size_t i = 0; i < ARRAY_SIZE(built_in); i++)
        if (text_equal(built_in[i].vendor, cpu->vendor))
            return built_in[i].text;
    return "";
}

const char *tables_model(Arena *arena, const CpuModel *cpu) {
    const char *line = table_of(cpu);
    for (; line[0] && line[0] != '@'; line = strchr(line, '\n') + 1) {
        if (line[0] != '=')
            continue;
        int result = cpu_model_matches(cpu, word_at(arena, strchr(line, ' ') + 1), &(Error){""});
        arena->failed |= result == -ENOMEM;
        if (result > 0)
            return word_at(arena, line + 1);
    }
    return "";
}

static void add_sections(Arena *arena, const char *table, const char *model,
                         TableSections *sections) {
    for (const char *heading = strchr(table, '@'), *next; heading; heading = next) {
        const char *start = strchrnul(heading, '\n');
        next = strchr(start, '@');
        if (text_has_word(heading, model))
            ARENA_APPEND(arena, *sections,
                         (TableSection){.pmu = word_at(arena, heading + 1),
                                        .start = start,
                                        .end = (next ?: start + strlen(start)) - 1});
    }
}

// Those that were loaded come first, and so they win.
static TableSections sections_for(Arena *arena, const Catalog *catalog) {
    TableSections sections = {0};
    if (catalog->hides_tables)
        return sections;
    if (catalog->loaded_table)
        add_sections(arena, catalog->loaded_table, "*", &sections);
    const char *model = tables_model(arena, &catalog->cpu);
    if (model[0])
        add_sections(arena, table_of(&catalog->cpu), model, &sections);
    return sections;
}

// How the event's line starts.
static const char *key_of(Arena *arena, const char *name) {
    char *key = (char *)arena_printf(arena, "\n%s ", name);
    for (char *letter = key; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return key;
}

TableEvents tables_find(Arena *arena, const Catalog *catalog, const char *name) {
    TableEvents events = {0};
    const char *key = key_of(arena, name);
    if (arena->failed || strpbrk(name, " \n"))
        return events;
    TableSections sections = sections_for(arena, catalog);
    FOR_EACH (section, sections) {
        const char *line =
            memmem(section->start, (size_t)(section->end - section->start), key, strlen(key));
        if (!line)
            continue;
        const char *terms = line + strlen(key);
        const char *rest = terms + strcspn(terms, " \n");
        ARENA_APPEND(arena, events,
                     (TableEvent){.pmu = section->pmu,
                                  .terms = word_at(arena, terms),
                                  .bytes = rest[0] == ' ' ? strtod(rest, NULL) : 0});
    }
    return events;
}

// The id is the first CPU's, and says nothing of other kinds of core.
static bool is_for(const Catalog *catalog, const char *wanted, const Pmu *pmu) {
    if (!text_equal(wanted, "cpu"))
        return pmu_is_called(pmu, wanted);
    return pmu->kind == PMU_CORE && (catalog->core_pmu_count == 1 || cpuset_has(&pmu->cpus, 0));
}

const TableEvent *tables_pick(const Catalog *catalog, TableEvents events, const Pmu *pmu) {
    FOR_EACH (event, events)
        if (is_for(catalog, event->pmu, pmu))
            return event;
    return NULL;
}

bool tables_know(Arena *arena, const char *name) {
    const char *key = key_of(arena, name);
    for (size_t i = 0; isalnum((unsigned char)name[0]) && i < ARRAY_SIZE(built_in); i++)
        if (!strchr(name, ' ') && strstr(built_in[i].text, key))
            return true;
    return false;
}

static bool has_pmu(const Catalog *catalog, const char *wanted) {
    FOR_EACH (pmu, catalog->pmus)
        if (is_for(catalog, wanted, pmu))
            return true;
    return false;
}

void tables_each_name(const Catalog *catalog, NameVisitor *visit, void *data) {
    CLEANUP(arena_free) Arena arena = {0};
    TableSections sections = sections_for(&arena, catalog);
    NameList names = {0};
    FOR_EACH (section, sections) {
        if (!has_pmu(catalog, section->pmu))
            continue;
        for (const char *line = section->start; line < section->end; line = strchr(line + 1, '\n'))
            ARENA_APPEND(&arena, names, word_at(&arena, line + 1));
    }
    pmu_sort_names(names);
    const char *previous = NULL;
    FOR_EACH (name, names) {
        if (!text_equal(*name, previous))
            visit(TABLES_SOURCE, *name, data);
        previous = *name;
    }
}
