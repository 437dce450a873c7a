// A probe that is kept open at each of its sites and on each CPU, while processes restart, files
// are replaced and CPUs come and go. It either counts its hits by CPU, or samples them into the
// stream.
//
// Opening and closing take long, so both are jobs. A probe has its own copy of what it was asked
// for, and passes from one config to the next without a gap.
#pragma once

#include "collectors/core/process_targets.h"
#include "collectors/linux/events/probe_point.h"

typedef struct Probe Probe;

typedef struct {
    const ProbePoint *point;
    const ProcessTarget *target; // that its `process` names, or NULL
    PerfSpec spec;               // the event's encoding, with how to sample it
    CpuSet cpus;
    bool is_sampled; // else it counts
} ProbeRequest;

// It opens at its first refresh. NULL when memory runs out.
Probe *probe_new(Context *context, const ProbeRequest *request);

// Samples that have not been drained are lost. Takes NULL.
void probe_close(Probe **place);

// Whether it is what the request would make.
bool probe_is_for(const Probe *probe, const ProbeRequest *request);

// Catches up with the host. If it is sampled, call it after records_sync, and pass a source that
// opens nothing itself and outlives the probe: it takes the samples and the losses of all sites.
void probe_refresh(Probe *probe, Source *source, bool for_scrape);

// Whether a scrape should wait for it.
bool probe_is_busy(const Probe *probe);

// STATE_COUNTING unless it misses hits.
EventState probe_state(const Probe *probe, const char **reason);

// After stream_count_losses: adds those of its sites to the source's.
void probe_count_losses(Probe *probe);

// Unless it is sampled: the hits on that CPU since the last call.
uint64_t probe_take_count(Probe *probe, int cpu);
