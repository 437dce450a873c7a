// The contract between a collector and the rest of the exporter.
//
// Each config gets a new instance of each enabled collector, in two steps. `prepare` runs on a
// worker while the old instance still counts: it does all that is slow or can fail, and changes
// nothing that runs. Once every collector is prepared, `start` takes over from the old instance
// whatever is unchanged. Totals are in the store, so a collector never carries one over.
#pragma once

#include "base/dict.h"
#include "collectors/core/store/status.h"
#include "collectors/core/workloads/workloads.h"
#include "collectors/linux/events/catalog.h"
#include "collectors/linux/perf/cpu_watch.h"
#include "collectors/linux/perf/self_check.h"

// A config, and the host's events as they were when it was loaded. It lasts while anyone uses it.
typedef struct Setup {
    size_t users;
    struct Setup *lender; // whose config this is a shallow copy of, or NULL
    Config config;
    Catalog catalog;
} Setup;

// Only on the loop.
Setup *setup_hold(Setup *setup); // returns its argument
void setup_release(Setup **setup);

// What all collectors share. Only the loop's thread may use it.
typedef struct {
    const HostPaths *paths;
    Loop *loop;
    CpuWatch cpus;
    Limits limits;
    Store store;
    struct PmuOwner *pmu;
    struct Records *records;
    struct ProcessTargets *targets;
    struct Stacks *stacks;
    struct StallCounter *stall_counter;             // the scheduler collector's, or NULL
    Workloads *workloads;                           // NULL until a collector uses them
    const struct WaitObserver *wait_observer;       // or NULL
    const struct RequestObserver *request_observer; // or NULL
} Context;

// So that one BPF program can serve two collectors at a switch. `prepare` fills it in.
typedef struct {
    const struct BpfScheduler *scheduler; // that will run, or NULL
} SwitchPlan;

// What `prepare` may know beyond its instance.
typedef struct {
    CpuSet online;
    size_t cpu_slots;       // the highest possible CPU's number, plus one
    const CgroupTree *tree; // for a collector that uses workloads
    struct PmuPlan *pmu;
    SwitchPlan *switches;
    const struct Instance *old; // NULL unless one runs; only what its `prepare` made may be read
} Preparation;

typedef struct {
    FamilySpec spec;
    Family *family; // from `start` on
} Declared;

// One collector under one config.
typedef struct Instance {
    const struct Collector *type;
    size_t index; // in the registry
    Context *context;
    Setup *setup;
    const void *settings; // of its section of the config
    void *state;          // `state_size` zeroed bytes when `prepare` is called
    Arena arena;
    StatusBoard statuses;
    VECTOR(Declared *) families;
    Dict held_series; // by instance_count and instance_gauge
    VECTOR(uint64_t) held_tracepoints;
    VECTOR(int) held_fds; // one for each of those
    size_t users;
    bool is_running;
    bool is_closed;

    const char *engine;
    const char *read;
    uint64_t read_errors;
    Error fallback; // why it runs on a lesser engine, or ""
    Error failure;  // why it doesn't run, or ""
} Instance;

// Only `prepare` must be given, and `read` if that can succeed.
typedef struct Collector {
    ConfigSection section; // its name and its settings
    size_t state_size;
    VECTOR(const SamplerConfig) samplers; // that its key `enabled` stands for
    bool opens_no_events;                 // it works even where perf_event_open is refused

    // A failure refuses a reload. At the start the other collectors go on, and it is tried again.
    int (*prepare)(Instance *self, const Preparation *preparation, Error *error);

    // Adds to the store what has happened since. Fails if anything is missing that should be there.
    int (*read)(Instance *self);

    // `old` is the running instance or NULL. It has just been read, and is closed next. What fails
    // here is for `refresh` to try again.
    void (*start)(Instance *self, Instance *old);

    // Catches up with the host: every second, and before it is read.
    void (*refresh)(Instance *self, bool for_scrape);

    // Whether a scrape should wait for one of its jobs.
    bool (*is_busy)(const Instance *self);

    // Frees what is left; also if it never started. One that ran has just been read.
    void (*close)(Instance *self);

    // These look only at the config and the host.
    bool (*runs)(const Config *config, bool is_enabled); // NULL if its key `enabled` says that
    bool (*uses_workloads)(const Config *config);
    int (*check)(const Config *config, const Catalog *catalog, Error *error); // opens no event
    Capabilities (*needs)(const Config *config, const Catalog *catalog, bool at_start);
    EntryList (*entries)(const Config *config, Arena *arena); // if probes may be among them
} Collector;

// For `uses_workloads`.
static inline bool always(UNUSED const Config *config) {
    return true;
}

// NULL when memory runs out.
Instance *instance_new(const Collector *type, size_t index, Context *context, Setup *setup);

// Calls its `close`, and withdraws its families. Takes NULL.
void instance_close(Instance *instance);

// A job holds the instance to read what `prepare` made in its arena, even after it is closed.
Instance *instance_hold(Instance *instance);
void instance_release(Instance **instance);

// For `prepare`: a family that it will export, whose texts must last as long as the instance. NULL,
// with the arena marked as failed, when memory runs out.
const Declared *instance_declare(Instance *instance, FamilySpec spec);

// For `prepare`: keeps a disabled event of the tracepoint open for as long as the instance. Its
// first opening and last closing take tens of milliseconds, and this way both happen on a worker.
void instance_hold_tracepoint(Instance *instance, const Preparation *preparation, uint64_t id);

// For the few series about the collector itself, which are looked up each time and last as long as
// the instance. instance_count adds and clears `pending`, unless memory runs out: it then gives
// NULL.
Series *instance_count(Instance *instance, const Declared *declared, LabelList labels,
                       uint64_t *pending);
void instance_gauge(Instance *instance, const Declared *declared, LabelList labels, uint64_t value);

static inline const Config *config_of(const Instance *instance) {
    return &instance->setup->config;
}

static inline bool instance_uses_workloads(const Instance *instance) {
    return instance->type->uses_workloads && instance->type->uses_workloads(config_of(instance));
}
