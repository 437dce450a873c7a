// Turns the kernel's readings into totals that are scaled for multiplexing and never fall.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t count;
    uint64_t enabled_ns;
    uint64_t running_ns;
} Reading;

// The kernel's counts wrap at 64 bits, RAPL's within months. But two ways of reading one event can
// also differ a little, and such a step back is no growth.
static inline uint64_t growth_since(uint64_t before, uint64_t after) {
    bool is_step_back = before - after < UINT64_C(1) << 56;
    return is_step_back ? 0 : after - before;
}

static inline Reading reading_since(Reading before, Reading after) {
    return (Reading){.count = growth_since(before.count, after.count),
                     .enabled_ns = growth_since(before.enabled_ns, after.enabled_ns),
                     .running_ns = growth_since(before.running_ns, after.running_ns)};
}

// Whether the event was off the PMU for more than a rounding error.
static inline bool reading_is_partial(Reading reading) {
    return reading.running_ns < reading.enabled_ns - reading.enabled_ns / 1000;
}

// The state of one event on one target and CPU.
typedef struct {
    Reading base;        // the reading at the last estimate
    uint64_t enabled_ns; // as last read; beyond the base, it is time carried forward
} Meter;

// The sum over the meters of one series.
typedef struct {
    // What has yet to go to the store; of a level, its sum.
    double scaled;
    double raw;
    uint64_t enabled_ns;
    uint64_t running_ns;

    uint64_t carried_ns; // by total_add: enabled since the last estimate

    bool opened; // some meter has fed it; until then nothing is known
    bool was_enabled;
    bool has_run;
    bool starved;       // as of the last total_settle
    bool ran;           // some meter has, since total_settle
    bool stalled;       // some meter has waited long, since total_settle
    bool shared;        // some interval had to be scaled
    bool mistimed;      // by times that the kernel got wrong
    bool is_incomplete; // one of its meters couldn't be opened
} Total;

// Scales each interval by its own times. Scaling the lifetime figures instead can go backwards.
void meter_advance(Meter *meter, Reading now, bool multiplexed, Total *total);

// The same for an interval that was measured elsewhere, on whichever CPU.
void total_add(Total *total, Reading interval, bool multiplexed);

// Ends a round of readings, and decides whether the total is starved.
void total_settle(Total *total);

// Enabled, yet never on the PMU: its 0 is no measurement.
static inline bool total_never_ran(const Total *total) {
    return total->was_enabled && !total->has_run;
}

// For an event that reports a level: the total follows the latest reading, up or down.
static inline void meter_follow(Meter *meter, uint64_t level, Total *total) {
    double change = (double)level - (double)meter->base.count;
    total->scaled += change;
    total->raw += change;
    total->opened = true;
    meter->base.count = level;
}
