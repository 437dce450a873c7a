// The configuration as plain structs. It knows no collector and no kernel: event and preset names
// stay text, with their place in the file, for the layer that resolves them.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/cpuset.h"
#include "base/error.h"

#define CONFIG_DEFAULT_ORIGIN "the defaults"

typedef struct {
    const char *text;   // NULL when not given
    const char *origin; // "file:line:column", or the flag it came from
} Word;

typedef struct {
    Word *items;
    size_t count;
    bool given;
} WordList;

typedef struct {
    struct EventEntry *items;
    size_t count;
    bool given;
} EntryList;

typedef struct {
    Word vendor;
    Word model; // a regex
} Condition;

// One event, or a group of them.
typedef struct EventEntry {
    Word event;
    Word name;
    Word help;
    Word filter;
    Condition when;
    Word group;
    EntryList members;
} EventEntry;

typedef struct {
    WordList presets;
    EntryList events;
} EventSelection;

typedef enum { READ_AUTO, READ_SYSCALL, READ_RDPMC } ReadMethod;

typedef struct {
    bool enabled;
    EventSelection selection;
    CpuSet cpus;
    bool per_cpu;
    ReadMethod read;
} CpuConfig;

typedef enum { ENGINE_AUTO, ENGINE_BPF, ENGINE_EVENTS } Engine;

typedef struct {
    bool enabled;
    EventSelection selection;
    Engine engine;
    WordList include;
    WordList exclude;
    bool per_cpu;
    uint64_t linger_ns;
    uint64_t max_cgroups;
    uint64_t max_series;
} CgroupConfig;

typedef struct {
    bool enabled;
    EventSelection selection;
} UncoreConfig;

// Has just one of the keys after its name.
typedef struct {
    Word name;
    uint64_t pid;
    Word pid_file;
    Word comm;
    Word cmdline; // a regex
} ProcessTarget;

typedef VECTOR(ProcessTarget) TargetList;

typedef struct {
    bool enabled;
    EventSelection selection;
    TargetList targets;
} ProcessConfig;

typedef struct {
    bool enabled;
} SchedulerConfig;

typedef struct {
    CpuConfig cpu;
    CgroupConfig cgroup;
    UncoreConfig uncore;
    ProcessConfig process;
    SchedulerConfig scheduler;
} CollectorsConfig;

typedef VECTOR(double) NumberList;

typedef struct {
    Word name;
    Word event;
    Word help;
    uint64_t frequency; // 0 when not given
    uint64_t period;    // likewise
    WordList by;
    uint64_t max_series;
    bool histogram;
    NumberList buckets;
    Word weight;
    Word unit;
    Word task;
    Word filter;
} SamplerConfig;

typedef VECTOR(SamplerConfig) SamplerList;

typedef struct {
    Arena arena;
    EventSelection selection;
    bool raw;
    CollectorsConfig collectors;
    SamplerList samplers;
} Config;

// Appends a config file, or one that it names.
int config_read_file(const char *path, Buffer *content, Error *error);

// With a NULL path, the defaults. Call config_free whether it succeeds or not.
int config_load(Config *config, const char *path, Error *error);
int config_parse(Config *config, const char *name, const char *yaml, size_t length, Error *error);
void config_free(Config *config);

// Replaces the top-level presets and events with the comma lists given to -e.
int config_replace_events(Config *config, const WordList *lists, Error *error);

// A collector's own lists where it has them, else the top-level ones.
EventSelection config_selection(const Config *config, const EventSelection *own);
bool config_inherits_default_presets(const Config *config, const EventSelection *own);

bool config_includes(const CgroupConfig *cgroup, const char *keyword);

// Canonical YAML, which loads as the same configuration.
int config_print(const Config *config, Buffer *out);
