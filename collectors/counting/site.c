#include "counting/site.h"

#include <stdlib.h>

#include "base/log.h"

static void release(const Counters *counters, Site *site) {
    perf_group_close(site->fds, counters->counter_count);
    counters->owner->context->limits.event_descriptors_used -= counters->counter_count;
    free(site);
}

int site_open(const Counters *counters, PerfTarget target, Site **site) {
    Limits *limits = &counters->owner->context->limits;
    size_t count = counters->counter_count;
    if (!limits_have_descriptors(limits, count))
        return -EMFILE;
    Site *opened = calloc(1, sizeof *opened + count * (sizeof(Meter) + sizeof(int)));
    if (!opened)
        return -ENOMEM;
    limits->event_descriptors_used += count;
    opened->fds = (int *)(opened->meters + count);
    for (size_t i = 0; i < count; i++)
        opened->fds[i] = -1;
    FOR_EACH (group, counters->groups) {
        int result =
            perf_group_open(group->specs, group->count, target, opened->fds + group->first);
        if (result < 0) {
            release(counters, opened);
            return result;
        }
    }
    *site = opened;
    return 0;
}

static void report_read_error(const Counters *counters, const CounterGroup *group, int code) {
    Instance *owner = counters->owner;
    log_message(owner->read_errors++ == 0 ? LEVEL_WARN : LEVEL_DEBUG,
                "%s collector: can't read the group %s: %s; its totals stand still until it works",
                owner->type->name, counters->columns.items[group->columns[0]].status->group,
                strerror(-code));
}

void site_advance(Site *site, const CounterGroup *group, const Reading *readings, Total *totals) {
    if (site->fds[group->first] < 0)
        return;
    for (size_t i = 0; i < group->count; i++)
        meter_advance(&site->meters[group->first + i], readings[i], group->multiplexed,
                      &totals[group->columns[i]]);
}

int site_read(const Counters *counters, Site *site, Total *totals) {
    int failure = 0;
    FOR_EACH (group, counters->groups) {
        Reading readings[GROUP_MAX_EVENTS];
        int result = perf_group_read(site->fds + group->first, group->count, readings);
        if (result < 0) {
            report_read_error(counters, group, result);
            failure = result;
            continue;
        }
        site_advance(site, group, readings, totals);
    }
    return failure;
}

void site_close(const Counters *counters, Site *site, Total *totals) {
    site_read(counters, site, totals);
    release(counters, site);
}
