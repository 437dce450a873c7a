#include "collectors/linux/bpf/scheduler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/text.h"
#include "collectors/linux/bpf/reasons.h"

enum { MIN_TASKS = 65536, TASKS_PER_CPU = 2048 };

static const unsigned char program[] = {
#include "scheduler.bpf.inc"
};

static BpfScheduler *started;

static struct bpf_program *switch_program(const BpfScheduler *scheduler) {
    return bpf_object__find_program_by_name(scheduler->map.object.libbpf, "on_switch");
}

static int follow_reliefs(BpfScheduler *scheduler) {
    if (scheduler->reliefs > 0) {
        bpf_link__destroy(scheduler->switch_link);
        scheduler->switch_link = NULL;
        return 0;
    }
    if (!scheduler->switch_link)
        scheduler->switch_link = bpf_program__attach(switch_program(scheduler));
    return scheduler->switch_link ? 0 : last_error();
}

bool bpf_scheduler_relieve(uint64_t id) {
    if (!started || started->id != id)
        return false;
    started->reliefs++;
    follow_reliefs(started);
    return true;
}

void bpf_scheduler_end_relief(uint64_t id) {
    if (!started || started->id != id)
        return;
    started->reliefs--;
    follow_reliefs(started); // a sweep tries again
}

void bpf_scheduler_configure(const BpfScheduler *scheduler, ProgramSettings *settings) {
    memcpy(settings->cell_limits_ns, scheduler->cell_limits_ns, sizeof settings->cell_limits_ns);
    reasons_configure(settings);
}

int bpf_scheduler_share(const BpfScheduler *scheduler, const BpfObject *object) {
    struct bpf_map *map = NULL;
    bpf_object__for_each_map (map, object->libbpf) {
        const char *name = bpf_map__name(map);
        if (!text_after(name, "wait_") && !text_equal(name, ".data.wait"))
            continue;
        if (scheduler)
            TRY(bpf_map__reuse_fd(map, bpf_map__fd(object_map(&scheduler->map.object, name))));
        else
            TRY(bpf_map__set_autocreate(map, false));
    }
    return 0;
}

static int size_maps(const CgroupMap *map, size_t cpu_count) {
    TRY(bpf_map__set_max_entries(cgroup_map_part(map, "holders"), (uint32_t)cpu_count));
    return cgroup_set_size_hash(map->set, cgroup_map_part(map, "tasks"),
                                MAX(MIN_TASKS, TASKS_PER_CPU * (uint32_t)map->set->online_cpus));
}

int bpf_scheduler_load(BpfScheduler *scheduler, CgroupSet *set, size_t cpu_count, Error *error) {
    static _Atomic uint64_t ids;
    CgroupMap *map = &scheduler->map;
    scheduler->id = ++ids;
    ProgramSettings settings = {.row_words = sizeof(SchedulerRow) / sizeof(uint64_t)};
    bpf_scheduler_configure(scheduler, &settings);
    TRY(cgroup_map_open(map, set, "wait", (BpfCode){.bytes = program, .size = sizeof program},
                        settings, error));
    if (libbpf_find_vmlinux_btf_id("contention_begin", BPF_TRACE_RAW_TP) <= 0) {
        object_leave_out(&map->object, "on_contention");
        object_leave_out(&map->object, "on_contention_end");
    }
    bpf_program__set_autoattach(switch_program(scheduler), false);
    int result = size_maps(map, cpu_count);
    if (result == 0) {
        TRY(cgroup_map_load(map, error));
        result = follow_reliefs(scheduler);
    }
    return result < 0 ? object_explain(result, error) : 0;
}

void bpf_scheduler_close(BpfScheduler *scheduler) {
    if (started == scheduler)
        started = NULL;
    bpf_link__destroy(scheduler->switch_link);
    cgroup_map_close(&scheduler->map);
}

int bpf_scheduler_start(BpfScheduler *scheduler, bool counts_blocked) {
    started = scheduler;
    scheduler->map.globals->counts_blocked = counts_blocked;
    return object_iterate(&scheduler->map.object, "find_tasks");
}

// No iterator does this: that of tasks sees only our pid namespace, and some kernels refuse that of
// maps.
static int sweep(CgroupMap *map) {
    const struct bpf_map *tasks = cgroup_map_part(map, "tasks");
    int program_fd = object_program(&map->object, "sweep");
    uint8_t states[SWEEP_BATCH][MAX_TASK_STATE_BYTES];
    uint64_t position = 0;
    for (void *from = NULL;; from = &position) {
        uint32_t count = SWEEP_BATCH;
        int result =
            bpf_map_lookup_batch(bpf_map__fd(tasks), from, &position,
                                 (void *)map->globals->tasks_to_sweep, states, &count, NULL);
        if (result < 0 && result != -ENOENT)
            return result;
        TRY(object_run_here(program_fd, count));
        if (result == -ENOENT)
            return 0;
    }
}

int bpf_scheduler_plan_sweep(BpfScheduler *scheduler) {
    scheduler->map.sweep = sweep;
    return follow_reliefs(scheduler);
}
