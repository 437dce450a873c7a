#include "collectors/sampler/family.h"

#include <math.h>

#include "base/text.h"
#include "collectors/linux/events/names.h"

enum { NATIVE_SCHEMA = 3 };

// NULL for the event's own.
static const char *unit_of_weight(const Sampler *sampler) {
    const char *weight = sampler->config->weight.text;
    if (sampler->config->unit.text)
        return sampler->config->unit.text;
    if (sampler->since)
        return "ns";
    if (!weight)
        return NULL;
    if (event_reports_time(&sampler->main.event) &&
        (text_equal(weight, "delay") || text_equal(weight, "runtime")))
        return "ns";
    return text_equal(weight, "bytes") ? "bytes" : "count";
}

static void resolve_unit(Sampler *sampler) {
    const char *unit = unit_of_weight(sampler);
    const Event *event = &sampler->main.event;
    sampler->counts_per_unit =
        event->encodings.count > 0 ? event->encodings.items[0].counts_per_unit : 1;
    sampler->family.unit = event->unit;
    if (text_equal(unit, "ns") || text_equal(unit, "us")) {
        sampler->family.unit = "seconds";
        sampler->counts_per_unit = text_equal(unit, "ns") ? 1e9 : 1e6;
    } else if (unit) {
        sampler->family.unit = text_equal(unit, "bytes") ? "bytes" : NULL;
        sampler->counts_per_unit = 1;
    }
}

// A hit of such an event weighs 1, whatever unit it is given and however it is bucketed.
static void warn_of_bare_hits(Arena *arena, Sampler *sampler) {
    const SamplerConfig *config = sampler->config;
    if (config->weight.text || sampler->since || sampler->main.event.unit ||
        !sampled_event_is_discrete(&sampler->main) || (!sampler->family.unit && !config->histogram))
        return;
    sampler_warn(arena, sampler,
                 arena_printf(arena,
                              "each hit of %s weighs 1, which is no time and no size; for how long "
                              "something took, name the event that begins it with 'since', and for "
                              "a field's value use 'weight'",
                              sampler->main.event.text));
}

static bool has_fraction(Bounds bounds) {
    FOR_EACH (bound, bounds)
        if (*bound != floor(*bound))
            return true;
    return false;
}

static int resolve_layout(Arena *arena, Sampler *sampler, Error *error) {
    static double seconds[] = {1e-6,  1e-5, 1e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
                               0.025, 0.05, 0.1,  0.25, 0.5,    1,    10};
    static double sizes[] = {1,      4,      16,     64,     256,    0x1p10, 0x1p12,
                             0x1p14, 0x1p16, 0x1p18, 0x1p20, 0x1p22, 0x1p24};
    const SamplerConfig *config = sampler->config;
    const char *unit = config->buckets.unit;
    if (config->buckets.count > 0 && !config->histogram)
        return FAIL(error, -EINVAL, "%s: 'buckets' need 'histogram: true'", config->name.origin);
    if (unit && !text_equal(unit, sampler->family.unit) && !sampler->main.event.problem)
        return FAIL(error, -EINVAL,
                    "%s: the buckets are in %s, and the weight is not; time the event with "
                    "'since', or give a 'weight' and its 'unit'",
                    config->name.origin, unit);

    bool is_time = text_equal(sampler->family.unit, "seconds");
    if (is_time && !unit && config->buckets.count > 0 && !has_fraction(config->buckets))
        return FAIL(error, -EINVAL,
                    "%s: the 'buckets' of a time are whole numbers, which could be seconds or "
                    "nanoseconds; give each a unit, as in [500ns, 100us, 10ms, 1s]",
                    config->name.origin);

    // Plain numbers are seconds for a time, and otherwise what the kernel counts.
    double divisor = unit || is_time ? 1 : sampler->counts_per_unit;
    Bounds bounds = {0};
    FOR_EACH (bound, config->buckets)
        ARENA_APPEND(arena, bounds, *bound / divisor);
    if (bounds.count == 0 && is_time)
        bounds = (Bounds){.items = seconds, .count = ARRAY_SIZE(seconds)};
    else if (bounds.count == 0)
        bounds = (Bounds){.items = sizes, .count = ARRAY_SIZE(sizes)};
    sampler->layout =
        histogram_layout(bounds.items, bounds.count, NATIVE_SCHEMA, 1 / sampler->counts_per_unit,
                         0x1p64 / sampler->counts_per_unit);
    sampler->layout.has_exemplars = true;
    return 0;
}

static const char *default_help(Arena *arena, const Sampler *sampler) {
    const char *event = sampler->main.event.text;
    if (sampler->off_cpu_rate)
        return "Time that threads were blocked.";
    if (sampler->since)
        return arena_printf(arena, "Time from %s to %s.", sampler->since->event.text, event);
    return arena_printf(arena, "Samples of %s, each weighing its %s.", event,
                        sampler->config->weight.text ?: "period");
}

int family_resolve(Arena *arena, Sampler *sampler, Error *error) {
    const SamplerConfig *config = sampler->config;
    resolve_unit(sampler);
    warn_of_bare_hits(arena, sampler);
    Event named = {.unit = sampler->family.unit};
    TRY(names_rename(arena, &named, config->name, error));
    sampler->family.name = arena_printf(arena, "perf_sampled_%s", event_name(arena, &named, ""));
    sampler->family.type = config->histogram ? METRIC_HISTOGRAM : METRIC_COUNTER;
    sampler->family.help = config->help.text ?: default_help(arena, sampler);
    return resolve_layout(arena, sampler, error);
}

bool families_clash(const Sampler *a, const Sampler *b) {
    return names_clash(a->family.name, b->family.name) ||
           (b->config->histogram && names_clash_with_histogram(a->family.name, b->family.name)) ||
           (a->config->histogram && names_clash_with_histogram(b->family.name, a->family.name));
}
