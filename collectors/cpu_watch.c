#include "collectors/cpu_watch.h"

#include "host/cpus.h"

static void set_online(CpuWatch *cpus, const CpuSet *online) {
    cpus->online = (CpuSet){0};
    for (int cpu = 0; cpu < cpus->slot_count; cpu++) {
        CpuSlot *slot = &cpus->slots[cpu];
        bool is_online = cpuset_has(online, cpu);
        if (is_online)
            cpuset_add(&cpus->online, cpu);
        if (is_online == (slot->generation != 0))
            continue;
        cpus->version++;
        slot->generation = is_online ? cpus->version : 0;
    }
}

int cpu_watch_open(CpuWatch *cpus, const HostPaths *paths, Error *error) {
    *cpus = (CpuWatch){.paths = paths};
    CpuSet online;
    int result = cpus_read(paths, "online", &online);
    if (result < 0)
        return FAIL(error, result,
                    "can't read %s/devices/system/cpu/online: %s; check --path.sysfs", paths->sysfs,
                    strerror(-result));
    CpuSet possible = online;
    cpus_read(paths, "possible", &possible);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (cpuset_has(&possible, cpu) || cpuset_has(&online, cpu))
            cpus->slot_count = cpu + 1;
    Arena *arena = &cpus->arena;
    cpus->slots = arena_alloc(arena, (size_t)cpus->slot_count * sizeof *cpus->slots);
    for (int cpu = 0; cpus->slots && cpu < cpus->slot_count; cpu++)
        cpus->slots[cpu].labels = LABELS(arena, {"cpu", arena_printf(arena, "%d", cpu)});
    if (!cpus->slots || arena->failed)
        return FAIL_NO_MEMORY(error);
    set_online(cpus, &online);
    return 0;
}

void cpu_watch_update(CpuWatch *cpus) {
    CpuSet online;
    if (cpus_read(cpus->paths, "online", &online) == 0)
        set_online(cpus, &online);
}

void cpu_watch_close(CpuWatch *cpus) {
    arena_free(&cpus->arena);
}
