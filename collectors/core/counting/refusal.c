#include "collectors/core/counting/refusal.h"

#include <inttypes.h>
#include <linux/capability.h>

#include "base/file.h"
#include "base/text.h"
#include "collectors/linux/events/fields.h"
#include "collectors/linux/host/self.h"

#define GRANT(capability, short_name)                                                              \
    "grant CAP_" capability " (setcap cap_" short_name "=ep on the program, "                      \
    "AmbientCapabilities= in a systemd unit, --cap-add " capability " for a container)"

static bool has_perf_capability(void) {
    return self_has_capability(CAP_PERFMON) || self_has_capability(CAP_SYS_ADMIN);
}

static void explain_access(const HostPaths *paths, Error *reason) {
    long level = 2;
    file_read_integer(&level, "%s/sys/kernel/perf_event_paranoid", paths->procfs);
    if (level > 2 && !self_has_capability(CAP_SYS_ADMIN))
        error_format(reason,
                     "kernel.perf_event_paranoid is %ld, which on Debian and Ubuntu admits only "
                     "CAP_SYS_ADMIN; run 'sysctl -w kernel.perf_event_paranoid=2' and " GRANT(
                         "PERFMON", "perfmon") ", or grant CAP_SYS_ADMIN",
                     level);
    else if (level > 0 && !has_perf_capability())
        error_format(reason,
                     "kernel.perf_event_paranoid is %ld and the process lacks CAP_PERFMON; " GRANT(
                         "PERFMON", "perfmon") ", or run as root",
                     level);
    else
        error_format(reason, "access is denied although the paranoid level and capabilities allow "
                             "it; check the SELinux or AppArmor policy, and that CAP_PERFMON is "
                             "held in the host's user namespace");
}

static void explain_permission(Error *reason) {
    if (has_perf_capability())
        error_format(reason, "perf_event_open is blocked although the capability is held, most "
                             "likely by a seccomp filter; allow that system call in the "
                             "container's profile or the unit's SystemCallFilter=");
    else
        error_format(reason, "not permitted without CAP_PERFMON, which container seccomp profiles "
                             "also ask for; " GRANT("PERFMON", "perfmon"));
}

static bool has_hardware_pmu(void) {
    PerfSpec cycles = perf_own_hardware_event(PERF_COUNT_HW_CPU_CYCLES);
    CLEANUP(close_fd) int fd = perf_open(&cycles, OWN_THREAD, -1);
    return fd != -ENOENT && fd != -EOPNOTSUPP && fd != -ENODEV;
}

static void explain_missing(const PerfSpec *spec, Error *reason) {
    uint32_t type = spec->attr.type;
    bool on_core =
        type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW;
    if (on_core && !has_hardware_pmu())
        error_format(reason, NO_PMU_REASON);
    else
        error_format(reason, "this CPU or kernel doesn't offer the event in this form; pick "
                             "another one, or drop its modifiers");
}

static const char *describe_failure(int code) {
    switch (code) {
    case -EMFILE:
    case -ENFILE:
        return "out of file descriptors; raise the limit (ulimit -n, LimitNOFILE=)";
    case -EBADMSG:
        return "the kernel rejects the filter; write it as in (fd > 2 && comm == \"java\"), and "
               "see that its parentheses and quotes are closed";
    case -EBUSY:
        return "another program has the PMU to itself; stop it and restart the exporter";
    case -ENOSPC:
        return "all hardware breakpoints are taken; use fewer";
    default:
        return NULL;
    }
}

EventState refusal_explain(const HostPaths *paths, const PerfSpec *spec, int code, Error *reason) {
    switch (code) {
    case -EACCES:
        explain_access(paths, reason);
        return STATE_DENIED;
    case -EPERM:
        explain_permission(reason);
        return STATE_DENIED;
    case -ENOENT:
    case -ENODEV:
    case -ENXIO:
    case -EOPNOTSUPP:
    case -EINVAL:
        explain_missing(spec, reason);
        return STATE_UNSUPPORTED;
    case -ENOSYS:
        error_format(reason, "this kernel or sandbox has no perf_event_open; use a kernel with "
                             "CONFIG_PERF_EVENTS, and a runtime other than gVisor");
        return STATE_UNSUPPORTED;
    default:
        error_format(reason, "%s", describe_failure(code) ?: strerror(-code));
        return STATE_FAILED;
    }
}

EventState refusal_explain_event(const HostPaths *paths, const Event *event, const PerfSpec *spec,
                                 int code, Error *reason) {
    EventState state = refusal_explain(paths, spec, code, reason);
    if (code == -EBADMSG)
        filter_explain(event, reason);
    return state;
}

static bool lacks_schedstats(const HostPaths *paths, const Event *event) {
    long enabled = 1;
    if (text_after(event->text, "sched:sched_stat_") && !text_ends_with(event->text, "_runtime"))
        file_read_integer(&enabled, "%s/sys/kernel/sched_schedstats", paths->procfs);
    return !enabled;
}

EventState refusal_vet(const HostPaths *paths, const SelfCheck *check, const Event *event,
                       Error *reason) {
    if (lacks_schedstats(paths, event)) {
        error_format(
            reason,
            "the event fires only with schedstats; run 'sysctl -w kernel.sched_schedstats=1'");
        return STATE_UNSUPPORTED;
    }
    if (check->outcome == PMU_IMPLAUSIBLE && event->encodings.count > 0 &&
        event->encodings.items[0].kind == PMU_CORE) {
        error_format(reason,
                     "the PMU counted %" PRIu64 " instructions for a loop of %" PRIu64
                     "; use a hypervisor or instance type with a working virtual PMU",
                     check->counted, check->expected);
        return STATE_IMPLAUSIBLE;
    }
    return STATE_COUNTING;
}
