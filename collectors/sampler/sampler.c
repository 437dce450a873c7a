#include "collectors/sampler/sampler.h"

#include "base/text.h"

bool sampler_spec(const Sampler *sampler, const SampledEvent *sampled, int cpu, PerfSpec *spec) {
    FOR_EACH (encoding, sampled->event.encodings) {
        if (encoding->pmu && !cpuset_has(&encoding->pmu->cpus, cpu))
            continue;
        *spec = encoding->spec;
        spec->attr.sample_type = sampled->sample_type;
        spec->attr.freq = sampler->frequency > 0;
        spec->attr.sample_period = sampler->frequency ?: sampler->period;
        spec->attr.exclude_idle = perf_is_clock(&spec->attr);
        if (sampled->sample_type & RECORD_STACKS) {
            spec->attr.sample_regs_user = SAMPLED_REGISTERS;
            spec->attr.sample_stack_user = sampler->stack_size;
        }
        return true;
    }
    return false;
}

void sampler_warn(Arena *arena, Sampler *sampler, const char *text) {
    Word name = sampler->config->name;
    const char *warning =
        arena_printf(arena, "%s: the sampler %s: %s", name.origin, name.text, text);
    ARENA_APPEND(arena, sampler->warnings, warning);
}

bool event_reports_time(const Event *event) {
    return text_after(event->text, "sched:sched_stat_");
}
