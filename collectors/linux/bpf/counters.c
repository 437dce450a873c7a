#include "collectors/linux/bpf/counters.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"
#include "collectors/linux/bpf/switch_count.h"
#include "collectors/linux/perf/syscall.h"

static const unsigned char program[] = {
#include "counters.bpf.inc"
};

static const unsigned char program_with_cast[] = {
#include "counters_cast.bpf.inc"
};

static const unsigned char times_trial[] = {
#include "times_trial.bpf.inc"
};

// One counter on one CPU.
typedef struct BpfEvent {
    int fd;
    uint64_t id;     // the kernel's, since descriptors are reused; 0 if the CPU lacks the counter
    Reading checked; // of a leader, by has_taken_turns
} BpfEvent;

// The verifier answers EINVAL to a helper that it doesn't have.
int bpf_counters_can_scale(Error *error) {
    CLEANUP(object_close) BpfObject object = {0};
    TRY(object_open(&object, times_trial, sizeof times_trial, error));
    int result = object_load(&object, error);
    if (result == -EINVAL)
        return false;
    return result < 0 ? result : true;
}

// The kernel adds each hit to such an event at once. Clocks and hardware are brought up to date
// only when they are read.
static bool is_plain(const struct perf_event_attr *attr) {
    bool is_clock =
        attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK;
    return attr->type == PERF_TYPE_TRACEPOINT || (attr->type == PERF_TYPE_SOFTWARE && !is_clock);
}

bool bpf_counters_add_group(BpfCounters *counters, const PerfSpec *specs, size_t size,
                            bool can_multiplex) {
    if (counters->counter_count + size > MAX_BPF_COUNTERS)
        return false;
    BpfGroup *group = &counters->groups[counters->group_count++];
    *group = (BpfGroup){
        .size = size, .can_multiplex = can_multiplex, .first_counter = counters->counter_count};
    for (size_t i = 0; i < size; i++) {
        const struct perf_event_attr *attr = &specs[i].attr;
        uint64_t bit = UINT64_C(1) << (group->first_counter + i);
        if (is_plain(attr))
            counters->plain_counters |= bit;
        if (!can_multiplex && attr->type == PERF_TYPE_SOFTWARE &&
            attr->config == PERF_COUNT_SW_CPU_CLOCK)
            counters->clock_counters |= bit;
        if (!can_multiplex && counts_all_switches(attr))
            counters->switch_counters |= bit;
    }
    counters->counter_count += size;
    return true;
}

// A timed group's times lie between its leader and the other members.
static size_t word_of(const BpfGroup *group, size_t member) {
    return group->first_word + member + (group->is_timed && member > 0 ? 2 : 0);
}

static void take_row(void *data, uint64_t cgroup_id, int cpu, const void *row) {
    const BpfCounters *counters = data;
    const uint64_t *words = row;
    for (size_t i = 0; i < counters->group_count; i++) {
        const BpfGroup *group = &counters->groups[i];
        uint64_t enabled_ns = words[group->is_timed ? group->first_word + 1 : 0];
        uint64_t running_ns = words[group->is_timed ? group->first_word + 2 : 0];
        Reading deltas[GROUP_MAX_EVENTS];
        for (size_t member = 0; member < group->size; member++)
            deltas[member] = (Reading){.count = words[word_of(group, member)],
                                       .enabled_ns = enabled_ns,
                                       .running_ns = running_ns};
        counters->on_count(counters->data, cgroup_id, cpu, i, deltas);
    }
}

// Only a group that can lose the PMU needs times of its own, and only its leader is asked for them.
static ProgramSettings lay_out_row(BpfCounters *counters, bool can_scale) {
    static atomic_uint_fast64_t generations;
    ProgramSettings settings = {.row_words = 1,
                                .generation = ++generations,
                                .plain_counters = counters->plain_counters,
                                .clock_counters = counters->clock_counters,
                                .switch_counters = counters->switch_counters,
                                .counter_count = counters->counter_count};
    for (size_t i = 0; i < counters->group_count; i++) {
        BpfGroup *group = &counters->groups[i];
        group->is_timed = group->can_multiplex && can_scale;
        group->first_word = settings.row_words;
        settings.row_words = (uint32_t)word_of(group, group->size);
        if (group->is_timed)
            settings.timed_counters |= UINT64_C(1) << group->first_counter;
        for (size_t member = 0; member < group->size; member++) {
            if (counters->switch_counters >> (group->first_counter + member) & 1) {
                settings.switch_word = word_of(group, member);
                settings.switch_counter = group->first_counter + member;
            }
        }
    }
    return settings;
}

