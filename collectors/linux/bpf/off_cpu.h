// Loads off_cpu.bpf.c, which serves the event off-cpu where sweep.h can't. It writes each of its
// samples to the CPU's bpf-output event, with an OffCpuSample as the raw part.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "collectors/linux/bpf/sweep_shared.h"

typedef struct OffCpu OffCpu;

// For a worker. `rate` is the most samples a second, over all CPUs.
int off_cpu_open(OffCpu **off_cpu, uint64_t rate, uint32_t max_sleepers, size_t cpu_slots,
                 Error *error);

// For the loop; the closing itself is left to a worker. Takes NULL.
void off_cpu_close(OffCpu **off_cpu);

// Sends the CPU's samples to this event, unless they go to the one with this id already.
int off_cpu_route(OffCpu *off_cpu, int cpu, int event_fd, uint64_t event_id);

// The sleeps that could not be timed since the last call.
uint64_t off_cpu_take_lost(OffCpu *off_cpu);
