// The keys of the config file, their defaults, and the checks that span more than one value.
#include "config/config.h"

#include <sys/sysinfo.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory_limit.h"
#include "base/nearest.h"
#include "base/text.h"
#include "config/schema.h"

// The collectors declare their own keys, so the table is made for each use. NULL if memory runs
// out.
static const Field *config_fields(Arena *arena, const Config *config) {
    Field *sections = arena_alloc(arena, (config->sections.count + 1) * sizeof *sections);
    for (size_t i = 0; sections && i < config->sections.count; i++)
        sections[i] = (Field){.key = config->sections.items[i]->name,
                              .type = &type_mapping,
                              .base = config->settings.items[i],
                              .fields = config->sections.items[i]->fields};
    const Field fields[] = {
        FIELD("presets", type_words, Config, selection.presets),
        FIELD("events", type_top_entries, Config, selection.events),
        FIELD("raw", type_bool, Config, raw),
        FIELD("exclude_cpus", type_excluded_cpus, Config, excluded_cpus),
        {.key = "collectors", .type = &type_mapping, .fields = sections},
        FIELD("samplers", type_samplers, Config, samplers, .fields = sampler_fields),
        {0},
    };
    Field *kept = arena_alloc(arena, sizeof fields);
    return sections && kept ? memcpy(kept, fields, sizeof fields) : NULL;
}

static const char *const default_presets[] = {"ipc", "cache", "software", NULL};

WordList config_default_words(Arena *arena, const char *const *texts) {
    WordList list = {.given = true};
    for (; *texts; texts++)
        ARENA_APPEND(arena, list, (Word){*texts, CONFIG_DEFAULT_ORIGIN});
    return list;
}

uint64_t config_default_max_memory(uint64_t cpus, uint64_t limit_bytes) {
    return MAX(MIN(cpus * (2 << 20), limit_bytes / 2), 64 << 20);
}

static int set_defaults(Config *config, ConfigSections sections, bool is_sidecar, Error *error) {
    *config = (Config){
        .selection.events.given = true,
        .workloads = {.exclude.given = true,
                      .linger_ns = 300 * NS_PER_SECOND,
                      .warm_up_ns =
                          65 * NS_PER_SECOND, // Prometheus scrapes once a minute by default
                      .max_cgroups = 4096,
                      .max_series = 200000},
        .stacks = {.retention_ns = 900 * NS_PER_SECOND,
                   .max_functions = 10,
                   .max_memory =
                       config_default_max_memory((uint64_t)get_nprocs(), memory_limit_bytes()),
                   .stack_size = 32 << 10},
        .sections = sections,
    };
    Arena *arena = &config->arena;
    config->selection.presets = config_default_words(arena, default_presets);
    config->workloads.include =
        config_default_words(arena, (const char *const[]){"workloads", NULL});
    config->stacks.debug_dirs =
        config_default_words(arena, (const char *const[]){"/usr/lib/debug", NULL});
    config->stacks.runtimes =
        config_default_words(arena, (const char *const[]){"python", "java", "node", NULL});

    FOR_EACH (section, sections) {
        void *settings = arena_alloc(arena, (*section)->size);
        ARENA_APPEND(arena, config->settings, settings);
        if (settings && (*section)->set_defaults)
            (*section)->set_defaults(settings, arena, is_sidecar);
    }
    return arena->failed ? FAIL_NO_MEMORY(error) : 0;
}

void *config_settings(const Config *config, const ConfigSection *section) {
    size_t index = 0;
    while (config->sections.items[index] != section)
        index++;
    return config->settings.items[index];
}

void config_set_enabled(Config *config, const ConfigSection *section, bool enabled) {
    *(bool *)config_settings(config, section) = enabled;
}

bool config_is_name_pattern(const char *pattern) {
    return pattern[0] != '/' && strchr(pattern, '=');
}

static int check_name_pattern(const Word *pattern, Error *error) {
    static const char *const labels[] = {"namespace=", "pod=", "container=", "unit=", "slurm_job="};
    for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
        const char *glob = text_after(pattern->text, labels[i]);
        if (glob && glob[0] && !strchr("~=\"' ", glob[0]) && !strpbrk(glob, ",|"))
            return 0;
    }
    return FAIL(error, -EINVAL,
                "%s: can't select by '%s'; write one LABEL=GLOB without quotes, such as "
                "namespace=kube-*, for namespace, pod, container, unit or slurm_job",
                pattern->origin, pattern->text);
}

