// A sampler's stacks. Each sample that counts is sent to the unwinder, and when its stack comes
// back, it goes into the history and into the series by function.
#pragma once

#include "collectors/core/stacks.h"
#include "collectors/sampler/series.h"

typedef struct Profile Profile;

// A sleep that outlasts its first sample. It must stay at its address until it is ended.
typedef struct {
    bool is_repeat;    // the first sample has been taken
    bool is_truncated; // so a new copy may do better
    bool is_misplaced; // its stack is kept for another workload or profile than it now counts for,
                       // or not at all
    StackSpan span;
    struct PendingSample *pending; // the first sample, while that waits for its stack
    char *function;                // for the series, or NULL
    uint64_t profile_id;
    const Workload *workload; // only to compare
} LastingSleep;

// Adds the time between two sweeps to the profile. Returns how much of it is left for the series.
uint64_t lasting_sleep_extend(LastingSleep *sleep, uint64_t from_ns, uint64_t until_ns);
void lasting_sleep_end(LastingSleep *sleep, const Stacks *stacks);

// Takes over `*earlier`, which may be NULL, if it measures the same. NULL when memory runs out.
Profile *profile_open(SamplerSeries *series, const EventStatus *status, Profile **earlier);
void profile_close(Profile **profile);

// `facts` lacks the profile and the time, and its weight is the sampler's amount. `is_of_task` is
// false if the running task is not the one that is charged; its own frames are then left out.
// `sleep` may be NULL.
void profile_add(Profile *profile, const RawSample *sample, const SampleFacts *facts,
                 const SampleKey *key, bool is_of_task, LastingSleep *sleep);

// For the time that lasting_sleep_extend has left: adds it to the series by function.
void profile_repeat(Profile *profile, LastingSleep *sleep, Workload *workload, SampleKey *key,
                    const Observation *observation);

void profile_set_warm(Profile *profile, uint64_t warm_ns);

// Takes the family that counts stacks.
void profile_publish(Profile *profile, Instance *owner, const Declared *stacks);