static int try_loading(BpfCounters *counters, CgroupSet *set, BpfCode code,
                       ProgramSettings settings, const BpfScheduler *scheduler, Error *error) {
    CgroupMap *map = &counters->map;
    cgroup_map_close(map);
    counters->scheduler_id = scheduler ? scheduler->id : 0;
    if (scheduler)
        bpf_scheduler_configure(scheduler, &settings);
    TRY(cgroup_map_open(map, set, "counter", code, settings, error));
    map->on_row = take_row;
    map->data = counters;
    uint32_t keys = (uint32_t)((size_t)counters->cpu_count * counters->counter_count);
    bpf_map__set_max_entries(object_map(&map->object, "counters"), keys);
    bpf_map__set_max_entries(object_map(&map->object, "count_addresses"), keys);
    object_leave_out(&map->object, scheduler ? "on_switch" : "on_switch_for_both");
    int result = bpf_scheduler_share(scheduler, &map->object);
    TRY(result < 0 ? object_explain(result, error) : cgroup_map_load(map, error));
    switch_count_offer(object_program(&map->object, "count_switches"));
    return 0;
}

int bpf_counters_load(BpfCounters *counters, CgroupSet *set, int cpu_count, bool can_scale,
                      const BpfScheduler *scheduler, Error *error) {
    counters->events = calloc((size_t)cpu_count, sizeof(BpfEvent *));
    if (!counters->events)
        return FAIL_NO_MEMORY(error);
    counters->cpu_count = cpu_count;
    ProgramSettings settings = lay_out_row(counters, can_scale);
    counters->generation = settings.generation;

    // The cheapest that this kernel takes.
    BpfCode with_cast = {.bytes = program_with_cast, .size = sizeof program_with_cast};
    BpfCode plain = {.bytes = program, .size = sizeof program};
    int result = try_loading(counters, set, with_cast, settings, scheduler, error);
    if (result == 0 || result == -ENOMEM || result == -EMFILE)
        return result;
    log_debug("BPF reads counts through a helper: %s", error->message);
    result = try_loading(counters, set, plain, settings, scheduler, error);
    if (result == 0 || result == -ENOMEM || result == -EMFILE || !scheduler)
        return result;
    log_debug("the scheduler collector keeps a program of its own: %s", error->message);
    return try_loading(counters, set, plain, settings, NULL, error);
}

void bpf_counters_relieve_scheduler(BpfCounters *counters) {
    if (!counters->is_relieving)
        counters->is_relieving = bpf_scheduler_relieve(counters->scheduler_id);
}

void bpf_counters_close(BpfCounters *counters) {
    if (counters->is_relieving)
        bpf_scheduler_end_relief(counters->scheduler_id);
    cgroup_map_close(&counters->map);
    for (int cpu = 0; cpu < counters->cpu_count; cpu++)
        free(counters->events[cpu]);
    free(counters->events);
    *counters = (BpfCounters){0};
}

// -1 takes the counter out.
static int install(const BpfCounters *counters, int cpu, size_t counter, int fd) {
    int map_fd = bpf_map__fd(object_map(&counters->map.object, "counters"));
    uint32_t key = (uint32_t)((size_t)cpu * counters->counter_count + counter);
    TRY(bpf_map_update_elem(bpf_map__fd(object_map(&counters->map.object, "count_addresses")), &key,
                            &(uint64_t){0}, BPF_ANY));
    return fd < 0 ? bpf_map_delete_elem(map_fd, &key)
                  : bpf_map_update_elem(map_fd, &key, &fd, BPF_ANY);
}

static void uninstall_all(BpfCounters *counters, int cpu) {
    for (size_t i = 0; counters->events[cpu] && i < counters->counter_count; i++)
        install(counters, cpu, i, -1);
    free(counters->events[cpu]);
    counters->events[cpu] = NULL;
}

