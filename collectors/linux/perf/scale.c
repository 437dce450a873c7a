#include "collectors/linux/perf/scale.h"

#include "base/clock.h"

#define STARVED_AFTER_NS NS_PER_SECOND

// To a whole count.
static double extrapolate(uint64_t count, uint64_t enabled_ns, uint64_t running_ns) {
    if (running_ns >= enabled_ns)
        return (double)count;
    unsigned __int128 scaled =
        ((unsigned __int128)count * enabled_ns + running_ns / 2) / running_ns;
    return (double)scaled;
}

static uint64_t at_least(uint64_t value, uint64_t floor) {
    return floor + growth_since(floor, value);
}

void meter_advance(Meter *meter, Reading now, bool multiplexed, Total *total) {
    const Reading *base = &meter->base;
    now = (Reading){.count = at_least(now.count, base->count),
                    .enabled_ns = at_least(now.enabled_ns, meter->enabled_ns),
                    .running_ns = at_least(now.running_ns, base->running_ns)};
    uint64_t count = now.count - base->count;
    uint64_t enabled_ns = now.enabled_ns - base->enabled_ns;
    uint64_t running_ns = now.running_ns - base->running_ns;
    uint64_t newly_enabled_ns = now.enabled_ns - meter->enabled_ns;

    total->opened = true;
    total->was_enabled |= now.enabled_ns > 0;
    total->has_run |= (multiplexed ? now.running_ns : now.enabled_ns) > 0;
    total->enabled_ns += newly_enabled_ns;
    meter->enabled_ns = now.enabled_ns;
    total->shared |= multiplexed && reading_is_partial((Reading){.enabled_ns = enabled_ns,
                                                                 .running_ns = running_ns});
    if (multiplexed && running_ns == 0) {
        // No estimate is possible. The base stays, so this time joins the next interval.
        total->stalled |= newly_enabled_ns > 0 && enabled_ns >= STARVED_AFTER_NS;
        return;
    }
    total->scaled += multiplexed ? extrapolate(count, enabled_ns, running_ns) : (double)count;
    total->raw += (double)count;
    total->running_ns += multiplexed ? running_ns : newly_enabled_ns;
    total->ran = true;
    meter->base = now;
}

void total_add(Total *total, Reading interval, bool multiplexed) {
    Meter meter = {.enabled_ns = total->carried_ns};
    interval.enabled_ns += total->carried_ns;
    meter_advance(&meter, interval, multiplexed, total);
    total->carried_ns = meter.enabled_ns - meter.base.enabled_ns;
}

void total_settle(Total *total) {
    if (total->stalled || total->ran)
        total->starved = total->stalled;
    total->stalled = total->ran = false;
}
