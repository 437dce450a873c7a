#include "collectors/core/counting/owner.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/error.h"
#include "collectors/linux/bpf/switch_count.h"
#include "collectors/linux/perf/syscall.h"

void pmu_owner_init(PmuOwner *owner, Limits *limits) {
    *owner = (PmuOwner){.limits = limits, .plan.self_check = self_check_run()};
}

void pmu_owner_free(PmuOwner *owner) {
    table_free(&owner->shared);
}

PmuPlan pmu_begin_plan(const PmuOwner *owner) {
    PmuPlan plan = owner->plan;
    plan.is_in_use = owner->core_groups > 0;
    return plan;
}

// Groups and samplers both have their times in the second and third word.
static int read_times(const PerfGroup *group, Reading *times) {
    uint64_t words[3 + GROUP_MAX_EVENTS];
    ssize_t length = perf_sys_read(group->fds[0], words, sizeof words);
    if (length < (ssize_t)(3 * sizeof *words))
        return length < 0 ? (int)length : -ENODATA;
    *times = (Reading){.enabled_ns = words[1], .running_ns = words[2]};
    return 0;
}

// Whether it took turns since the last call.
static bool has_waited(PerfGroup *rival) {
    Reading now;
    if (read_times(rival, &now) < 0)
        return false;
    Reading interval = reading_since(rival->times, now);
    rival->times = now;
    return now.running_ns > 0 && reading_is_partial(interval);
}

void pmu_commit_plan(PmuOwner *owner, const PmuPlan *plan) {
    owner->plan = *plan;
    owner->took_turns = false;
    PerfGroup *rival = NULL;
    LIST_FOREACH (rival, &owner->rivals, link)
        if (plan->cgroups_take_counters)
            has_waited(rival);
}

bool pmu_took_turns(PmuOwner *owner) {
    PerfGroup *rival = NULL;
    LIST_FOREACH (rival, &owner->rivals, link)
        owner->took_turns = owner->took_turns || has_waited(rival);
    return owner->took_turns;
}

static int allocate(PmuOwner *owner, size_t count, PerfGroup **group) {
    if (!limits_have_descriptors(owner->limits, count))
        return -EMFILE;
    if (!(*group = calloc(1, sizeof **group + count * sizeof(int))))
        return -ENOMEM;
    (*group)->users = 1;
    (*group)->count = count;
    for (size_t i = 0; i < count; i++)
        (*group)->fds[i] = -1;
    owner->limits->event_descriptors_used += count;
    return 0;
}

static void note_on_core_pmu(PmuOwner *owner, PerfGroup *group, TargetKind kind) {
    group->is_counted = kind == TARGET_CPU || kind == TARGET_CGROUP;
    group->is_rival = kind == TARGET_CPU;
    if (group->is_counted)
        owner->core_groups++;
    if (group->is_rival)
        LIST_INSERT_HEAD(&owner->rivals, group, link);
}

static void put_in_dummies(PerfGroup *group, int cpu, PerfSpec *specs) {
    for (size_t i = 0; i < group->count; i++) {
        if (counts_all_switches(&specs[i].attr) && switch_count_read(cpu, &group->switches_seen)) {
            specs[i].attr.config = PERF_COUNT_SW_DUMMY;
            group->dummies |= 1U << i;
        }
    }
}

void pmu_fill_in_dummies(PerfGroup *group, int cpu, Reading *readings) {
    uint32_t now = 0;
    if (group->dummies && switch_count_read(cpu, &now)) {
        group->switches += now - group->switches_seen;
        group->switches_seen = now;
    }
    for (size_t i = 0; i < group->count; i++)
        if (group->dummies >> i & 1)
            readings[i].count = group->switches;
}

