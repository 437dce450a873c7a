#include "collectors/core/counting/target.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

static Context *context_of(const Target *target) {
    return target->counters->owner->context;
}

int target_init(Target *target) {
    TAILQ_INIT(&target->groups);
    target->start_seconds = unix_time_seconds();
    return target_grow(target, target->row_count);
}

int target_grow(Target *target, size_t row_count) {
    if (target->totals && row_count <= target->row_count)
        return 0;
    size_t totals_size = target->counters->columns.count * sizeof(Total);
    size_t series_size = target->counters->series_per_row * sizeof(Series *);
    Total *totals = calloc(1, row_count * (totals_size + series_size) + 1);
    if (!totals)
        return -ENOMEM;
    Series **series = (Series **)(totals + row_count * target->counters->columns.count);
    if (target->totals) {
        memcpy(totals, target->totals, target->row_count * totals_size);
        memcpy(series, target->series, target->row_count * series_size);
        free(target->totals);
    }
    target->totals = totals;
    target->series = series;
    target->row_count = row_count;
    return 0;
}

size_t target_row(const Target *target, int cpu) {
    if (target->row_of_cpu)
        return (size_t)target->row_of_cpu[cpu];
    return target_is_per_cpu(target) ? (size_t)cpu : 0;
}

int group_restart(OpenGroup *group) {
    Reading readings[GROUP_MAX_EVENTS];
    TRY(perf_group_read(group->perf->fds, group->plan->count, readings));
    pmu_fill_in_dummies(group->perf, group->place.cpu, readings);
    for (size_t i = 0; i < group->plan->count; i++)
        if (!(group->plan->snapshots >> i & 1))
            group->meters[i] = (Meter){.base = readings[i], .enabled_ns = readings[i].enabled_ns};
    return 0;
}

int groups_open(OpenGroups *groups, PmuOwner *pmu, const CounterGroup *plan, PerfTarget place,
                uint64_t generation) {
    OpenGroup *group = calloc(1, sizeof *group + plan->count * sizeof(Meter));
    if (!group)
        return -ENOMEM;
    *group = (OpenGroup){.plan = plan, .place = place, .generation = generation};
    GroupRequest request = {.count = plan->count,
                            .specs = plan->specs,
                            .key = plan->key,
                            .on_core_pmu = plan->on_core_pmu,
                            .multiplexed = plan->multiplexed};
    int result = pmu_open_group(pmu, request, place, generation, &group->perf);
    if (result == 0 && group->perf->users > 1)
        result = group_restart(group);
    if (result < 0) {
        pmu_close(pmu, &group->perf);
        free(group);
        return result;
    }
    TAILQ_INSERT_TAIL(groups, group, link);
    return 0;
}

static void close_group(OpenGroups *groups, PmuOwner *pmu, OpenGroup *group) {
    TAILQ_REMOVE(groups, group, link);
    pmu_close(pmu, &group->perf);
    free(group);
}

void groups_close(OpenGroups *groups, PmuOwner *pmu) {
    FOR_EACH_SAFELY (group, next, groups)
        close_group(groups, pmu, group);
}

static const char *event_group_of(const Counters *counters, const CounterGroup *plan) {
    return counters->columns.items[plan->columns[0]].status->group;
}

static void report_read_error(const Counters *counters, const CounterGroup *plan, int code) {
    Instance *owner = counters->owner;
    log_message(owner->read_errors++ == 0 ? LEVEL_WARN : LEVEL_DEBUG,
                "%s collector: can't read the group %s: %s; its totals stand still until it works",
                owner->type->section.name, event_group_of(counters, plan), strerror(-code));
}

// A thread's group is enabled wherever the thread runs, but counts on one kind of core only. So it
// gets the share of that time which it has of the running time on all kinds. A thread's groups
// were opened together, so they are neighbours in the list.
static void share_enabled_time(const Counters *counters, const OpenGroup *group,
                               Reading *readings) {
    const OpenGroup *other = group;
    for (const OpenGroup *before;
         (before = TAILQ_PREV(other, OpenGroups, link)) && before->place.id == group->place.id;)
        other = before;
    uint64_t running_ns = readings[0].running_ns;
    for (; other && other->place.id == group->place.id; other = TAILQ_NEXT(other, link)) {
        Reading theirs[GROUP_MAX_EVENTS];
        if (other != group && other->plan->pmu &&
            text_equal(event_group_of(counters, other->plan),
                       event_group_of(counters, group->plan)) &&
            perf_group_read(other->perf->fds, other->plan->count, theirs) == 0)
            running_ns += theirs[0].running_ns;
    }
    for (size_t i = 0; running_ns > 0 && i < group->plan->count; i++)
        readings[i].enabled_ns = (uint64_t)((unsigned __int128)readings[i].enabled_ns *
                                            readings[i].running_ns / running_ns);
}

static Total *totals_of(const Target *target, const OpenGroup *group) {
    return target_totals(target, target_row(target, group->place.cpu));
}

