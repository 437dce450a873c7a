#include "collectors/sampler/stacks.h"

#include "base/text.h"
#include "collectors/profile/settings.h"

enum { DEFAULT_OFF_CPU_RATE = 99, MAX_STACK_BYTES = 65528 };

bool sampler_is_off_cpu(const SamplerConfig *config) {
    return strcasecmp(config->event.text, "off-cpu") == 0;
}

int stacks_resolve_off_cpu(Sampler *sampler, Error *error) {
    const SamplerConfig *config = sampler->config;
    if (config->period || config->since.text || config->weight.text || config->unit.text ||
        config->histogram)
        return FAIL(error, -EINVAL,
                    "%s: a sample of off-cpu stands for the time of many sleeps, so it takes no "
                    "'period', 'since', 'weight', 'unit' or 'histogram'; 'frequency' caps its "
                    "samples a second",
                    config->name.origin);
    Event *event = &sampler->main.event;
    event->text = "off-cpu";
    event->stem = "off_cpu";
    event->unit = "seconds";
    FOR_EACH (encoding, event->encodings)
        encoding->counts_per_unit = 1e9;
    sampler->off_cpu_rate = config->frequency ?: DEFAULT_OFF_CPU_RATE;
    sampler->period = 1;
    sampler->main.sample_type |= PERF_SAMPLE_RAW;
    return 0;
}

int stacks_resolve(Arena *arena, const Config *config, Sampler *sampler, Error *error) {
    const SamplerConfig *own = sampler->config;
    if (sampler->off_cpu_rate)
        sampler->weight = (TraceField){FIELD_UNSIGNED, .size = sizeof(uint64_t)};
    if (!sampler_has_stacks(own))
        return 0;
    sampler->by_function = sampler_is_by(own, "function");
    if (sampler->by_function)
        sampler->max_functions = profile_settings(config)->max_functions;
    if (sampler->by_function && own->histogram)
        return FAIL(error, -EINVAL,
                    "%s: a histogram can't be split by function; use 'stacks: true' for its "
                    "profile, or a second sampler",
                    own->name.origin);
    if (sampler->task.kind || own->key.count > 0)
        sampler_warn(arena, sampler,
                     "its event often fires in another task than the one that is charged, and such "
                     "a sample has only the kernel's frames");
    sampler->stack_size = (uint32_t)MIN(
        roundup(profile_settings(config)->stack_size, sizeof(uint64_t)), MAX_STACK_BYTES);
    sampler->main.sample_type |= RECORD_STACKS;
    // A profile's samples name their workload, even if the series don't.
    (sampler->since ?: &sampler->main)->sample_type |= PERF_SAMPLE_CGROUP;
    return 0;
}
