// The events of one counting collector that the kernel accepts, arranged twice: into the groups
// that are opened, and into the columns that are exported. They are made on a worker, in the
// instance's arena.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/core/counting/owner.h"
#include "collectors/linux/events/plan.h"
#include "collectors/linux/events/preset_table.h"

// What the rows of a column showed since its state was last judged.
typedef struct {
    bool any_starved;
    bool any_ran;
    bool any_never_ran;
    bool any_mistimed;
} Evidence;

// The columns that a preset's formulas join, on one kind of core.
typedef struct Derivation {
    const Formulas *formulas;
    VECTOR(size_t) inputs;
    VECTOR(size_t) results;           // the whole, then its parts
    size_t places[PRESET_MAX_EVENTS]; // of the results, among the formulas' values
    double whole;                     // summed over the rows, until it is judged
    double parts;                     // summed with `whole`
    bool misses_whole;
} Derivation;

typedef struct {
    const Event *event;
    const char *pmu;         // the label, on hybrid machines and for uncore events
    const char *event_group; // set on the one column that reports its event group's times
    EventStatus *status;
    const Declared *scaled; // NULL for the input of a formula
    const Declared *raw;    // NULL unless it is asked for
    size_t first_series;    // its place among the series of a row
    double counts_per_unit;
    bool is_level; // a gauge: its totals hold the sum of the latest readings
    bool on_core_pmu;
    bool is_attributed;     // by BPF, from per-CPU events
    Derivation *derivation; // if it is a result of one
    Evidence evidence;
    bool may_be_filtered; // a hypervisor may make it read 0
    bool has_counted;
    uint64_t silent_ns; // on the PMU, until it has counted
} Column;

typedef struct CounterGroup {
    size_t count;
    PerfSpec specs[GROUP_MAX_EVENTS];
    size_t columns[GROUP_MAX_EVENTS];
    const char *key;    // the same for the same group of another config or collector
    TargetKind kind;    // of the targets that it is opened on
    uint32_t snapshots; // a bit for each member that reports a level
    const Pmu *pmu;     // limits it to some CPUs, or NULL
    bool per_package;
    bool multiplexed;
    bool on_core_pmu;
    bool holds_lone_events;
    const struct CounterGroup *successor; // see counters_succeed
} CounterGroup;

typedef struct Counters {
    Instance *owner;
    VECTOR(Column) columns;
    VECTOR(CounterGroup) groups;
    size_t series_per_row;
    const Declared *time_enabled;
    const Declared *time_running;
    bool needs_polling; // top-down counters lose precision unless they are read every few seconds

    // Set before counters_build.
    const char *split_by; // see FamilySpec
    bool is_uncore;
    bool charges_tasks;          // so a tracepoint's hits in interrupts are left out
    bool follows_threads;        // and the threads and processes that they start
    bool distrusts_shared_times; // withholds a row that was multiplexed
    bool presets_must_fit;       // drops a preset rather than multiplex
} Counters;

// What follows perf_<scope>_ in the families that every counting collector has.
#define COUNTERS_RESERVED_NAMES "time_enabled_seconds", "time_running_seconds"

// For a collector's `check` and `needs`.
int counters_check(const PlanRequest *request, Error *error);
Capabilities counters_needs(const Catalog *catalog, EntryList events);

typedef struct {
    PlanRequest request;
    PerfTarget trial_target;
    const Preparation *preparation;
    const Counters *running; // whose groups should stay as they are, or NULL
} CountersOrder;

// Tries each event of the plan on `trial_target`, keeps those that open, and records why others
// don't.
int counters_build(Counters *counters, Instance *owner, const CountersOrder *order, Error *error);

// Points each of the old groups to its equal among the new ones, if it has one.
void counters_succeed(const Counters *counters, Counters *old);

bool counters_use_pmu(const Counters *counters);

// A thread's CPU is -1, which all groups cover.
bool counter_group_covers(const CounterGroup *group, int cpu);

// The descriptors that a target of this kind takes on that CPU.
size_t counters_on_cpu(const Counters *counters, TargetKind kind, int cpu);
