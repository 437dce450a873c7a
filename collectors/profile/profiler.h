// What all samplers with stacks share: the unwinder, the records that tell it what each process has
// mapped, and the history. It passes from each config to the next.
#pragma once

#include "collectors/core/records/stream.h"
#include "collectors/profile/history.h"
#include "collectors/profile/settings.h"

// One sampler's profile, as requests see it.
typedef struct ProfileInfo {
    TAILQ_ENTRY(ProfileInfo) link;
    uint64_t id;
    const char *name;
    const EventStatus *status;
    bool is_on_cpu;
    bool is_off_cpu;
    const char *type; // of its weights, as pprof has them: cpu and nanoseconds
    const char *unit;
    uint64_t period;
    uint64_t since_ns; // on the kernel's clock
} ProfileInfo;

typedef struct Profiler {
    Stream *stream;
    const ProfileSettings *settings;
    TAILQ_HEAD(, ProfileInfo) profiles; // in the order of the config
    Unwinding unwinding;
    StackHistory history;
    Source *mappings;
} Profiler;

// Also makes it the context's. NULL when memory runs out. `on_settled` is as for Unwinding.
Profiler *profiler_open(Stream *stream, void (*on_settled)(void *data));
void profiler_close(Profiler **profiler);

// The settings must stay until the next call.
void profiler_configure(Profiler *profiler, const Config *config);

// Before stream_sync.
void profiler_add_sources(Profiler *profiler);

// After a drain. Returns a ticket for unwinding_has_served.
uint64_t profiler_refresh(Profiler *profiler);

void profiler_unwind(Profiler *profiler, const RawSample *sample, SampleMessage head,
                     Awaited *awaited);

// By the sampler's name; "profile" is the first one that samples time on the CPU. Or NULL.
const ProfileInfo *profiler_find(const Profiler *profiler, const char *name);
