#include "collectors/core/records/jitter.h"

#include <sys/random.h>

#include "base/clock.h"
#include "base/macros.h"
#include "collectors/linux/perf/group.h"

// The kernel's timer takes no shorter period. Nobody profiles with a longer one.
#define SHORTEST_PERIOD_NS 10000
#define LONGEST_PERIOD_NS (60 * NS_PER_SECOND)

// A new period wakes us and interrupts every CPU. So it stays for at least this long, and for at
// least MIN_TICKS.
#define MIN_STAY_NS(cpus) ((40 + 5 * (cpus)) * NS_PER_MS)

enum { MIN_TICKS = 16, MAX_TICKS_OFF = 2 };

bool jitter_init(Jitter *jitter, const struct perf_event_attr *attr) {
    if (!perf_is_clock(attr))
        return false;
    uint64_t period_ns = attr->freq ? NS_PER_SECOND / attr->sample_freq : attr->sample_period;
    if (period_ns < SHORTEST_PERIOD_NS || period_ns > LONGEST_PERIOD_NS)
        return false;
    uint64_t now_ns = monotonic_ns();
    *jitter = (Jitter){.asked_ns = period_ns,
                       .period_ns = period_ns,
                       .started_ns = now_ns,
                       .steady_ns = now_ns,
                       .due_ns = now_ns};
    return true;
}

static uint64_t random_below(uint64_t limit) {
    uint64_t bits = 0;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) < 0) // early in a boot
        bits = monotonic_ns();
    return bits % limit;
}

void jitter_advance(Jitter *jitter, size_t cpus) {
    uint64_t now_ns = monotonic_ns();
    uint64_t ticks_since = (now_ns - jitter->started_ns) / jitter->period_ns;
    jitter->steady_ns += ticks_since * jitter->asked_ns;
    jitter->started_ns = now_ns;

    uint64_t ticks = MAX((uint64_t)MIN_TICKS, MIN_STAY_NS(cpus) / jitter->asked_ns);
    uint64_t length_ns = ticks * jitter->asked_ns;
    // If we were stopped for long, making up for it would only falsify the time to come as well.
    if (jitter->steady_ns + length_ns / 2 < now_ns || jitter->steady_ns > now_ns + length_ns / 2)
        jitter->steady_ns = now_ns;

    uint64_t leeway_ns = MAX_TICKS_OFF * jitter->asked_ns;
    jitter->due_ns = jitter->steady_ns + length_ns - leeway_ns + random_below(2 * leeway_ns);
    // Being due halfway between two ticks, all CPUs have had as many, though we reach them in turn.
    jitter->period_ns = (uint64_t)((double)(jitter->due_ns - now_ns) / ((double)ticks + 0.5));
}
