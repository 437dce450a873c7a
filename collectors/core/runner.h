// Runs the collectors: keeps them up with the host, and reads them into the store. The failure of
// one never reaches the others. Which instances run is for reload.h to say.
#pragma once

#include "collectors/core/counting/owner.h"
#include "collectors/core/process_targets.h"
#include "collectors/core/registry.h"
#include "collectors/core/stacks.h"

// Someone who waits for the jobs of some collectors.
typedef struct {
    void (*done)(void *data); // NULL while nobody waits
    void *data;
    CollectorMask wanted;
    bool has_caught_up;
    uint64_t deadline_ns;
} Waiter;

typedef struct {
    Context context;
    PmuOwner pmu;
    Records records;
    ProcessTargets targets;
    Stacks stacks;
    Setup *setup;                        // that runs; NULL before the first
    Instance *instances[MAX_COLLECTORS]; // by index in the registry; NULL unless it is enabled
    uint64_t durations_ns[MAX_COLLECTORS];
    int results[MAX_COLLECTORS];                  // of the last reading
    uint64_t earlier_read_errors[MAX_COLLECTORS]; // of the instances before
    bool is_catalog_lent; // to a worker, so its CPU masks must stay as they are
    uint64_t catalog_cpus_version;
    size_t most_series; // since memory was last given back

    Watch tick;
    Watch uevents;
    Watch progress; // of jobs
    Waiter reading;
    Waiter settling;
} Runner;

// The first instance whose index is at least that, or NULL.
Instance *runner_instance_from(const Runner *runner, size_t index);

#define FOR_EACH_INSTANCE(instance, runner)                                                        \
    for (Instance *instance = runner_instance_from(runner, 0); instance;                           \
         instance = runner_instance_from(runner, instance->index + 1))

// Call runner_close either way, and after jobs_close.
int runner_open(Runner *runner, const HostPaths *paths, const CpuSet *excluded_cpus, Loop *loop,
                Error *error);
void runner_close(Runner *runner);

// Catches up with the host and reads these collectors, once their jobs have ended or are late. The
// store is then fresh until `done` returns. One at a time; `done` may come at once.
void runner_read(Runner *runner, CollectorMask wanted, void (*done)(void *data), void *data);

// After a change of the instances: catches up, and calls `done` when all of them count.
void runner_settle(Runner *runner, void (*done)(void *data), void *data);

// Follows the CPUs, and if they have changed lets every collector catch up.
void runner_follow_cpus(Runner *runner, bool thoroughly);

// Takes the collectors and our own threads off these CPUs, and back to the others.
void runner_exclude_cpus(Runner *runner, const CpuSet *excluded);

// Marks the series of these collectors as having reached a scraper.
void runner_note_delivery(Runner *runner, CollectorMask delivered);

// Adds how these collectors are doing, and what holds for all of them.
void runner_describe(const Runner *runner, CollectorMask wanted, Store *facts);
void runner_describe_method(Store *facts, const char *name, const char *engine, const char *read);

// Whether a collector or an event that the config asks for doesn't work.
bool runner_has_failures(const Runner *runner);

// False for a sidecar that sees no other container of its pod.
bool runner_is_ready(const Runner *runner);

// NULL unless that collector is enabled.
Instance *runner_instance(const Runner *runner, const Collector *type);

// The bit of an enabled collector; otherwise an error that lists them.
int runner_find(const Runner *runner, const char *name, CollectorMask *bit, Error *error);