int pmu_open_group(PmuOwner *owner, GroupRequest request, PerfTarget target, uint64_t generation,
                   PerfGroup **group) {
    CLEANUP(buffer_free) Buffer key = {0};
    if (target.kind == TARGET_CPU) {
        // No two CPUs have the same generation.
        buffer_printf(&key, "%" PRIu64 " %s", generation, request.key);
        if (key.failed || table_reserve(&owner->shared, 1) < 0)
            return -ENOMEM;
        if ((*group = table_get(&owner->shared, key.data, key.length))) {
            (*group)->users++;
            return 0;
        }
    }

    TRY(allocate(owner, request.count, group));
    PerfSpec specs[GROUP_MAX_EVENTS];
    memcpy(specs, request.specs, request.count * sizeof *specs);
    if (target.kind == TARGET_CPU && !request.multiplexed)
        put_in_dummies(*group, target.cpu, specs);
    int result = perf_group_open(specs, request.count, target, (*group)->fds);
    if (result < 0) {
        pmu_close(owner, group);
        return result;
    }
    if (request.on_core_pmu)
        note_on_core_pmu(owner, *group, target.kind);
    if (key.length > 0) {
        (*group)->shared_as = (char *)buffer_string(&key);
        table_put(&owner->shared, key.data, key.length, *group);
        key = (Buffer){0};
    }
    return 0;
}

int pmu_open_sampler(PmuOwner *owner, const PerfSpec *spec, bool on_core_pmu, int cpu,
                     PerfGroup **group) {
    TRY(allocate(owner, 1, group));
    PerfSpec taken = *spec;
    int fd = perf_open_as_is(&taken, WHOLE_CPU(cpu), -1);
    if (fd == -EINVAL && taken.attr.read_format & PERF_FORMAT_LOST) {
        taken.attr.read_format &= ~(uint64_t)PERF_FORMAT_LOST;
        fd = perf_open_as_is(&taken, WHOLE_CPU(cpu), -1);
    }
    if (fd < 0) {
        pmu_close(owner, group);
        return fd;
    }
    (*group)->fds[0] = fd;
    (*group)->counts_losses = taken.attr.read_format & PERF_FORMAT_LOST;
    if (on_core_pmu)
        note_on_core_pmu(owner, *group, TARGET_CPU);
    return 0;
}

bool pmu_sampler_is_starved(PerfGroup *sampler) {
    if (!sampler || !sampler->is_rival)
        return false;
    Reading now;
    int result = read_times(sampler, &now);
    // A pinned event that has lost its place reads as empty, until it is enabled again.
    if (result == -ENODATA)
        perf_sys_ioctl(sampler->fds[0], PERF_EVENT_IOC_ENABLE, 0);
    if (result < 0)
        return result == -ENODATA;
    if (now.running_ns > sampler->last_run.running_ns)
        sampler->last_run = now;
    uint64_t patience_ns = now.running_ns == 0 ? 50 * NS_PER_MS : NS_PER_SECOND;
    return reading_since(sampler->last_run, now).enabled_ns >= patience_ns;
}

void pmu_close(PmuOwner *owner, PerfGroup **group) {
    PerfGroup *closing = *group;
    *group = NULL;
    if (!closing || --closing->users > 0)
        return;
    if (closing->is_rival) {
        // A BPF map may hold on to it for a moment, and it must not keep its counters meanwhile.
        perf_sys_ioctl(closing->fds[0], PERF_EVENT_IOC_DISABLE, 0);
        LIST_REMOVE(closing, link);
    }
    if (closing->is_counted)
        owner->core_groups--;
    if (closing->shared_as)
        table_remove(&owner->shared, closing->shared_as, strlen(closing->shared_as));
    perf_group_close(closing->fds, closing->count);
    owner->limits->event_descriptors_used -= closing->count;
    free(closing->shared_as);
    free(closing);
}

void pmu_add_key(Buffer *key, const PerfSpec *spec) {
    uint64_t words[sizeof spec->attr / sizeof(uint64_t)];
    memcpy(words, &spec->attr, sizeof words);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (words[i])
            buffer_printf(key, "%zu=%" PRIx64 ",", i, words[i]);
    buffer_add_text(key, spec->is_most_precise ? "P," : "");
    const char *filter = spec->filter ?: "";
    buffer_printf(key, "%zu:%s;", strlen(filter), filter);
}
