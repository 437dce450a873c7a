#include "collectors/core/counting/own_cost.h"

#include "base/log.h"
#include "collectors/core/store/status.h"

static bool is_starved(const Total *total) {
    return total->starved || total_never_ran(total);
}

static int open_events(OwnCost *cost) {
    PerfSpec specs[OWN_EVENTS] = {perf_own_hardware_event(PERF_COUNT_HW_INSTRUCTIONS),
                                  perf_own_hardware_event(PERF_COUNT_HW_CPU_CYCLES)};
    for (size_t i = 0; i < OWN_EVENTS; i++) {
        specs[i].attr.exclude_kernel = cost->user_only;
        mapped_group_request_access(&specs[i].attr);
    }
    GroupRequest request = {.count = OWN_EVENTS, .specs = specs, .key = "", .on_core_pmu = true};
    return pmu_open_group(cost->pmu, request, OWN_THREAD, 0, &cost->perf);
}

void own_cost_open(OwnCost *cost, PmuOwner *pmu) {
    *cost = (OwnCost){.pmu = pmu};
    if (pmu->plan.self_check.outcome == PMU_IMPLAUSIBLE)
        return;
    int result = open_events(cost);
    cost->user_only = result == -EACCES;
    if (cost->user_only)
        result = open_events(cost);
    if (result < 0)
        return;
    mapped_group_open(&cost->group, cost->perf->fds, OWN_EVENTS);
    mapped_group_read(&cost->group, cost->at_start);
    if (cost->group.trust == PAGES_UNAVAILABLE)
        log_info("the exporter's own counters are read with read(): the kernel allows no "
                 "user-space reads now (on arm64 set kernel.perf_user_access=1; on x86 they take "
                 "rdpmc=1 in the PMU's sysfs directory and a stable TSC)");
    else if (cost->group.trust == PAGES_WRONG)
        log_info("the exporter's own counters are read with read(): user-space reads disagreed");
}

void own_cost_close(OwnCost *cost) {
    mapped_group_close(&cost->group);
    pmu_close(cost->pmu, &cost->perf);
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
    if (is_starved(&cost->totals[0]) && !cost->has_told_starvation) {
        cost->has_told_starvation = true;
        log_info("the exporter's own instructions and cycles are not counted, since the other "
                 "events leave no two counters free; those events are not affected");
    }
}

void own_cost_describe(const OwnCost *cost, Store *facts) {
    static const FamilySpec families[OWN_EVENTS] = {
        {.name = "perf_event_exporter_scrape_instructions",
         .type = METRIC_COUNTER,
         .help = "Instructions that the exporter spent on reading and rendering scrapes."},
        {.name = "perf_event_exporter_scrape_cycles",
         .type = METRIC_COUNTER,
         .help = "Cycles that the exporter spent on reading and rendering scrapes."},
    };
    static const char *const events[OWN_EVENTS] = {"instructions", "cycles"};
    for (size_t i = 0; cost->perf && i < OWN_EVENTS; i++) {
        EventStatus status = {.event = events[i], .group = "own_cost", .state = STATE_STARVED};
        if (!is_starved(&cost->totals[i])) {
            status.state = cost->user_only ? STATE_USER_ONLY : STATE_COUNTING;
            store_put(facts, &families[i], LABELS({"mode", cost->user_only ? "user" : "all"}),
                      cost->totals[i].scaled);
        }
        status_describe(&status, "self", facts);
    }
}
