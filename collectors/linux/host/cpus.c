#include "collectors/linux/host/cpus.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

int cpus_read(const HostPaths *paths, const char *which, CpuSet *cpus) {
    char list[16384];
    TRY(file_read_value(list, sizeof list, "%s/devices/system/cpu/%s", paths->sysfs, which));
    return cpuset_parse(list, cpus);
}

int cpus_locate(const HostPaths *paths, int cpu, CpuPlace *place) {
    *place = (CpuPlace){0};
    file_read_integer(&place->die, "%s/devices/system/cpu/cpu%d/topology/die_id", paths->sysfs,
                      cpu);
    return file_read_integer(&place->socket,
                             "%s/devices/system/cpu/cpu%d/topology/physical_package_id",
                             paths->sysfs, cpu);
}

CpuTimes cpus_read_times(const HostPaths *paths) {
    enum { USER, NICE, SYSTEM, IDLE, IOWAIT, IRQ, SOFTIRQ, STEAL, FIELDS };
    const CpuTimes unknown = {.busy_seconds = NAN, .stolen_seconds = NAN};
    char path[PATH_MAX];
    char start[256] = ""; // of the file, whose first line has the sums
    CLEANUP(close_fd)
    int fd = path_format(path, "%s/stat", paths->procfs) == 0 ? file_open(path) : -1;
    if (fd < 0 || read(fd, start, sizeof start - 1) < 0 || !text_after(start, "cpu "))
        return unknown;
    double seconds[FIELDS];
    char *rest = start + strlen("cpu ");
    for (size_t i = 0; i < FIELDS; i++) {
        const char *field = rest;
        seconds[i] = (double)strtoull(field, &rest, 10) / (double)sysconf(_SC_CLK_TCK);
        if (rest == field)
            return unknown;
    }
    return (CpuTimes){.busy_seconds = seconds[USER] + seconds[NICE] + seconds[SYSTEM] +
                                      seconds[IRQ] + seconds[SOFTIRQ],
                      .stolen_seconds = seconds[STEAL]};
}
