#include "collectors/sampler/resolve.h"

#include "base/text.h"
#include "collectors/core/registry.h"
#include "collectors/linux/events/probe_point.h"
#include "collectors/linux/events/terms.h"
#include "collectors/sampler/dimensions.h"
#include "collectors/sampler/family.h"

// The kernel's timer for clocks ticks no faster, and would leave the weights too small.
enum { MIN_CLOCK_PERIOD_NS = 10000 };
enum { DEFAULT_FREQUENCY = 99, MAX_FREQUENCY = 1000000 };
enum { DEFAULT_OFF_CPU_RATE = 99, MAX_STACK_BYTES = 65528 };

bool sampler_is_off_cpu(const SamplerConfig *config) {
    return strcasecmp(config->event.text, "off-cpu") == 0;
}

static bool is_clock(const SampledEvent *sampled) {
    const Encoding *encoding = sampled->event.encodings.items;
    return encoding && perf_is_clock(&encoding->spec.attr);
}

// perf's own way to give the rate, as in cs/period=1000/.
static void take_rate_terms(Arena *arena, Sampler *sampler) {
    const char *open = strchr(sampler->config->event.text, '/');
    if (!open || sampler->main.event.probe)
        return;
    Terms terms = terms_split(arena, arena_text(arena, open + 1, strcspn(open + 1, "/")));
    FOR_EACH (term, terms) {
        bool is_period = strcasecmp(term->key, "period") == 0;
        if (!term->value || (!is_period && strcasecmp(term->key, "freq") != 0))
            continue;
        uint64_t rate = 0;
        uint64_t least = is_period && is_clock(&sampler->main) ? MIN_CLOCK_PERIOD_NS : 1;
        const char *flaw = NULL;
        if (sampler->period || sampler->frequency)
            flaw = "the sampler has a rate already";
        else if (text_to_u64(term->value, &rate) < 0 || rate < least ||
                 rate > (is_period ? INT64_MAX : MAX_FREQUENCY))
            flaw = "it is no rate that this event can have";
        else
            *(is_period ? &sampler->period : &sampler->frequency) = rate;
        if (flaw)
            sampler_warn(arena, sampler,
                         arena_printf(arena, "the term %s=%s is ignored, since %s; remove it",
                                      term->key, term->value, flaw));
    }
}

static int resolve_rate(Arena *arena, Sampler *sampler, Error *error) {
    const SamplerConfig *config = sampler->config;
    if (config->frequency && config->period)
        return FAIL(error, -EINVAL, "%s: give either 'frequency' or 'period'", config->name.origin);
    if (is_clock(&sampler->main) && config->period > 0 && config->period < MIN_CLOCK_PERIOD_NS)
        return FAIL(error, -EINVAL, "%s: a clock's period is in nanoseconds, from %d up",
                    config->name.origin, MIN_CLOCK_PERIOD_NS);
    sampler->frequency = config->frequency;
    sampler->period = config->period;
    take_rate_terms(arena, sampler);

    bool skips_hits = sampler->frequency || sampler->period > 1;
    if (skips_hits && sampler->since)
        return FAIL(error, -EINVAL, "%s: 'since' takes every hit; drop the frequency or the period",
                    config->since.origin);
    // One hit would stand for many periods, and the kernel throttles such a burst of samples.
    if (skips_hits && event_reports_time(&sampler->main.event)) {
        sampler_warn(arena, sampler,
                     "every hit is taken, since at any other rate the kernel loses most of this "
                     "event's time; drop the frequency or the period, and use a 'filter' for fewer "
                     "samples");
        sampler->frequency = sampler->period = 0;
    }
    bool is_discrete = sampled_event_is_discrete(&sampler->main);
    if (!sampler->frequency && !sampler->period) {
        sampler->period = is_discrete;
        sampler->frequency = is_discrete ? 0 : DEFAULT_FREQUENCY;
    }
    // Asked for PERF_SAMPLE_PERIOD, software events and tracepoints ignore a fixed period and
    // report every hit. That is just what a period of 1 wants: it is how sched_stat_* report their
    // time.
    if (sampler->frequency || (is_discrete && sampler->period == 1))
        sampler->main.sample_type |= PERF_SAMPLE_PERIOD;
    if (sampler->since)
        sampler->since->sample_type |= PERF_SAMPLE_PERIOD;
    return 0;
}

static int check_pairing(const Sampler *sampler, Error *error) {
    const SamplerConfig *config = sampler->config;
    const char *origin = config->since.origin;
    const char *filter = config->filter.text;
    const char *since_filter = config->since_filter.text;
    if (config->weight.text || (config->unit.text && !text_equal(config->unit.text, "ns")))
        return FAIL(error, -EINVAL, "%s: with 'since' the weight is the time; drop '%s'", origin,
                    config->weight.text ? "weight" : "unit");
    if (config->key.count > MAX_KEY_FIELDS)
        return FAIL(error, -EINVAL, "%s: 'key' takes at most %d fields", origin, MAX_KEY_FIELDS);
    if (text_equal(sampler->since->event.text, sampler->main.event.text) &&
        (!filter || !since_filter || text_equal(filter, since_filter)))
        return FAIL(error, -EINVAL,
                    "%s: 'since' and 'event' are the same; name the event that comes first, or "
                    "tell the two apart with 'since_filter' and 'filter'",
                    origin);
    if (config->key.count == 0 && filter && since_filter && !text_equal(filter, since_filter) &&
        !text_equal(sampler->since->event.text, sampler->main.event.text))
        return FAIL(error, -EINVAL,
                    "%s: with two different filters, the start of one call could be paired with "
                    "the end of a later one; give just one of them, or the same twice",
                    config->since_filter.origin);
    return 0;
}

