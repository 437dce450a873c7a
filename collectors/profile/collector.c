#include "collectors/profile/collector.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/helper/client.h"
#include "config/schema.h"

#define ORIGIN "collectors.profile"

// Samples outlast `retention` by this much, so that a request for all of it is answered in full.
#define GRACE_NS (5 * NS_PER_SECOND)

enum { MIN_MEMORY = 16 << 20 };

typedef struct {
    bool enabled;
} ProfileSettings;

static const Field fields[] = {
    FIELD("enabled", type_bool, ProfileSettings, enabled),
    FIELD("retention", type_duration, Config, stacks.retention_ns, .is_in_root = true),
    FIELD("max_functions", type_number, Config, stacks.max_functions, .is_in_root = true,
          .max = 1000),
    FIELD("max_memory", type_size, Config, stacks.max_memory, .is_in_root = true,
          .max = UINT64_C(16) << 30),
    FIELD("stack_size", type_size, Config, stacks.stack_size, .is_in_root = true, .max = 64 << 10),
    FIELD("debug_dirs", type_words, Config, stacks.debug_dirs, .is_in_root = true),
    FIELD("runtimes", type_words, Config, stacks.runtimes, .is_in_root = true),
    {0},
};

// Their series are bounded by collectors.cgroup.max_series alone. 19 Hz is a prime, so it keeps in
// step with no timer.
static Word by[] = {{"cgroup", ORIGIN}, {"function", ORIGIN}};
static const SamplerConfig built_in[] = {
    {.name = {"cpu", ORIGIN},
     .event = {"cpu-clock", ORIGIN},
     .help = {"Time on the CPU, by the function that ran.", ORIGIN},
     .frequency = 19,
     .by = {by, ARRAY_SIZE(by), true},
     .max_series = 1000000},
    {.name = {"off_cpu", ORIGIN},
     .event = {"off-cpu", ORIGIN},
     .help = {"Time that threads were blocked, by the function that waited.", ORIGIN},
     .by = {by, ARRAY_SIZE(by), true},
     .max_series = 1000000},
};

typedef struct {
    Profiler *profiler;
    const Declared *restarts;
    const Declared *file_errors;
    const Declared *runtime_errors;
    const Declared *problems;
    const Declared *memory;
    const Declared *retained;
} ProfileCollector;

static bool profile_runs(const Config *config, UNUSED bool is_enabled) {
    return config_has_stacks(config);
}

static int profile_check(const Config *config, UNUSED const Catalog *catalog, Error *error) {
    const StackConfig *settings = &config->stacks;
    if (settings->max_memory < MIN_MEMORY)
        return FAIL(error, -EINVAL, ORIGIN ": 'max_memory' must be at least 16MiB");
    if (settings->retention_ns < NS_PER_SECOND)
        return FAIL(error, -EINVAL, ORIGIN ": 'retention' must be at least 1s");
    FOR_EACH (name, settings->runtimes) {
        int kind = text_index(name->text, runtime_names);
        if (kind < 0 || kind >= READABLE_RUNTIMES)
            return FAIL(error, -EINVAL, "%s: 'runtimes' takes python, java and node, not '%s'",
                        name->origin, name->text);
    }
    size_t bytes = 0;
    FOR_EACH (dir, settings->debug_dirs) {
        bytes += strlen(dir->text) + 1;
        if (dir->text[0] != '/' || bytes >= sizeof((UnwinderSettings *)0)->debug_dirs)
            return FAIL(error, -EINVAL,
                        "%s: 'debug_dirs' takes paths that start with /, of 4 KiB in all",
                        dir->origin);
    }
    return 0;
}

static int profile_prepare(Instance *self, const Preparation *preparation, Error *error) {
    ProfileCollector *state = self->state;
    if (!helper_has_stacks())
        return FAIL(
            error, -EPERM,
            "restart required: stacks take helper processes, which start with the exporter");
    self->read = "ring";
    state->restarts = instance_declare(
        self,
        (FamilySpec){"perf_profile_unwinder_restarts", METRIC_COUNTER,
                     .help = "Times that the unwinder crashed, hung or could not be started."});
    state->file_errors = instance_declare(
        self,
        (FamilySpec){"perf_profile_file_errors", METRIC_COUNTER,
                     .help = "Programs and libraries that could not be read, or only in part."});
    state->runtime_errors = instance_declare(
        self, (FamilySpec){"perf_profile_runtime_errors", METRIC_COUNTER,
                           .help = "Stacks in which a language's own functions have no names."});
    state->problems = instance_declare(
        self, (FamilySpec){"perf_profile_stack_problems", METRIC_COUNTER,
                           .help = "Stacks that are truncated or lack a name, by the reason."});
    state->memory = instance_declare(
        self, (FamilySpec){"perf_profile_memory_bytes", METRIC_GAUGE, "bytes",
                           .help = "Memory that the unwinder and the retained samples take."});
    state->retained =
        instance_declare(self, (FamilySpec){"perf_profile_retained_seconds", METRIC_GAUGE,
                                            "seconds", .help = "How far back profiles reach."});
    if (preparation->old)
        return 0;
    if (!(state->profiler = calloc(1, sizeof(Profiler))))
        return FAIL_NO_MEMORY(error);
    return 0;
}

static void keep(void *profiler, const SampleFacts *facts, const Unwound *stack) {
    history_add_sample(&((Profiler *)profiler)->history, facts, stack);
}

