// One configured sampler, resolved for this host.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/sampler/dimensions.h"

enum { MAX_KEY_FIELDS = 4 };

typedef struct {
    const SamplerConfig *config;
    SampledEvent main;   // `event`; it also has the problem of `since`, if that has one
    SampledEvent *since; // NULL unless the weight is the time since this one
    uint64_t frequency;  // or else
    uint64_t period;
    const ProcessTarget *process; // or NULL
    uint64_t off_cpu_rate;        // the most samples a second, if the event is off-cpu
    uint32_t stack_size;          // 0 without stacks
    bool by_function;
    size_t max_functions; // 0 unless it is by function
    bool by_cgroup;
    bool keeps_to_pod; // in a sidecar
    bool needs_cgroup; // for either of those
    bool needs_comm;
    bool skips_interrupts;
    Dimensions dimensions;
    TraceField weight; // of `event`

    // Whom to charge, if not the running task. These are of the first event, and may be absent.
    TraceField task;
    TraceField task_comm;
    TraceField request_device;
    TraceField request_sector;

    double counts_per_unit;
    FamilySpec family;
    HistogramLayout layout;
    VECTOR(const char *) warnings; // about what is accepted, though hardly meant
} Sampler;

typedef VECTOR(Sampler) Samplers;

// The event that decides who is charged.
static inline const SampledEvent *sampler_first(const Sampler *sampler) {
    return sampler->since ?: &sampler->main;
}

// What to open on the CPU for one of its events; false if that is for another kind of core.
bool sampler_spec(const Sampler *sampler, const SampledEvent *sampled, int cpu, PerfSpec *spec);

// Adds a warning that starts with the sampler's place and name.
void sampler_warn(Arena *arena, Sampler *sampler, const char *text);

// Whether it is one of sched_stat_*, whose every hit weighs the nanoseconds that it reports.
bool event_reports_time(const Event *event);
