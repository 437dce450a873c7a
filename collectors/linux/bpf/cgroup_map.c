#include "collectors/linux/bpf/cgroup_map.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    // Unused room costs 16 bytes a row, or all of the row where the map is preallocated.
    MIN_ROWS = 16384,
    ROWS_PER_CPU = 1024,
    SUMS_PER_ROW = 4,
    BATCH_BYTES = 32 << 10, // stays in the CPU's cache between the copy and its use
    MIN_BATCH = 32,         // a batch must hold the longest chain of the hash table
};

// A map that gets crowded is drained early, so its size is no limit on cgroups or CPUs.
static uint32_t capacity_for(const CgroupSet *set) {
    return MAX(MIN_ROWS, ROWS_PER_CPU * (uint32_t)set->online_cpus);
}

struct bpf_map *cgroup_map_part(const CgroupMap *map, const char *part) {
    char name[32];
    snprintf(name, sizeof name, "%s_%s", map->name, part);
    return object_map(&map->object, name);
}

static int globals_fd(const CgroupMap *map) {
    char name[32];
    snprintf(name, sizeof name, ".data.%s", map->name);
    return bpf_map__fd(object_map(&map->object, name));
}

static int size_maps(const CgroupMap *map) {
    struct bpf_map *rows = cgroup_map_part(map, "rows");
    TRY(bpf_map__set_value_size(rows, (uint32_t)map->row_size));
    TRY(cgroup_set_size_hash(map->set, rows, capacity_for(map->set)));
    struct bpf_map *sums = cgroup_map_part(map, "sums");
    if (sums)
        TRY(cgroup_set_size_hash(map->set, sums, SUMS_PER_ROW * capacity_for(map->set)));
    return cgroup_set_share(map->set, &map->object);
}

int cgroup_map_open(CgroupMap *map, CgroupSet *set, const char *name, BpfCode code,
                    ProgramSettings settings, Error *error) {
    *map = (CgroupMap){
        .name = name, .set = set, .epoch = 1, .row_size = settings.row_words * sizeof(uint64_t)};
    map->batch_size = (uint32_t)MAX(BATCH_BYTES / map->row_size, MIN_BATCH);
    map->keys = calloc(map->batch_size, MAX(sizeof(RowKey), sizeof(SumKey)));
    map->rows = calloc(map->batch_size, map->row_size);
    if (!map->keys || !map->rows)
        return FAIL_NO_MEMORY(error);
    TRY(object_open(&map->object, code.bytes, code.size, error));
    settings.root_id = set->root_id;
    settings.is_v1 = set->is_v1;
    TRY(object_configure(&map->object, &settings, error));
    int result = size_maps(map);
    return result < 0 ? object_explain(result, error) : 0;
}

static void hand_out(const CgroupMap *map, bool is_sum, const void *key, const void *value) {
    const RowKey *row_key = key;
    if (is_sum)
        map->on_sum(map->data, key, *(const uint64_t *)value);
    else
        map->on_row(map->data, row_key->cgroup_id, (int)row_key->cpu, value);
}

static int take_overflow(void *data, void *record, size_t size) {
    const CgroupMap *map = data;
    const KeyedRow *row = record;
    const KeyedSum *sum = record;
    cgroup_set_listen(map->set);
    if (size == sizeof row->key + map->row_size)
        hand_out(map, false, &row->key, row->words);
    else if (size == sizeof *sum)
        hand_out(map, true, &sum->key, &sum->ns);
    return 0;
}

int cgroup_map_load(CgroupMap *map, Error *error) {
    TRY(object_load(&map->object, error));
    const struct bpf_map *rows = cgroup_map_part(map, "rows");
    void *globals =
        mmap(NULL, sizeof *map->globals, PROT_READ | PROT_WRITE, MAP_SHARED, globals_fd(map), 0);
    if (globals == MAP_FAILED)
        return object_explain(last_error(), error);
    map->globals = globals;
    map->globals->crowded_at = bpf_map__max_entries(rows) - bpf_map__max_entries(rows) / 4;
    map->rows_fd = bpf_map__fd(rows);
    const struct bpf_map *sums = cgroup_map_part(map, "sums");
    map->sums_fd = sums ? bpf_map__fd(sums) : -1;
    map->catch_up_fd = object_program(&map->object, "catch_up");
    map->wake_fd = bpf_map__fd(cgroup_map_part(map, "overflow"));
    map->overflow = ring_buffer__new(map->wake_fd, take_overflow, map, NULL);
    return map->overflow ? 0 : object_explain(last_error(), error);
}

