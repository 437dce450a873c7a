// The `bpf` engine: one set of events per CPU, shared out among the cgroups in BPF.
#pragma once

#include "collectors/cgroup/counted.h"

// 1 if the kernel lets BPF scale groups that take turns on the PMU, and 0 if it doesn't.
int bpf_engine_can_scale(Error *error);

// Takes for BPF the groups that it can read, and leaves the others to cgroup events. After a
// failure too, the engine has to be closed if the collector has one.
int bpf_engine_prepare(Instance *self, const Preparation *preparation, bool can_scale,
                       Error *error);

// Takes over from the old instance's engine, if it has one, and closes that.
void bpf_engine_start(Instance *self, Instance *old, const FeedHandlers *handlers);
void bpf_engine_refresh(Instance *self, bool for_scrape);

// Brings the cgroups' totals up to date for the last time.
void bpf_engine_close(Instance *self);

// Brings the totals of all attached cgroups up to date.
int bpf_engine_read(Instance *self);
