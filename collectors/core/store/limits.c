#include "collectors/core/store/limits.h"

#include <sys/resource.h>

#include "base/log.h"
#include "collectors/linux/host/self.h"

enum { MAX_CONNECTIONS = 1024, FILES_RESERVE = 16 };

static size_t reserve_under(size_t descriptor_limit) {
    return MIN(MAX(descriptor_limit / 4, FILES_RESERVE + 4), MAX_CONNECTIONS + FILES_RESERVE);
}

void limits_raise_descriptors(void) {
    struct rlimit files = {0};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

void limits_init(Limits *limits) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    size_t reserve = reserve_under(files.rlim_cur);
    size_t open = self_open_descriptors();
    *limits = (Limits){.descriptor_limit = files.rlim_cur,
                       .other_descriptors = open,
                       .event_descriptors = MAX(files.rlim_cur, reserve + open) - (reserve + open),
                       .max_connections = reserve - FILES_RESERVE};
}

void limits_hold(Limits *limits, LimitKind *held_by, LimitKind kind) {
    if (*held_by == kind)
        return;
    if (*held_by != LIMIT_NONE)
        limits->kinds[*held_by].holding--;
    if (kind != LIMIT_NONE) {
        limits->kinds[kind].holding++;
        limits->kinds[kind].dropped++;
    }
    *held_by = kind;
}

size_t limits_descriptors_needed(const Limits *limits, size_t more) {
    size_t open = limits->other_descriptors + limits->event_descriptors_used + more;
    size_t needed = open;
    while (needed < open + reserve_under(needed))
        needed++;
    return needed;
}

void limits_describe(const Limits *limits, Store *facts) {
    static const char *const names[LIMIT_KINDS] = {[LIMIT_CGROUPS] = "cgroups",
                                                   [LIMIT_SERIES] = "series",
                                                   [LIMIT_DESCRIPTORS] = "descriptors",
                                                   [LIMIT_CONNECTIONS] = "connections",
                                                   [LIMIT_BPF_MAP] = "bpf_map"};
    static const FamilySpec reached = {.name = "perf_event_exporter_limit_reached",
                                       .type = METRIC_GAUGE,
                                       .help = "1 while the limit keeps something out."};
    static const FamilySpec dropped = {.name = "perf_event_exporter_dropped",
                                       .type = METRIC_COUNTER,
                                       .help = "Things that the limit has turned away."};
    for (size_t kind = LIMIT_NONE + 1; kind < LIMIT_KINDS; kind++) {
        LabelList labels = LABELS({"limit", names[kind]});
        store_put(facts, &reached, labels, limits->kinds[kind].holding > 0);
        store_put(facts, &dropped, labels, (double)limits->kinds[kind].dropped);
    }
    store_put(facts, &dropped, LABELS({"limit", "log"}), (double)log_dropped_lines());
}
