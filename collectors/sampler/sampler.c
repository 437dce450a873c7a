#include "collectors/sampler/sampler.h"

#include "base/text.h"
#include "collectors/linux/events/parse.h"
#include "collectors/linux/perf/record.h"

int sampled_event_resolve(Arena *arena, const Catalog *catalog, const EventEntry *entry,
                          SampledEvent *sampled, Error *error) {
    EventList events = {0};
    TRY(entry_resolve(arena, catalog, entry, &events, error));
    if (events.count != 1)
        return FAIL(error, -EINVAL, "%s: a sampler takes one event, and '%s' matches %zu",
                    entry->event.origin, entry->event.text, events.count);
    *sampled = (SampledEvent){.event = events.items[0], .sample_type = RECORD_BASICS};
    sampled->is_block_request = text_after(sampled->event.text, "block:");
    if (event_is_uncore(&sampled->event))
        event_set_problem(arena, &sampled->event, -ENOENT,
                          "uncore events can't be sampled; count them");
    return 0;
}

bool sampled_event_is_discrete(const SampledEvent *sampled) {
    const Encoding *encoding = sampled->event.encodings.items;
    if (sampled->event.probe)
        return true;
    return encoding && !perf_can_multiplex(&encoding->spec.attr) &&
           !perf_is_clock(&encoding->spec.attr);
}

int sampled_event_check_fields(const SampledEvent *sampled, Word user, Error *error) {
    if (!user.text || sampled->event.tracepoint || sampled->event.problem)
        return 0;
    return FAIL(error, -EINVAL, "%s: '%s' would be a tracepoint's field, and '%s' is no tracepoint",
                user.origin, user.text, sampled->event.text);
}

bool sampled_event_has_field(const SampledEvent *sampled, const char *name) {
    return sampled->event.tracepoint &&
           field_find(&sampled->event, name, &(TraceField){0}, &(Error){""}) == 0;
}

TraceField sampled_event_use_field(Arena *arena, SampledEvent *sampled, const char *name,
                                   bool as_number) {
    TraceField field = {0};
    if (!name || sampled->event.problem)
        return field;
    Error reason;
    int result = field_find(&sampled->event, name, &field, &reason);
    if (result == 0 && as_number && !field_is_number(field))
        result = FAIL(&reason, -EINVAL, "the field '%s' of %s is not a number", name,
                      sampled->event.text);
    if (result < 0)
        event_set_problem(arena, &sampled->event, -EINVAL, reason.message);
    arena->failed |= result == -ENOMEM;
    sampled->sample_type |= PERF_SAMPLE_RAW;
    return field;
}

bool event_reports_time(const Event *event) {
    return text_after(event->text, "sched:sched_stat_");
}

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
