#include "collectors/linux/bpf/scheduler.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "collectors/linux/bpf/reasons.h"

enum { MIN_TASKS = 65536, TASKS_PER_CPU = 2048 };

static const unsigned char program[] = {
#include "scheduler.bpf.inc"
};

static int configure(CgroupMap *map, size_t cpu_count) {
    const BpfObject *object = &map->object;
    static const char *const lock_programs[] = {"on_contention", "on_contention_end"};
    bool traces_locks = libbpf_find_vmlinux_btf_id("contention_begin", BPF_TRACE_RAW_TP) > 0;
    for (size_t i = 0; i < ARRAY_SIZE(lock_programs); i++)
        TRY(bpf_program__set_autoload(
            bpf_object__find_program_by_name(object->libbpf, lock_programs[i]), traces_locks));
    TRY(bpf_map__set_max_entries(object_map(object, "holders"), (uint32_t)cpu_count));
    return cgroup_set_size_hash(map->set, object_map(object, "tasks"),
                                MAX(MIN_TASKS, TASKS_PER_CPU * (uint32_t)map->set->online_cpus));
}

int bpf_scheduler_load(CgroupMap *map, CgroupSet *set, size_t cpu_count,
                       const uint64_t cell_limits_ns[WAIT_CELLS - 1], Error *error) {
    ProgramSettings settings = {.row_words = sizeof(SchedulerRow) / sizeof(uint64_t)};
    memcpy(settings.cell_limits_ns, cell_limits_ns, sizeof settings.cell_limits_ns);
    reasons_configure(&settings);
    TRY(cgroup_map_open(map, set, program, sizeof program, settings, error));
    int result = configure(map, cpu_count);
    return result < 0 ? object_explain(result, error) : cgroup_map_load(map, error);
}

int bpf_scheduler_count_blocked(CgroupMap *map, bool counts_blocked) {
    if (map->globals->counts_blocked == counts_blocked)
        return 0;
    map->globals->counts_blocked = counts_blocked;
    // A last sweep makes the programs forget who sleeps.
    return counts_blocked ? object_iterate(&map->object, "find_sleepers")
                          : bpf_scheduler_sweep(map);
}

// No iterator does this: that of tasks sees only our pid namespace, and some kernels refuse that of
// maps.
int bpf_scheduler_sweep(CgroupMap *map) {
    const struct bpf_map *tasks = object_map(&map->object, "tasks");
    int program_fd = object_program(&map->object, "sweep_sleepers");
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
