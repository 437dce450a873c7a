#include "host/cpus.h"

#include "base/error.h"
#include "base/file.h"

int cpus_read(const HostPaths *paths, const char *which, CpuSet *cpus) {
    char list[16384];
    TRY(file_read_value(list, sizeof list, "%s/devices/system/cpu/%s", paths->sysfs, which));
    return cpuset_parse(list, cpus);
}