void bpf_counters_stop_cpu(BpfCounters *counters, int cpu) {
    cgroup_map_stop_cpu(&counters->map, cpu);
    uninstall_all(counters, cpu);
}

// Without the times in BPF, a group's counts are right as long as it never leaves the PMU. One that
// can't be read may have.
static bool has_taken_turns(const BpfGroup *group, BpfEvent *events) {
    BpfEvent *leader = &events[group->first_counter];
    if (!group->can_multiplex || group->is_timed || !leader->id)
        return false;
    int fds[GROUP_MAX_EVENTS];
    Reading readings[GROUP_MAX_EVENTS];
    for (size_t member = 0; member < group->size; member++)
        fds[member] = leader[member].fd;
    if (perf_group_read(fds, group->size, readings) < 0)
        return true;
    Reading interval = reading_since(leader->checked, readings[0]);
    leader->checked = readings[0];
    return reading_is_partial(interval);
}

void bpf_counters_check(BpfCounters *counters) {
    for (size_t i = 0; i < counters->group_count; i++) {
        BpfGroup *group = &counters->groups[i];
        group->is_unscalable = false;
        for (int cpu = 0; cpu < counters->cpu_count; cpu++)
            if (counters->events[cpu] && has_taken_turns(group, counters->events[cpu]))
                group->is_unscalable = true;
    }
}

static int install_all(BpfCounters *counters, int cpu, const int *fds) {
    BpfEvent *events = counters->events[cpu] = calloc(counters->counter_count, sizeof *events);
    if (!events)
        return -ENOMEM;
    for (size_t i = 0; i < counters->counter_count; i++) {
        events[i].fd = fds[i];
        if (fds[i] < 0)
            continue;
        TRY(perf_sys_ioctl(fds[i], PERF_EVENT_IOC_ID, (uintptr_t)&events[i].id));
        TRY(install(counters, cpu, i, fds[i]));
    }
    for (size_t i = 0; i < counters->group_count; i++)
        has_taken_turns(&counters->groups[i], events); // for the first reading
    return 0;
}

// The group that reads the same events on that CPU, or NULL.
static const BpfGroup *find_group(const BpfCounters *counters, int cpu, uint64_t leader_id,
                                  const BpfGroup *like) {
    for (size_t i = 0; counters->events[cpu] && i < counters->group_count; i++) {
        const BpfGroup *group = &counters->groups[i];
        if (counters->events[cpu][group->first_counter].id == leader_id &&
            group->size == like->size && group->is_timed == like->is_timed)
            return group;
    }
    return NULL;
}

static void plan_inheritance(const BpfCounters *counters, int cpu, const BpfCounters *replaced) {
    volatile __u8 *inherited = counters->map.globals->inherited_words;
    inherited[0] = 0;
    for (size_t i = 0; i < counters->group_count; i++) {
        const BpfGroup *group = &counters->groups[i];
        const BpfGroup *earlier =
            find_group(replaced, cpu, counters->events[cpu][group->first_counter].id, group);
        for (size_t word = group->first_word; word < word_of(group, group->size); word++)
            inherited[word] =
                earlier ? (__u8)(earlier->first_word + word - group->first_word) : NO_WORD;
    }
}

static int take_over(BpfCounters *counters, int cpu, const BpfCounters *replaced) {
    CgroupMap *map = &counters->map;
    if (replaced)
        plan_inheritance(counters, cpu, replaced);
    TRY(object_run_on(object_program(&map->object, "take_over"), cpu, map->epoch,
                      replaced ? replaced->generation : 0));
    return cgroup_map_start_cpu(map, cpu);
}

int bpf_counters_start_cpu(BpfCounters *counters, int cpu, const int *fds,
                           const BpfCounters *replaced) {
    // A program that still ran there would take the new counters for the old.
    int result = cgroup_map_stop_cpu(&counters->map, cpu);
    uninstall_all(counters, cpu);
    if (result == 0)
        result = install_all(counters, cpu, fds);
    if (result == 0)
        result = take_over(counters, cpu, replaced);
    if (result < 0)
        uninstall_all(counters, cpu);
    return result;
}
