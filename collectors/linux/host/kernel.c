#include "collectors/linux/host/kernel.h"

#include "base/file.h"

typedef char Release[128];

static int read_release(const HostPaths *paths, Release release) {
    return file_read_value(release, sizeof(Release), "%s/sys/kernel/osrelease", paths->procfs);
}

static bool is_between(const char *release, const char *first, const char *fixed) {
    return strverscmp(release, first) >= 0 && strverscmp(release, fixed) < 0;
}

bool kernel_mistimes_cgroup_events(const HostPaths *paths) {
    Release release;
    return read_release(paths, release) < 0 || strverscmp(release, "6.2") >= 0;
}

bool kernel_filters_return_probes(const HostPaths *paths) {
#ifndef __x86_64__
    return false;
#endif
    Release release;
    return read_release(paths, release) < 0 || is_between(release, "6.11", "6.12.14") ||
           is_between(release, "6.13", "6.13.3");
}
