// A cgroup subtree of the test's own, and work of known cost to run in it.
#pragma once

#include "support/process.h"

// Ends the program unless it runs as root: as a skip, or under TEST_MUST_RUN as a failure.
void require_root(void);

// The subtree's directory, and its path within the hierarchy.
const char *sandbox_directory(void);
const char *sandbox_path(void);

// Paths start with a slash and are relative to the subtree. Parents are made as needed.
const char *cgroup_directory(const char *path);
void cgroup_create(const char *path);
void cgroup_remove(const char *path);
// With all below it, in any hierarchy.
void cgroup_remove_directory(void *directory);

// Creates PREFIX0, PREFIX1 and so on; the second removes them.
void cgroups_create(const char *prefix, int count);
void cgroups_remove(const char *prefix, int count);

enum { ANY_CPU = -1 };

// Runs tests/support/workload.c with the given action; `cgroup` may be NULL.
Process *work_start(const char *cgroup, int cpu, Arguments action);

// What the workload's process used while in the cgroup, by its own account.
typedef struct {
    double cpu_seconds;
    double switches;
    double wall_seconds;
} Usage;

Usage work_finish(Process *work);
#define WORK(cgroup, cpu, ...) work_finish(work_start(cgroup, cpu, ARGS(__VA_ARGS__)))

// Time that the hypervisor and interrupts took from all CPUs. perf's clocks include it, while the
// scheduler's may not. It moves in ticks of 10 ms.
double stolen_seconds(void);
int online_cpus(void);

// Whether this is the emulated machine of ./dev test vm.
static inline bool in_guest(void) {
    return getenv("TEST_IN_GUEST");
}

// Moves this program into a private mount namespace that has tracefs.
void require_tracefs(void);

// Skips the case. In the guest, which has all that the tests need, it fails instead.
void skip_because(const char *reason);

// Returns its directory, which lies outside the sandbox. The limit is such as "64M".
const char *cgroup_create_with_memory_limit(const char *limit);