// Keywords are folded to lower case; all else must be a name, or a glob from the hierarchy's root.
static int check_patterns(WordList *patterns, const char *const *keywords, Error *error) {
    FOR_EACH (pattern, *patterns) {
        int keyword = text_index(pattern->text, keywords);
        if (keyword >= 0)
            pattern->text = keywords[keyword];
        if (keyword >= 0 || pattern->text[0] == '/')
            continue;
        if (config_is_name_pattern(pattern->text)) {
            TRY(check_name_pattern(pattern, error));
            continue;
        }
        Nearest nearest = nearest_of(pattern->text, keywords);
        if (nearest.name[0] && nearest.distance <= 2)
            return FAIL(error, -EINVAL, "%s: unknown selection '%s'; did you mean '%s'?",
                        pattern->origin, pattern->text, nearest.name);
        if (!strchr(pattern->text, '/'))
            return FAIL(error, -EINVAL,
                        "%s: a name needs its label, and a cgroup glob starts with /; did you mean "
                        "'%s=%s', or '/**/%s'?",
                        pattern->origin,
                        text_ends_with(pattern->text, ".service") ? "unit" : "container",
                        pattern->text, pattern->text);
        return FAIL(error, -EINVAL,
                    "%s: a cgroup glob starts at the hierarchy's root; did you mean '/%s', or "
                    "'/**/%s' for any depth?",
                    pattern->origin, pattern->text, pattern->text);
    }
    return 0;
}

static int read_over_defaults(Config *config, const char *name, const char *yaml, size_t length,
                              Error *error) {
    const Field *fields = config_fields(&config->arena, config);
    if (!fields)
        return FAIL_NO_MEMORY(error);
    YamlReader reader = {.arena = &config->arena, .file = name, .error = error};
    TRY(reader_load(&reader, yaml, length, fields, config));
    WorkloadConfig *workloads = &config->workloads;
    TRY(check_patterns(&workloads->include, (const char *const[]){"workloads", "pod", NULL},
                       error));
    return check_patterns(&workloads->exclude, (const char *const[]){NULL}, error);
}

int config_parse(Config *config, ConfigSections sections, const char *name, const char *yaml,
                 size_t length, Error *error) {
    TRY(set_defaults(config, sections, false, error));
    TRY(read_over_defaults(config, name, yaml, length, error));
    if (!config_includes(&config->workloads, "pod"))
        return 0;

    // A sidecar has other defaults, and only the file tells that this is one.
    config_free(config);
    TRY(set_defaults(config, sections, true, error));
    return read_over_defaults(config, name, yaml, length, error);
}

int config_read_file(const char *path, Buffer *content, Error *error) {
    int result = file_read_stream(path, 1 << 20, content);
    if (result == -EFBIG)
        return FAIL(error, result, "%s: larger than the limit of 1 MiB; check the path", path);
    if (result < 0)
        return FAIL(error, result, "%s: can't read the file: %s", path, strerror(-result));
    return 0;
}

int config_load(Config *config, ConfigSections sections, const char *path, Error *error) {
    *config = (Config){0};
    CLEANUP(buffer_free) Buffer yaml = {0};
    if (path)
        TRY(config_read_file(path, &yaml, error));
    return config_parse(config, sections, path, buffer_string(&yaml), yaml.length, error);
}

void config_free(Config *config) {
    arena_free(&config->arena);
}

int config_replace_events(Config *config, const WordList *lists, Error *error) {
    config->selection = (EventSelection){.presets.given = true, .events.given = true};
    FOR_EACH (list, *lists)
        TRY(event_list_parse(&config->arena, *list, &config->selection.events, error));
    return 0;
}

EventSelection config_selection(const Config *config, const EventSelection *own) {
    return (EventSelection){
        .presets = own->presets.given ? own->presets : config->selection.presets,
        .events = own->events.given ? own->events : config->selection.events,
    };
}

bool config_inherits_default_presets(const Config *config, const EventSelection *own) {
    const WordList *presets = &config->selection.presets;
    return !own->presets.given && presets->count > 0 &&
           text_equal(presets->items[0].origin, CONFIG_DEFAULT_ORIGIN);
}

bool config_includes_names(const WorkloadConfig *workloads) {
    FOR_EACH (pattern, workloads->include)
        if (config_is_name_pattern(pattern->text))
            return true;
    return false;
}

bool config_includes(const WorkloadConfig *workloads, const char *keyword) {
    FOR_EACH (pattern, workloads->include)
        if (text_equal(pattern->text, keyword))
            return true;
    return false;
}

int config_print(const Config *config, Buffer *out) {
    CLEANUP(arena_free) Arena arena = {0};
    const Field *fields = config_fields(&arena, config);
    return fields ? printer_dump(fields, config, out) : -ENOMEM;
}
