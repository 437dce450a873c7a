#include "exporter/process_metrics.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "collectors/linux/host/self.h"

static double start_time_seconds;

__attribute__((constructor)) static void note_start_time(void) {
    start_time_seconds = unix_time_seconds();
}

static void put_gauge(Store *facts, const char *name, const char *unit, const char *help,
                      double value) {
    store_put(facts, &(FamilySpec){name, METRIC_GAUGE, unit, .help = help}, NO_LABELS, value);
}

static void put_memory(Store *facts) {
    char pages[128];
    if (file_read_value(pages, sizeof pages, "/proc/self/statm") < 0)
        return;
    double page_bytes = (double)sysconf(_SC_PAGESIZE);
    char *resident = NULL;
    put_gauge(facts, "process_virtual_memory_bytes", "bytes", "Virtual memory size in bytes.",
              strtod(pages, &resident) * page_bytes);
    put_gauge(facts, "process_resident_memory_bytes", "bytes", "Resident memory size in bytes.",
              strtod(resident, NULL) * page_bytes);
}

static void put_descriptors(Store *facts) {
    size_t open = self_open_descriptors();
    if (open > 0)
        put_gauge(facts, "process_open_fds", NULL, "Number of open file descriptors.",
                  (double)open);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        put_gauge(facts, "process_max_fds", NULL, "Maximum number of open file descriptors.",
                  (double)limit.rlim_cur);
}

void process_metrics_describe(Store *facts) {
    static const FamilySpec build = {"perf_event_exporter_build_info", METRIC_GAUGE,
                                     .help = "The exporter's version."};
    static const FamilySpec cpu = {"process_cpu_seconds", METRIC_COUNTER, "seconds",
                                   .help = "Total user and system CPU time spent in seconds."};
    store_put(facts, &build, LABELS({"version", EXPORTER_VERSION}), 1);
    store_put(facts, &cpu, NO_LABELS, ns_to_seconds(clock_ns(CLOCK_PROCESS_CPUTIME_ID)));
    put_gauge(facts, "process_start_time_seconds", "seconds",
              "Start time of the process since unix epoch in seconds.", start_time_seconds);
    put_memory(facts);
    put_descriptors(facts);
}