static int resolve_key(Arena *arena, const SamplerConfig *config, SampledEvent *sampled,
                       Error *error) {
    if (!sampled->event.problem && !sampled_event_is_discrete(sampled))
        return FAIL(error, -EINVAL,
                    "%s: 'since' pairs events that happen at a moment, such as tracepoints, and "
                    "'%s' is none",
                    config->since.origin, sampled->event.text);
    FOR_EACH (name, config->key) {
        TRY(sampled_event_check_fields(sampled, *name, error));
        TraceField field = sampled_event_use_field(arena, sampled, name->text, false);
        ARENA_APPEND(arena, sampled->key, field);
    }
    if (sampled->event.probe && !self_in_host_namespace("pid")) {
        sampled->host_tid = COMMON_PID;
        sampled->sample_type |= PERF_SAMPLE_RAW;
    }
    if (config->key.count > 0 || !sampled->event.tracepoint)
        return 0;
    if (text_after(sampled->event.text, "raw_syscalls:"))
        sampled->call = sampled_event_use_field(arena, sampled, "id", true);
    if (!self_in_host_namespace("pid"))
        sampled->host_tid = sampled_event_use_field(arena, sampled, "common_pid", true);
    return 0;
}

EventEntry sampler_entry(const SamplerConfig *config, bool for_since) {
    EventEntry entry = {.event = for_since ? config->since : config->event,
                        .filter = for_since ? config->since_filter : config->filter,
                        .interrupts = config->interrupts};
    if (!for_since && sampler_is_off_cpu(config))
        entry.event.text = "bpf-output";
    if (probe_point_names_a_file(entry.event.text)) {
        entry.process = config->process;
        entry.is_unsafe = config->is_unsafe;
    }
    return entry;
}

static int resolve_since(Arena *arena, const Catalog *catalog, Sampler *sampler, Error *error) {
    const SamplerConfig *config = sampler->config;
    if (!config->since.text && (config->key.count > 0 || config->since_filter.text))
        return FAIL(error, -EINVAL,
                    "%s: 'key' and 'since_filter' are for a pair of events; name the first with "
                    "'since'",
                    config->name.origin);
    if (!config->since.text)
        return 0;
    if (!(sampler->since = arena_alloc(arena, sizeof *sampler->since)))
        return FAIL_NO_MEMORY(error);
    EventEntry entry = sampler_entry(config, true);
    TRY(sampled_event_resolve(arena, catalog, &entry, sampler->since, error));
    TRY(check_pairing(sampler, error));
    TRY(resolve_key(arena, config, sampler->since, error));
    return resolve_key(arena, config, &sampler->main, error);
}

static int check_unsafe(const SamplerConfig *config, Error *error) {
    if (!config->is_unsafe || probe_point_names_a_file(config->event.text) ||
        probe_point_names_a_file(config->since.text))
        return 0;
    return FAIL(error, -EINVAL, "%s: 'unsafe' is for a uretprobe, and '%s' is none; remove it",
                config->event.origin, config->event.text);
}

static int resolve_process(const Config *config, Sampler *sampler, Error *error) {
    Word name = sampler->config->process;
    if (!name.text)
        return 0;
    CLEANUP(buffer_free) Buffer names = {0};
    TargetList targets = config->targets;
    FOR_EACH (target, targets) {
        if (text_equal(target->name.text, name.text))
            sampler->process = target;
        buffer_add_item(&names, target->name.text);
    }
    if (sampler->process)
        return 0;
    return FAIL(error, -EINVAL,
                "%s: no process target is named '%s'; add it to collectors.process.targets%s%s",
                name.origin, name.text, targets.count > 0 ? ", which has: " : "",
                buffer_string(&names));
}

static bool is_about_a_queued_request(const Event *event) {
    static const char *const names[] = {"block:block_rq_insert", "block:block_rq_issue",
                                        "block:block_rq_requeue", "block:block_io_start", NULL};
    return text_index(event->text, names) >= 0;
}

