// One configured sampler and its events, as resolve.h makes them for this host.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/linux/events/fields.h"

enum { MAX_KEY_FIELDS = 4 };

// An event as a sampler takes it: what its records must carry, and where their fields are.
typedef struct {
    Event event; // without encodings if it can't run here
    uint64_t sample_type;

    // For pairing. Without a key the thread pairs, helped by `host_tid` and `call`.
    VECTOR(TraceField) key;
    bool is_block_request;
    TraceField host_tid; // for threads outside our pid namespace
    TraceField call;     // the system call's number, which both records must have alike
} SampledEvent;

// Resolves one event with its filter, of which the text may be NULL.
int sampled_event_resolve(Arena *arena, const Catalog *catalog, const EventEntry *entry,
                          SampledEvent *sampled, Error *error);

// Whether it happens now and then, so that every hit can be had.
bool sampled_event_is_discrete(const SampledEvent *sampled);

// Fails if the event has no fields on any host. `user` is what asks for one, if anything does.
int sampled_event_check_fields(const SampledEvent *sampled, Word user, Error *error);

bool sampled_event_has_field(const SampledEvent *sampled, const char *name);

// Fields differ between kernels, so a missing one only keeps the event from running here. The field
// is then absent, as it is for a NULL name.
TraceField sampled_event_use_field(Arena *arena, SampledEvent *sampled, const char *name,
                                   bool as_number);

// Whether it is one of sched_stat_*, whose every hit weighs the nanoseconds that it reports.
bool event_reports_time(const Event *event);

// The labels of dimensions.h. Those of an opening event come first, and each part is sorted by
// label. So the order in the config makes no difference, and a closing event only appends to the
// key.
typedef VECTOR(struct Dimension) Dimensions;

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

    // Whom to charge, if not the running task. All are of sampler_first, and may be absent.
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
