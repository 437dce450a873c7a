// Reads per-CPU counters from a thread on each CPU, the only place where rdpmc is valid for them.
#pragma once

#include "collectors/core/counting/target.h"

typedef struct Readers Readers;

// Starts a thread for each CPU of the target, which must keep its groups until they are stopped.
// NULL when memory runs out.
Readers *readers_start(Target *target);
void readers_stop(Readers **readers);

// Like target_read. A CPU whose thread is missing or doesn't answer in time is read from here.
int readers_read(Readers *readers);

typedef struct {
    size_t trusted; // groups, over all CPUs
    size_t wrong;
} ReadersReport;

ReadersReport readers_report(const Readers *readers);

// Whether the kernel offers rdpmc for any group, which takes no thread to find out.
bool readers_are_offered(const Target *target);