int target_read_group(Target *target, OpenGroup *group, const Reading *readings) {
    const Counters *counters = target->counters;
    const CounterGroup *plan = group->plan;
    Total *totals = totals_of(target, group);
    Reading taken[GROUP_MAX_EVENTS];
    if (readings) {
        memcpy(taken, readings, plan->count * sizeof *taken);
    } else {
        int result = perf_group_read(group->perf->fds, plan->count, taken);
        if (result < 0) {
            report_read_error(counters, plan, result);
            for (size_t i = 0; result == -ENODATA && i < plan->count; i++)
                totals[plan->columns[i]].opened = totals[plan->columns[i]].stalled = true;
            return result;
        }
        if (counters->follows_threads && counters->columns.items[plan->columns[0]].pmu)
            share_enabled_time(counters, group, taken);
    }
    pmu_fill_in_dummies(group->perf, group->place.cpu, taken);
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->snapshots >> i & 1)
            meter_follow(&group->meters[i], taken[i].count, &totals[plan->columns[i]]);
        else
            meter_advance(&group->meters[i], taken[i], plan->multiplexed,
                          &totals[plan->columns[i]]);
    }
    return 0;
}

int target_read(Target *target) {
    int failure = 0;
    OpenGroup *group = NULL;
    TAILQ_FOREACH (group, &target->groups, link)
        failure = target_read_group(target, group, NULL) ?: failure;
    return failure;
}

// A level that is no longer read leaves its sum.
static void end_group(Target *target, OpenGroup *group) {
    const CounterGroup *plan = group->plan;
    if (target->totals)
        target_read_group(target, group, NULL);
    for (size_t i = 0; target->totals && i < plan->count; i++)
        if (plan->snapshots >> i & 1)
            meter_follow(&group->meters[i], 0, &totals_of(target, group)[plan->columns[i]]);
    close_group(&target->groups, context_of(target)->pmu, group);
}

void target_close_groups(Target *target) {
    FOR_EACH_SAFELY (group, next, &target->groups)
        end_group(target, group);
}

void target_take_over(Target *target, Target *old) {
    FOR_EACH_SAFELY (group, next, &old->groups) {
        if (!group->plan->successor || group->plan->snapshots) {
            end_group(old, group);
            continue;
        }
        if (old->totals)
            target_read_group(old, group, NULL);
        group->plan = group->plan->successor;
        TAILQ_REMOVE(&old->groups, group, link);
        TAILQ_INSERT_TAIL(&target->groups, group, link);
    }
}

size_t target_prune(Target *target, const CpuSet *cpus) {
    const CpuWatch *watch = &context_of(target)->cpus;
    size_t descriptors = 0;
    FOR_EACH_CPU (cpu, &watch->online)
        if (cpuset_has(cpus, cpu))
            descriptors += counters_on_cpu(target->counters, target->kind, cpu);
    FOR_EACH_SAFELY (group, next, &target->groups) {
        int cpu = group->place.cpu;
        if (group->generation != watch->slots[cpu].generation || !cpuset_has(cpus, cpu) ||
            !counter_group_covers(group->plan, cpu))
            end_group(target, group);
        else
            descriptors -= group->plan->count;
    }
    return descriptors;
}

int target_open(Target *target, const CpuSet *cpus, int cgroup_fd) {
    Context *context = context_of(target);
    const Counters *counters = target->counters;
    CLEANUP(arena_free) Arena arena = {0};
    bool *is_open = arena_alloc(&arena, (size_t)context->cpus.slot_count * counters->groups.count);
    if (!is_open)
        return -ENOMEM;
    OpenGroup *group = NULL;
    TAILQ_FOREACH (group, &target->groups, link)
        is_open[(size_t)group->place.cpu * counters->groups.count +
                (size_t)(group->plan - counters->groups.items)] = true;

    int failure = 0;
    FOR_EACH_CPU (cpu, &context->cpus.online) {
        const bool *has_group = is_open + (size_t)cpu * counters->groups.count;
        FOR_EACH (plan, counters->groups) {
            if (*has_group++ || plan->kind != target->kind || !cpuset_has(cpus, cpu) ||
                !counter_group_covers(plan, cpu))
                continue;
            int result =
                groups_open(&target->groups, context->pmu, plan,
                            (PerfTarget){.kind = target->kind, .cpu = cpu, .id = cgroup_fd},
                            context->cpus.slots[cpu].generation);
            bool has_gone_offline = result == -ENODEV;
            // A unit's mask names every socket, also those on which it is fused off.
            bool socket_lacks_it = result == -EINVAL && counters->is_uncore;
            if (result == 0 || has_gone_offline || socket_lacks_it)
                continue;
            failure = result;
            for (size_t i = 0; counters->is_uncore && i < plan->count; i++)
                target_totals(target, target_row(target, cpu))[plan->columns[i]].is_incomplete =
                    true;
        }
    }
    return failure;
}

bool target_covers(const Target *target, int cpu) {
    size_t descriptors = 0;
    OpenGroup *group = NULL;
    TAILQ_FOREACH (group, &target->groups, link)
        descriptors += group->place.cpu == cpu ? group->plan->count : 0;
    return descriptors == counters_on_cpu(target->counters, target->kind, cpu);
}