static int resolve_whom_to_charge(Arena *arena, Sampler *sampler, Error *error) {
    const SamplerConfig *config = sampler->config;
    SampledEvent *first = sampler->since ?: &sampler->main;
    TRY(sampled_event_check_fields(first, config->task, error));
    // These fire in whichever task does the accounting, often the one that wakes the subject.
    const char *task = config->task.text;
    if (!task && event_reports_time(&first->event))
        task = "pid";
    sampler->task = sampled_event_use_field(arena, first, task, true);
    if (text_equal(task, "pid") && !first->event.problem)
        field_find(&first->event, "comm", &sampler->task_comm, &(Error){""});

    // A histogram's exemplars name the command.
    sampler->needs_comm = config->histogram || sampler_has_stacks(config) ||
                          dimensions_have(sampler->dimensions, BY_COMM) ||
                          dimensions_have(sampler->dimensions, BY_PROCESS);
    sampler->needs_cgroup = sampler->by_cgroup || sampler->keeps_to_pod;
    if (sampler->needs_cgroup)
        first->sample_type |= PERF_SAMPLE_CGROUP;
    if (task || !(sampler->needs_cgroup || sampler->needs_comm || sampler->process))
        return 0;
    sampler->skips_interrupts = first->event.skips_interrupts;
    if (sampler->skips_interrupts)
        first->sample_type |= PERF_SAMPLE_RAW;
    if (is_about_a_queued_request(&first->event)) {
        sampler->request_device = sampled_event_use_field(arena, first, "dev", true);
        sampler->request_sector = sampled_event_use_field(arena, first, "sector", true);
    }
    return 0;
}

// In place of resolve_rate.
static int resolve_off_cpu(Sampler *sampler, Error *error) {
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

// Once all else is resolved.
static int resolve_stacks(Arena *arena, const Config *config, Sampler *sampler, Error *error) {
    const SamplerConfig *own = sampler->config;
    if (sampler->off_cpu_rate)
        sampler->weight = (TraceField){.kind = FIELD_UNSIGNED, .size = sizeof(uint64_t)};
    if (!sampler_has_stacks(own))
        return 0;
    sampler->by_function = sampler_is_by(own, "function");
    if (sampler->by_function)
        sampler->max_functions = config->stacks.max_functions;
    if (sampler->by_function && own->histogram)
        return FAIL(error, -EINVAL,
                    "%s: a histogram can't be split by function; use 'stacks: true' for its "
                    "profile, or a second sampler",
                    own->name.origin);
    if (sampler->task.kind || own->key.count > 0)
        sampler_warn(arena, sampler,
                     "its event often fires in another task than the one that is charged, and such "
                     "a sample has only the kernel's frames");
    sampler->stack_size =
        (uint32_t)MIN(roundup(config->stacks.stack_size, sizeof(uint64_t)), MAX_STACK_BYTES);
    sampler->main.sample_type |= RECORD_STACKS;
    // A profile's samples name their workload, even if the series don't.
    (sampler->since ?: &sampler->main)->sample_type |= PERF_SAMPLE_CGROUP;
    return 0;
}

static int resolve(Arena *arena, const Config *whole, const Catalog *catalog, Sampler *sampler,
                   Error *error) {
    const SamplerConfig *config = sampler->config;
    EventEntry entry = sampler_entry(config, false);
    TRY(sampled_event_resolve(arena, catalog, &entry, &sampler->main, error));
    if (sampler_is_off_cpu(config))
        TRY(resolve_off_cpu(sampler, error));
    TRY(resolve_since(arena, catalog, sampler, error));
    TRY(check_unsafe(config, error));
    TRY(resolve_process(whole, sampler, error));
    if (!sampler->off_cpu_rate)
        TRY(resolve_rate(arena, sampler, error));
    TRY(family_resolve(arena, sampler, error));
    TRY(dimensions_resolve(arena, config->by, &sampler->main, sampler->since, &sampler->dimensions,
                           error));
    TRY(sampled_event_check_fields(&sampler->main, config->weight, error));
    sampler->weight = sampled_event_use_field(arena, &sampler->main, config->weight.text, true);
    TRY(resolve_whom_to_charge(arena, sampler, error));
    TRY(resolve_stacks(arena, whole, sampler, error));
    const Event *first = &sampler_first(sampler)->event;
    if (first->problem && !sampler->main.event.problem)
        event_set_problem(arena, &sampler->main.event, first->problem, first->reason);
    return 0;
}

int samplers_resolve(Arena *arena, const Config *config, const Catalog *catalog, Samplers *samplers,
                     Error *error) {
    const SamplerConfig *entry = NULL;
    for (size_t i = 0; (entry = config_sampler_at(config, i)); i++) {
        Sampler sampler = {.config = entry,
                           .by_cgroup = sampler_is_by(entry, "cgroup"),
                           .keeps_to_pod = config_includes(&config->workloads, "pod")};
        int result = resolve(arena, config, catalog, &sampler, error);
        if (arena->failed)
            return FAIL_NO_MEMORY(error);
        TRY(result);
        FOR_EACH (other, *samplers)
            if (text_equal(other->config->name.text, entry->name.text) ||
                families_clash(other, &sampler))
                return FAIL(error, -EINVAL,
                            "%s: the sampler '%s' clashes with '%s' from %s; rename one",
                            entry->name.origin, entry->name.text, other->config->name.text,
                            other->config->name.origin);
        ARENA_APPEND(arena, *samplers, sampler);
    }
    return arena->failed ? FAIL_NO_MEMORY(error) : 0;
}
