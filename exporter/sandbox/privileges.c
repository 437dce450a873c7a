#include "exporter/sandbox/privileges.h"

#include <ctype.h>
#include <sys/capability.h>

#include "base/log.h"
#include "collectors/core/registry.h"
#include "collectors/linux/bpf/object.h"
#include "collectors/linux/host/cpus.h"
#include "collectors/linux/host/mounts.h"
#include "collectors/linux/perf/group.h"

#define BASICS (CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_BPF))

static bool are_own_files_closed(const Privileges *privileges, const HostPaths *paths) {
    if (paths->event_tables && file_try("%s", paths->event_tables) == -EACCES)
        return true;
    if (privileges->config_file && file_try("%s", privileges->config_file) == -EACCES)
        return true;
    FOR_EACH (file, *privileges->web_files)
        if (file_try("%s", *file) == -EACCES)
            return true;
    return false;
}

// As under Debian's paranoid level 3, or where CAP_PERFMON is unknown or wasn't granted.
static bool is_perf_denied(const HostPaths *paths, const Config *config) {
    CpuSet online = {0};
    cpus_read(paths, "online", &online);
    online = cpuset_without(&online, &config->excluded_cpus);
    PerfSpec dummy = {.attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}};
    PerfTarget first_cpu = {.kind = TARGET_CPU, .cpu = cpuset_next(&online, 0), .id = -1};
    CLEANUP(close_fd) int fd = perf_open(&dummy, first_cpu, -1);
    return fd == -EACCES;
}

// Tries the real things with the basic capabilities alone.
static Capabilities find_needs(const Privileges *privileges, const Config *config,
                               const Catalog *catalog) {
    Capabilities granted = privileges->granted;
    self_use_capabilities(BASICS, false);
    Catalog as_seen = *catalog;
    as_seen.tracefs_error =
        mounts_find_tracefs(catalog->paths, as_seen.tracefs, &as_seen.tracefs_problem);
    Capabilities needed =
        CAPABILITY(CAP_PERFMON) | registry_needs(config, &as_seen, !privileges->needed);
    if (are_own_files_closed(privileges, catalog->paths))
        needed |= CAPABILITY(CAP_DAC_READ_SEARCH);

    // Greater capabilities stand in for lesser ones that weren't granted.
    bool lacks_bpf = needed & CAPABILITY(CAP_BPF) && (granted & BASICS) != BASICS;
    if (is_perf_denied(catalog->paths, config) ||
        (lacks_bpf && granted & CAPABILITY(CAP_SYS_ADMIN)))
        needed |= CAPABILITY(CAP_SYS_ADMIN);
    if (needed & ~granted & CAPABILITY(CAP_DAC_READ_SEARCH) &&
        granted & CAPABILITY(CAP_DAC_OVERRIDE))
        needed = (needed & ~CAPABILITY(CAP_DAC_READ_SEARCH)) | CAPABILITY(CAP_DAC_OVERRIDE);
    self_use_capabilities(ALL_CAPABILITIES, false);
    return needed;
}

static const char *list_names(Capabilities capabilities, Buffer *names) {
    for (int number = 0; number < cap_max_bits(); number++) {
        char *name = capabilities & CAPABILITY(number) ? cap_to_name(number) : NULL;
        for (char *letter = name; letter && *letter; letter++)
            *letter = (char)toupper(*letter);
        if (name)
            buffer_add_item(names, name);
        cap_free(name);
    }
    return capabilities ? buffer_string(names) : "none";
}

int privileges_drop(Privileges *privileges, const Config *config, const Catalog *catalog,
                    Error *error) {
    privileges->granted = self_capabilities();
    privileges->needed = find_needs(privileges, config, catalog);
    if (HAVE_BPF && privileges->needed & CAPABILITY(CAP_BPF))
        bpf_lift_memory_limit();
    int result = self_use_capabilities(privileges->needed, true);
    if (result < 0)
        return FAIL(error, result, "can't give up capabilities: %s; allow the system call capset",
                    strerror(-result));
    CLEANUP(buffer_free) Buffer names = {0};
    log_info("capabilities kept: %s", list_names(self_capabilities(), &names));
    return 0;
}

int privileges_check(const Privileges *privileges, const Config *running, const Config *config,
                     const Catalog *catalog, Error *error) {
    // Without CAP_IPC_LOCK the rings are only smaller.
    Capabilities missing = find_needs(privileges, config, catalog) &
                           ~find_needs(privileges, running, catalog) & ~privileges->needed &
                           ~CAPABILITY(CAP_IPC_LOCK);
    if (!missing)
        return 0;
    CLEANUP(buffer_free) Buffer names = {0};
    return FAIL(error, -EPERM,
                "restart required: the new config needs %s, which the exporter doesn't hold",
                list_names(missing, &names));
}