static void open_span(void *profiler, StackSpan *span, const SampleFacts *facts,
                      const Unwound *stack) {
    history_open_span(&((Profiler *)profiler)->history, span, facts, stack);
}

static void close_span(void *profiler, StackSpan *span) {
    history_close_span(&((Profiler *)profiler)->history, span);
}

static void profile_refresh(Instance *self, UNUSED bool for_scrape) {
    Profiler *profiler = ((ProfileCollector *)self->state)->profiler;
    uint64_t now_ns = kernel_monotonic_ns();
    history_drop_before(&profiler->history,
                        now_ns - MIN(now_ns, profiler->retention_ns + GRACE_NS));
}

// A runtime's series all start with its first problem.
static void count_runtime_errors(Instance *self, RuntimeFeed *feed) {
    const ProfileCollector *state = self->state;
    for (size_t kind = 0; kind < RUNTIME_KINDS; kind++) {
        for (size_t i = RUNTIME_FINE + 1; i < RUNTIME_PROBLEMS; i++) {
            bool can_occur = kind < READABLE_RUNTIMES || i == RUNTIME_UNKNOWN;
            if (feed->troubled & RUNTIME_BIT(kind) && can_occur)
                instance_count(self, state->runtime_errors,
                               LABELS({"reason", runtime_problems[i].reason},
                                      {"runtime", runtime_names[kind]}),
                               &feed->problems[kind][i]);
        }
    }
}

static int profile_read(Instance *self) {
    static const char *const reasons[FILE_PROBLEMS] = {[FILE_UNREACHABLE] = "unreachable",
                                                       [FILE_DAMAGED] = "damaged",
                                                       [FILE_TOO_LARGE] = "too_large"};
    ProfileCollector *state = self->state;
    const Profiler *profiler = state->profiler;
    Unwinding *unwinding = &profiler->stacks->unwinding;
    instance_count(self, state->restarts, NO_LABELS, &unwinding->restarts);
    for (size_t i = 0; i < FILE_PROBLEMS; i++)
        instance_count(self, state->file_errors, LABELS({"reason", reasons[i]}),
                       &unwinding->file_problems[i]);
    count_runtime_errors(self, &unwinding->runtimes);
    for (size_t i = 0; i < STACK_PROBLEMS; i++)
        instance_count(self, state->problems, LABELS({"reason", stack_problem_texts[i].reason}),
                       &profiler->stacks->problems.unpublished.with[i]);
    instance_gauge(self, state->memory, LABELS({"part", "unwinder"}), unwinding->memory_bytes);
    instance_gauge(self, state->memory, LABELS({"part", "history"}), profiler->history.bytes);
    uint64_t now_ns = kernel_monotonic_ns();
    uint64_t whole_ns = now_ns - MIN(now_ns, profiler->history.whole_since_ns);
    instance_gauge(self, state->retained, NO_LABELS,
                   MIN(whole_ns, profiler->retention_ns) / NS_PER_SECOND);
    return 0;
}

static void profile_start(Instance *self, Instance *old) {
    ProfileCollector *state = self->state;
    const Config *config = config_of(self);
    if (old)
        SWAP(state->profiler, ((ProfileCollector *)old->state)->profiler);
    else
        history_open(&state->profiler->history);
    Profiler *profiler = state->profiler;
    profiler->stacks = self->context->stacks;
    profiler->retention_ns = config->stacks.retention_ns;
    profiler->history.max_bytes = HISTORY_SHARE(config->stacks.max_memory);
    stacks_start(
        profiler->stacks, config,
        (StackObserver){
            .keep = keep, .open_span = open_span, .close_span = close_span, .data = profiler});
    profile_read(self);
}

static void profile_close(Instance *self) {
    ProfileCollector *state = self->state;
    if (state->profiler && self->is_running) {
        stacks_stop(state->profiler->stacks);
        history_close(&state->profiler->history);
    }
    free(state->profiler);
}

const Profiler *profiler_of(const Runner *runner) {
    const Instance *instance = runner_instance(runner, &profile_collector);
    return instance && instance->is_running ? ((ProfileCollector *)instance->state)->profiler
                                            : NULL;
}

static int fitness(const ProfileInfo *info) {
    return 2 * info->is_of_all + (info->status->state == STATE_COUNTING);
}

const ProfileInfo *profiler_main(const Profiler *profiler, bool is_on_cpu) {
    const ProfileInfo *best = NULL;
    const ProfileInfo *info = NULL;
    TAILQ_FOREACH (info, &profiler->stacks->profiles, link) {
        bool is_of_that_kind = is_on_cpu ? info->is_on_cpu : info->is_off_cpu;
        if (is_of_that_kind && (!best || fitness(info) > fitness(best)))
            best = info;
    }
    return best;
}

const ProfileInfo *profiler_find(const Profiler *profiler, const char *name) {
    const ProfileInfo *info = NULL;
    TAILQ_FOREACH (info, &profiler->stacks->profiles, link)
        if (text_equal(info->name, name))
            return info;
    return text_equal(name, "profile") ? profiler_main(profiler, true) : NULL;
}

const Collector profile_collector = {
    .section = {.name = "profile", .fields = fields, .size = sizeof(ProfileSettings)},
    .state_size = sizeof(ProfileCollector),
    .samplers = {built_in, ARRAY_SIZE(built_in)},
    .runs = profile_runs,
    .check = profile_check,
    .prepare = profile_prepare,
    .start = profile_start,
    .refresh = profile_refresh,
    .read = profile_read,
    .close = profile_close,
};
