// One sampler at work: its sources in the stream, and what it makes of their records.
#pragma once

#include "collectors/core/probes/probe.h"
#include "collectors/linux/bpf/off_cpu.h"
#include "collectors/sampler/pairs.h"
#include "collectors/sampler/sleepers.h"

typedef enum {
    STAT_SAMPLES,
    STAT_LOST,
    STAT_THROTTLES,
    STAT_UNRESOLVED,
    STAT_UNPAIRED, // only with `since`
    STAT_KINDS,
} Stat;

// One of a sampler's events, in the stream.
typedef struct {
    struct Running *running;
    const SampledEvent *sampled;
    Source *source;
    Probe *probe; // if the event is one; it opens the events in place of the source
} RunningEvent;

typedef struct Running {
    const Sampler *sampler;
    Instance *owner;
    BlockRequests *requests; // from running_start on
    const Declared *declared;
    EventStatus *status;
    const char *key; // the same for a sampler whose sources can stay open
    VECTOR(RunningEvent) events;
    SamplerSeries series;
    Pairs pairs;
    TargetObserver target; // observes if it has one
    Profile *profile;      // from running_open_profile on, if it has stacks
    Sleepers *sleepers;    // if its event is off-cpu; or else, where no sweep can be had,
    OffCpu *off_cpu;

    uint64_t stats[STAT_KINDS]; // that have yet to go to the store
    uint64_t hits;              // of the first event
    uint64_t hits_in_interrupts;
    bool has_warned_of_interrupts;
    uint64_t recent_throttles;
    uint64_t throttles_since_ns;
    uint64_t unreliable_until_ns;
} Running;

// For a worker; checks_try comes next.
int running_prepare(Running *running, Instance *owner, const Sampler *sampler, Error *error);

// A Source's `spec_for`; `data` is a RunningEvent.
bool running_spec_for(void *data, int cpu, PerfSpec *spec);

static inline bool running_is_refused(const Running *running) {
    return running->status->was_refused;
}

// Whether it depends on the records of forks, names and exits.
bool running_needs_tasks(const Running *running);

void running_start(Running *running, BlockRequests *requests);

void running_observe_target(Running *running);

// Takes whatever fits from a sampler of the config before.
void running_take_over(Running *running, Running *earlier);

// Takes over the profile of the sampler with its name in the config before, which may be NULL.
void running_open_profile(Running *running, Running *earlier);

// Adds the sources that are missing, once the tasks that it needs are known; before records_sync.
void running_add_sources(Running *running);
void running_remove_sources(Running *running);

// Lets its probes, and the program behind off-cpu, catch up with the host; after records_sync.
void running_follow_probes(Running *running, bool for_scrape);
bool running_is_busy(const Running *running);

void running_follow_task(Running *running, TaskRecord record);

// After a drain: lets series come and go.
void running_refresh(Running *running);

// Takes the declared family of each Stat.
void running_publish(Running *running, const Declared *const *stats);

void running_close(Running *running);
