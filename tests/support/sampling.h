// For tests of the samplers.
#pragma once

#include "support/exporter.h"

// The samplers alone, each in YAML's flow style; `cgroup_settings` are keys of collectors.cgroup.
static inline const char *sampler_config(const char *samplers, const char *cgroup_settings) {
    return TEXT("{samplers: [%s], collectors: {cpu: {enabled: false}, uncore: {enabled: false}, "
                "cgroup: {enabled: false, %s}}}",
                samplers, cgroup_settings);
}

#define SAMPLING(samplers) EXPORTER(.config = sampler_config(samplers, ""))
