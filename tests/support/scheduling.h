// For tests of the scheduler collector.
#pragma once

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "support/exporter.h"

#define SCHEDULER_CONFIG "collectors: {scheduler: {enabled: true}, cgroup: {warm_up: 0s}}"

static inline double waited(const Exposition *exposition, const char *cgroup) {
    return metric(exposition, "perf_cgroup_runqueue_wait_seconds_sum{cgroup='%s'}", cgroup);
}

// It goes before all ordinary tasks of the machine, which would add waits of their own.
static inline Process *work_urgently(const char *cgroup, Arguments action) {
    Process *work = work_start(cgroup, online_cpus() - 1, action);
    REQUIRE(setpriority(PRIO_PROCESS, work->pid, -20) == 0);
    return work;
}

static inline void wait_until_stopped(const Process *work) {
    REQUIRE(waitid(P_PID, work->pid, &(siginfo_t){0}, WSTOPPED) == 0);
}

// Limits the test to that share of a CPU. Returns the directory to join for it, which on a hybrid
// host is in another hierarchy.
static inline const char *give_quota(const char *cgroup, int percent) {
    const char *v1 = TEXT("/sys/fs/cgroup/cpu%s", sandbox_path());
    if (mkdir(v1, 0755) == 0) {
        test_defer(cgroup_remove_directory, (void *)v1);
        write_text(TEXT("%s/cpu.cfs_quota_us", v1), TEXT("%d000", percent));
        write_text(TEXT("%s/cpu.shares", v1), "100000");
        return v1;
    }
    const char *controllers = TEXT("%s/cgroup.controllers", sandbox_directory());
    if (access(controllers, F_OK) < 0 || !strstr(read_text(controllers), "cpu"))
        skip_because("the cpu controller isn't enabled");
    write_text(TEXT("%s/cpu.max", sandbox_directory()), TEXT("%d000 100000", percent));
    write_text(TEXT("%s/cpu.weight", sandbox_directory()), "10000");
    return cgroup_directory(cgroup);
}
