// For the slow tests of stacks, which build and run programs of their own.
#pragma once

#include "support/mounting.h"
#include "support/profiling.h"

static inline const char *in_scratch(const char *name) {
    return TEXT("%s/%s", scratch_directory(), name);
}

// In the scratch directory.
static inline const char *shell(const char *script) {
    return process_output(ARGS("sh", "-ec", TEXT("cd %s; %s", scratch_directory(), script)));
}

// Builds tests/support/profiled.c; a name may have directories.
static inline const char *build_profiled(const char *name, const char *flags) {
    shell(TEXT("mkdir -p $(dirname %s); gcc -O2 -D_GNU_SOURCE -I%s -o %s %s %s", name,
               source_file(""), name, source_file("tests/support/profiled.c"), flags));
    return in_scratch(name);
}

static inline const char *build_library(const char *name, const char *function) {
    return build_profiled(name, TEXT("-shared -fPIC -DLIBRARY=%s", function));
}

// The command, in the cgroup from its start.
static inline Arguments in_cgroup(const char *cgroup, Arguments command) {
    cgroup_create(cgroup);
    return join_arguments(ARGS("sh", "-c", "echo $$ >\"$0\" && exec \"$@\"",
                               cgroup_directory(TEXT("%s/cgroup.procs", cgroup))),
                          command);
}

static inline const char *mount_in_scratch(const char *type, const char *name,
                                           const char *options) {
    shell(TEXT("mkdir -p %s", name));
    REQUIRE(mount(type, in_scratch(name), type, 0, options) == 0);
    test_defer(unmount, (void *)in_scratch(name));
    return in_scratch(name);
}

// Samples within exit and execve have no user stack that could be complete.
static inline double complete_share(const char *text) {
    double without = 0;
    for (const char *const *call = ARGS("do_exit", "bprm_execve"); *call; call++)
        without += weight_of(text, TEXT("\\[truncated];*;%s*", *call));
    return (weight_of(text, "*") - weight_of(text, ANY_TRUNCATED)) /
           (weight_of(text, "*") - without);
}

static inline void assert_complete(const char *what, const char *text, double least) {
    print_message("%s: %.2f%% of %.0f samples are complete\n", what, 100 * complete_share(text),
                  weight_of(text, "*") / 1e9 / FAST_PERIOD_SECONDS);
    if (!(complete_share(text) >= least))
        FAIL_TEST("too few; such as:\n%.900s", strstr(text, "[truncated]") ?: text);
}

// Each of the workload's three functions has the share that the program has measured, and has all
// of its callers.
static inline void assert_three_shares(Exporter *exporter, const char *sampler, const char *cgroup,
                                       Process *work, const char *callers) {
    static const char *const three[] = {"profiled_first", "profiled_second", "profiled_third"};
    const char *text = folded(exporter, sampler, cgroup);
    double seconds[3];
    read_measured(work, seconds);
    for (int i = 0; i < 3; i++)
        assert_between(weight_of(text, TEXT("*%s*", three[i])) /
                               weight_of(text, "*profiled_all;*") -
                           seconds[i] / (seconds[0] + seconds[1] + seconds[2]),
                       -0.05, 0.05);
    assert_share(text, TEXT("[!\\[]%sprofiled_all;*profiled_*", callers), "*profiled_[fst]*", 0.98);
    if (text_equal(sampler, "cpu"))
        assert_complete(cgroup, text, 0.98);
}
