// Turns the kernel's readings into totals that are scaled for multiplexing and never fall.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t count;
    uint64_t enabled_ns;
    uint64_t running_ns;
} Reading;

// The state of one event on one target and CPU.
typedef struct {
    Reading base;        // the reading at the last estimate
    uint64_t enabled_ns; // as last read; beyond the base, it is time carried forward
} Meter;

// The sum over the meters of one series. It outlives them.
typedef struct {
    uint64_t scaled;
    uint64_t raw;
    uint64_t enabled_ns;
    uint64_t running_ns;
    bool opened;  // some meter has fed it; until then nothing is known
    bool starved; // as of the last total_settle
    bool ran;     // these two since then
    bool stalled;
} Total;

// Scales each interval by its own times. Scaling the lifetime figures instead can go backwards.
void meter_advance(Meter *meter, Reading now, bool multiplexed, Total *total);

// Ends a round of readings, and decides whether the total is starved.
void total_settle(Total *total);

// Enabled, yet never on the PMU: its 0 is no measurement.
static inline bool total_never_ran(const Total *total) {
    return total->enabled_ns > 0 && total->running_ns == 0;
}
