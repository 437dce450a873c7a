// The probes of a counting collector. They are columns of its counters, but in none of its groups.
//
// A probe is open once for each CPU, however many cgroups or threads there are. The machine's
// counts are read from those events. For anything smaller each hit is sampled, and the collector is
// handed it to add to the right targets. Hits that a full ring loses withhold the column for a
// while.
#pragma once

#include "collectors/core/counting/target.h"
#include "collectors/core/probes/probe.h"

typedef enum { HITS_BY_CPU, HITS_BY_CGROUP, HITS_BY_PROCESS } HitScope;

typedef struct {
    size_t column;
    int cpu;
    uint64_t count;
    uint64_t cgroup_id; // for HITS_BY_CGROUP
    size_t target;      // for HITS_BY_PROCESS: which of the config's; it comes once for each
} Hit;

typedef struct {
    struct Hits *hits;
    size_t column;
    ProbeRequest request;
    Probe *probe;
    Source *source;
    uint64_t trusted_ns; // after a loss, its counts are withheld until then
    uint64_t samples;
    uint64_t samples_in_interrupts;
    bool has_warned_of_interrupts;
} CountedProbe;

typedef struct Hits {
    // Set before hits_prepare.
    Counters *counters;
    HitScope scope;
    CpuSet cpus;
    void (*charge)(Instance *self, const Hit *hit);

    VECTOR(CountedProbe) probes;
    RecordsObserver records_observer; // observes if hits are sampled
    VECTOR(TargetObserver) targets;   // one for each of the config's, if hits go by those
    Observer observer;
} Hits;

// These go with the collector's functions of the same names, and do nothing without a probe.
// `old` may be NULL.
void hits_prepare(Hits *hits, const Preparation *preparation);
void hits_start(Hits *hits, Hits *old);
void hits_refresh(Hits *hits, bool for_scrape);
bool hits_are_busy(const Hits *hits);
void hits_read(Hits *hits);
void hits_close(Hits *hits);

// For `charge`.
void hit_add(Target *target, const Hit *hit);
