#include "collectors/own_cost.h"

#include "base/log.h"

static int open_events(OwnCost *cost) {
    PerfSpec specs[OWN_EVENTS] = {perf_own_hardware_event(PERF_COUNT_HW_INSTRUCTIONS),
                                  perf_own_hardware_event(PERF_COUNT_HW_CPU_CYCLES)};
    for (size_t i = 0; i < OWN_EVENTS; i++) {
        specs[i].attr.exclude_kernel = cost->user_only;
        mapped_group_request_access(&specs[i].attr);
    }
    return perf_group_open(specs, OWN_EVENTS, OWN_THREAD, cost->fds);
}

void own_cost_open(OwnCost *cost, const Context *context) {
    *cost = (OwnCost){0};
    if (context->self_check.verdict == PMU_IMPLAUSIBLE)
        return;
    int result = open_events(cost);
    cost->user_only = result == -EACCES;
    if (cost->user_only)
        result = open_events(cost);
    if (result < 0)
        return;
    mapped_group_open(&cost->group, cost->fds, OWN_EVENTS);
    mapped_group_read(&cost->group, cost->at_start);
    if (cost->group.verdict == PAGES_UNAVAILABLE)
        log_info("the exporter's own counters are read with read(): the kernel allows no "
                 "user-space reads now (on arm64 set kernel.perf_user_access=1; on x86 they take "
                 "rdpmc=1 in the PMU's sysfs directory and a stable TSC)");
    else if (cost->group.verdict == PAGES_WRONG)
        log_info("the exporter's own counters are read with read(): user-space reads disagreed");
}

void own_cost_close(OwnCost *cost) {
    size_t count = cost->group.count;
    mapped_group_close(&cost->group);
    perf_group_close(cost->fds, count);
}

void own_cost_start(OwnCost *cost) {
    cost->has_started =
        cost->group.count > 0 && mapped_group_read(&cost->group, cost->at_start) == 0;
}

void own_cost_stop(OwnCost *cost) {
    Reading now[OWN_EVENTS];
    if (!cost->has_started || mapped_group_read(&cost->group, now) < 0)
        return;
    for (size_t i = 0; i < OWN_EVENTS; i++) {
        Reading scrape = reading_since(cost->at_start[i], now[i]);
        cost->spent[i].count += scrape.count;
        cost->spent[i].enabled_ns += scrape.enabled_ns;
        cost->spent[i].running_ns += scrape.running_ns;
        meter_advance(&cost->meters[i], cost->spent[i], true, &cost->totals[i]);
        total_settle(&cost->totals[i]);
    }
}

void own_cost_collect(const OwnCost *cost, Snapshot *snapshot) {
    static const FamilySpec families[OWN_EVENTS] = {
        {"perf_event_exporter_scrape_instructions", METRIC_COUNTER, NULL,
         "Instructions that the exporter spent on reading and rendering scrapes."},
        {"perf_event_exporter_scrape_cycles", METRIC_COUNTER, NULL,
         "Cycles that the exporter spent on reading and rendering scrapes."},
    };
    if (cost->group.count == 0)
        return;
    const Labels *mode = LABELS(&snapshot->arena, {"mode", cost->user_only ? "user" : "all"});
    for (size_t i = 0; i < OWN_EVENTS; i++)
        if (!cost->totals[i].starved && !total_never_ran(&cost->totals[i]))
            snapshot_put(snapshot, &families[i], mode, (double)cost->totals[i].scaled);
    collector_put_info(snapshot, "self", "events", cost->group.used_pages ? "rdpmc" : "syscall");
}
