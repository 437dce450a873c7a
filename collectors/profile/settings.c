#include "collectors/profile/settings.h"

#include "base/clock.h"
#include "collectors/helper/protocol.h"
#include "config/schema.h"

#define ORIGIN "collectors.profile"

enum { MIN_MEMORY = 16 << 20 };

static const Field fields[] = {
    FIELD("enabled", type_bool, ProfileSettings, enabled),
    FIELD("retention", type_duration, ProfileSettings, retention_ns),
    FIELD("max_functions", type_number, ProfileSettings, max_functions, .max = 1000),
    FIELD("max_memory", type_size, ProfileSettings, max_memory, .max = UINT64_C(16) << 30),
    FIELD("stack_size", type_size, ProfileSettings, stack_size, .max = 64 << 10),
    FIELD("debug_dirs", type_words, ProfileSettings, debug_dirs),
    {0},
};

static void set_defaults(void *settings, Arena *arena, UNUSED bool is_sidecar) {
    *(ProfileSettings *)settings = (ProfileSettings){
        .retention_ns = 900 * NS_PER_SECOND,
        .max_functions = 10,
        .max_memory = 64 << 20,
        .stack_size = 32 << 10,
        .debug_dirs = config_default_words(arena, (const char *const[]){"/usr/lib/debug", NULL})};
}

static bool never(UNUSED const Config *config) {
    return false;
}

static int check(const Config *config, UNUSED const Catalog *catalog, Error *error) {
    const ProfileSettings *settings = profile_settings(config);
    if (settings->max_memory < MIN_MEMORY)
        return FAIL(error, -EINVAL, ORIGIN ": 'max_memory' must be at least 16MiB");
    if (settings->retention_ns < NS_PER_SECOND)
        return FAIL(error, -EINVAL, ORIGIN ": 'retention' must be at least 1s");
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

const Collector profile_collector = {
    .section = {"profile", fields, sizeof(ProfileSettings), set_defaults},
    .has_work = never,
    .check = check,
};

const ProfileSettings *profile_settings(const Config *config) {
    return config_settings(config, &profile_collector.section);
}

// Their series are bounded by collectors.cgroup.max_series alone. 19 Hz is a prime, so it keeps in
// step with no timer.
const SamplerConfig *config_sampler_at(const Config *config, size_t index) {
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
    if (index < config->samplers.count)
        return &config->samplers.items[index];
    index -= config->samplers.count;
    return profile_settings(config)->enabled && index < ARRAY_SIZE(built_in) ? &built_in[index]
                                                                             : NULL;
}

bool sampler_is_by(const SamplerConfig *sampler, const char *label) {
    FOR_EACH (by, sampler->by)
        if (strcasecmp(by->text, label) == 0)
            return true;
    return false;
}

bool sampler_has_stacks(const SamplerConfig *sampler) {
    return sampler->stacks || sampler_is_by(sampler, "function");
}

bool config_has_stacks(const Config *config) {
    FOR_EACH_SAMPLER (sampler, config)
        if (sampler_has_stacks(sampler))
            return true;
    return false;
}
