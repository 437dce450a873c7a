// The configuration as plain structs. It knows no collector and no kernel: event and preset names
// stay text, with their place in the file, for the layer that resolves them.
#pragma once

#include "base/cpuset.h"
#include "config/values.h"

// Which cgroups are measured. It holds for every collector, though its keys are the cgroup
// collector's.
typedef struct {
    WordList include;
    WordList exclude;
    uint64_t linger_ns;
    uint64_t warm_up_ns; // of a new series of a bounded label
    uint64_t max_cgroups;
    uint64_t max_series;
} WorkloadConfig;

// Keys of the profile collector, which hold for every sampler with stacks.
typedef struct {
    uint64_t retention_ns;
    uint64_t max_functions;
    uint64_t max_memory;
    uint64_t stack_size;
    WordList debug_dirs;
    WordList runtimes;
} StackConfig;

// 2 MiB for each CPU, up to half of the exporter's memory limit, and at least 64 MiB.
uint64_t config_default_max_memory(uint64_t cpus, uint64_t limit_bytes);

// A collector's keys under `collectors`, which the collector declares itself.
typedef struct {
    const char *name;
    const struct Field *fields;
    size_t size; // of its settings, a struct that starts with `bool enabled`
    void (*set_defaults)(void *settings, Arena *arena, bool is_sidecar); // may be NULL
} ConfigSection;

typedef VECTOR(const ConfigSection *) ConfigSections;

typedef struct {
    Arena arena;
    EventSelection selection;
    bool raw;
    CpuSet excluded_cpus;
    WorkloadConfig workloads;
    SamplerList samplers;
    StackConfig stacks;
    TargetList targets; // a key of the process collector, which samplers and probes name too
    ConfigSections sections;
    VECTOR(void *) settings; // of each section
} Config;

// Appends a config file, or one that it names.
int config_read_file(const char *path, Buffer *content, Error *error);

// With a NULL path, the defaults. Call config_free whether it succeeds or not.
int config_load(Config *config, ConfigSections sections, const char *path, Error *error);
int config_parse(Config *config, ConfigSections sections, const char *name, const char *yaml,
                 size_t length, Error *error);
void config_free(Config *config);

void *config_settings(const Config *config, const ConfigSection *section);

// Overrides the section's key `enabled`.
void config_set_enabled(Config *config, const ConfigSection *section, bool enabled);

// For a section's defaults; `texts` ends with NULL.
WordList config_default_words(Arena *arena, const char *const *texts);

// Splits what perf takes after -e, such as "cycles,{a,b}:u,cpu/event=1,umask=2/", into events and
// groups. It doesn't look inside an event.
int event_list_parse(Arena *arena, Word list, EntryList *entries, Error *error);

// Replaces the top-level presets and events with the comma lists given to -e.
int config_replace_events(Config *config, const WordList *lists, Error *error);

// A collector's own lists where it has them, else the top-level ones.
EventSelection config_selection(const Config *config, const EventSelection *own);
bool config_inherits_default_presets(const Config *config, const EventSelection *own);

bool config_includes(const WorkloadConfig *workloads, const char *keyword);

bool sampler_is_by(const SamplerConfig *sampler, const char *label);
bool sampler_has_stacks(const SamplerConfig *sampler);

// Whether an entry of `include` or `exclude` is a LABEL=GLOB; and whether `include` has one.
bool config_is_name_pattern(const char *pattern);
bool config_includes_names(const WorkloadConfig *workloads);

// Canonical YAML, which loads as the same configuration.
int config_print(const Config *config, Buffer *out);
