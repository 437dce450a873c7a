// The section `collectors.profile`: the settings of every sampler with stacks, and the two samplers
// that `enabled` stands for. The sampler collector runs those, so this one has no instance.
#pragma once

#include "collectors/core/collector.h"

typedef struct {
    bool enabled;
    uint64_t retention_ns;
    uint64_t max_functions;
    uint64_t max_memory;
    uint64_t stack_size;
    WordList debug_dirs;
} ProfileSettings;

const ProfileSettings *profile_settings(const Config *config);

// How max_memory is shared out. The rest is for off-CPU time's table of sleepers.
#define UNWINDER_SHARE(memory) ((memory) / 2)
#define HISTORY_SHARE(memory) ((memory) / 16 * 3)
#define QUEUE_SHARE(memory) ((memory) / 8)
#define RINGS_SHARE(memory) ((memory) / 8)

// Visits the config's own samplers, and then those of `enabled`.
const SamplerConfig *config_sampler_at(const Config *config, size_t index); // NULL past the last
#define FOR_EACH_SAMPLER(sampler, config)                                                          \
    for (size_t index_ = 0, is_done_ = false; !is_done_; is_done_ = true)                          \
        for (const SamplerConfig *sampler; (sampler = config_sampler_at(config, index_)); index_++)

bool sampler_is_by(const SamplerConfig *sampler, const char *label);
bool sampler_has_stacks(const SamplerConfig *sampler);
bool config_has_stacks(const Config *config);
