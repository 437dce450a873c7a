// For tests of stacks, with tests/support/profiled.c as the workload.
#pragma once

#include <fnmatch.h>

#include "base/file.h"
#include "support/probing.h"

#define FAST_CPU "{name: cpu, event: cpu-clock, frequency: 999, by: [cgroup, function]}"
#define FAST_PERIOD_SECONDS (1 / 999.0)

// Rings of 16 MiB, so that a busy machine loses no sample.
#define ROOMY "max_memory: 1GiB"

// `settings` are keys of collectors.profile.
static inline const char *profile_config(const char *samplers, const char *settings) {
    return TEXT("{presets: [], events: [page-faults], samplers: [%s], collectors: {cpu: {enabled: "
                "false}, uncore: {enabled: false}, cgroup: {include: ['/**'], engine: events, "
                "warm_up: 0s}, "
                "profile: {%s}}}",
                samplers, settings);
}

#define PROFILING(samplers) EXPORTER(.config = profile_config(samplers, ROOMY))

static inline Reply ask_for(const Exporter *exporter, const char *path_and_query) {
    return http_get(TEXT("%s/debug/pprof/%s", exporter->url, path_and_query), NULL);
}

// All that the sampler has retained of a cgroup, as folded text. It waits for the unwinder.
static inline const char *folded(Exporter *exporter, const char *sampler, const char *cgroup) {
    scrape(exporter);
    Reply reply = ask_for(exporter, TEXT("%s?last=1h&format=folded&cgroup=%s", sampler, cgroup));
    if (reply.status != 200)
        FAIL_TEST("status %ld: %s%s", reply.status, reply.body, exporter_log(exporter));
    return reply.body;
}

// Of the stacks that match the glob.
static inline double weight_of(const char *text, const char *glob) {
    double weight = 0;
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        const char *space = memrchr(text, ' ', (size_t)(end - text));
        REQUIRE(space);
        if (fnmatch(glob, TEXT("%.*s", (int)(space - text), text), 0) == 0)
            weight += strtod(space, NULL);
    }
    return weight;
}

#define ANY_TRUNCATED "\\[truncated]*"

// Of the weight that matches `whole`, at least this share also matches `part`.
static inline void assert_share(const char *text, const char *part, const char *whole,
                                double least) {
    double share = weight_of(text, part) / weight_of(text, whole);
    if (!(share >= least))
        FAIL_TEST("'%s' has %.4f of '%s', not %.4f, in:\n%.900s", part, share, whole, least, text);
}

static inline const char *profiled(void) {
    return built_file("tests/profiled");
}

// Runs the program in the cgroup. It ends with the test, so its files can be found meanwhile.
static inline Process *run_profiled(const char *cgroup, const char *program, Arguments actions) {
    cgroup_create(cgroup);
    Process *process = probed_start(
        cgroup, join_arguments(join_arguments(ARGS(program, "wait"), actions), ARGS("wait")));
    probed_step(process);
    return process;
}

// Lets it end, and takes the times that it has measured.
static inline void read_measured(Process *process, double seconds[3]) {
    probed_finish(process);
    char *next = strstr(process_out(process), "measured ");
    REQUIRE(next);
    next += strlen("measured ");
    for (int i = 0; i < 3; i++)
        seconds[i] = strtod(next, &next);
}

// What the sampler `off` has for these stacks of the cgroup, in seconds a second of the last
// window.
static inline double threads_asleep(const Exporter *exporter, const char *cgroup, const char *glob,
                                    int window_ms) {
    Reply reply =
        ask_for(exporter, TEXT("off?last=%dms&format=folded&cgroup=%s", window_ms, cgroup));
    REQUIRE(reply.status == 200);
    return weight_of(reply.body, glob) / 1e6 / window_ms;
}

// "opener" or "unwinder"; 0 if it doesn't run.
static inline pid_t helper_of(const Exporter *exporter, const char *name) {
    pid_t keeper = keeper_of(exporter);
    REQUIRE(keeper);
    return child_named(keeper, TEXT("stack-%s", name));
}

static inline double restarts_of(Exporter *exporter) {
    return metric(scrape(exporter), "perf_profile_unwinder_restarts_total");
}