void cgroup_map_close(CgroupMap *map) {
    if (map->globals)
        munmap((void *)map->globals, sizeof *map->globals);
    ring_buffer__free(map->overflow);
    object_close(&map->object);
    free(map->keys);
    free(map->rows);
    *map = (CgroupMap){0};
}

int cgroup_map_start_cpu(CgroupMap *map, int cpu) {
    cpuset_add(&map->cpus, cpu);
    return object_run_on(map->catch_up_fd, cpu, map->epoch, 0);
}

int cgroup_map_stop_cpu(CgroupMap *map, int cpu) {
    if (!cpuset_has(&map->cpus, cpu))
        return 0;
    // One that is offline will count again when it returns, so it must stay in step.
    TRY(object_run_on(map->catch_up_fd, cpu, 0, 0));
    cpuset_remove(&map->cpus, cpu);
    return 0;
}

// Makes each CPU charge its running task up to now, and see the changes of the set.
static int catch_up(CgroupMap *map) {
    map->globals->wants_catch_up = false;
    FOR_EACH_CPU (cpu, &map->cpus) {
        int result = object_run_on(map->catch_up_fd, cpu, map->epoch, 0);
        if (result < 0 && result != -ENXIO)
            return result;
    }
    return 0;
}

// An entry is handed out only once it is deleted, so that it can't come twice.
static int take_batch(CgroupMap *map, int fd, uint32_t count) {
    bool is_sum = fd == map->sums_fd;
    size_t key_size = is_sum ? sizeof(SumKey) : sizeof(RowKey);
    size_t value_size = is_sum ? sizeof(uint64_t) : map->row_size;
    uint32_t finished = 0;
    for (uint32_t i = 0; i < count; i++) {
        const void *key = map->keys + i * key_size;
        uint32_t epoch = is_sum ? ((const SumKey *)key)->epoch : ((const RowKey *)key)->epoch;
        if (epoch == map->epoch)
            continue;
        memmove(map->keys + finished * key_size, key, key_size);
        memmove(map->rows + finished * value_size, map->rows + i * value_size, value_size);
        finished++;
    }
    if (finished == 0)
        return 0;
    int result = bpf_map_delete_batch(fd, map->keys, &finished, NULL);
    map->globals->crowded_at += finished;
    for (uint32_t i = 0; i < finished; i++)
        hand_out(map, is_sum, map->keys + i * key_size, map->rows + i * value_size);
    return result;
}

static int take_entries(CgroupMap *map, int fd) {
    uint64_t position = 0;
    for (void *from = NULL;; from = &position) {
        uint32_t count = map->batch_size;
        int result = bpf_map_lookup_batch(fd, from, &position, map->keys, map->rows, &count, NULL);
        if (result < 0 && result != -ENOENT)
            return result;
        TRY(take_batch(map, fd, count));
        if (result == -ENOENT)
            return 0;
    }
}

int cgroup_map_drain(CgroupMap *map) {
    map->epoch = map->epoch == UINT32_MAX ? 1 : map->epoch + 1;
    int result = catch_up(map);
    int swept = result == 0 && map->sweep ? map->sweep(map) : 0;
    map->sweep = NULL;
    cgroup_set_listen(map->set);
    ring_buffer__consume(map->overflow);
    if (result == 0)
        result = take_entries(map, map->rows_fd);
    if (result == 0 && map->sums_fd >= 0)
        result = take_entries(map, map->sums_fd);
    map->globals->wants_drain = false;
    return result ?: swept;
}

bool cgroup_map_serve(CgroupMap *map) {
    ring_buffer__consume(map->overflow);
    if (map->globals->wants_drain)
        return true;
    if (map->globals->wants_catch_up)
        catch_up(map);
    return false;
}

void cgroup_map_note_new_cgroup(CgroupMap *map) {
    map->globals->wants_catch_up = true;
}
