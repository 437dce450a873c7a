#include "collectors/linux/bpf/cgroup_set.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sched.h>

enum {
    ANNOUNCEMENT_BYTES = 512 << 10, // some thousands of paths
    MAX_INSERT_TRIES = 100,
};

static size_t count_levels(const char *path) {
    size_t levels = 0;
    for (; *path; path++)
        if (path[0] == '/' && path[1])
            levels++;
    return levels;
}

// Maps that may allocate inside the scheduler came with Linux 6.1, as did the user ring buffer.
// Older kernels answer a program that uses such a map with a stack trace in their log, so the ring
// is tried instead.
static int try_allocator(CgroupSet *set) {
    CLEANUP(close_fd)
    int fd = bpf_map_create(BPF_MAP_TYPE_USER_RINGBUF, NULL, 0, 0, (uint32_t)getpagesize(), NULL);
    set->preallocates = fd == -EINVAL;
    return set->preallocates ? 0 : fd;
}

static int take_announcement(void *data, void *record, UNUSED size_t size) {
    const CgroupSet *set = data;
    const Announcement *announcement = record;
    const char *path = announcement->path;
    for (uint64_t level = 0; level < announcement->root_level && *path; level++)
        path = strchrnul(path + 1, '/');
    set->on_birth(set->data, announcement->id, path, announcement->born_ns);
    return 0;
}

static int create_per_cpu(const char *name, uint32_t size) {
    return bpf_map_create(BPF_MAP_TYPE_PERCPU_ARRAY, name, sizeof(uint32_t), size, 1, NULL);
}

static int create_maps(CgroupSet *set) {
    TRY(try_allocator(set));
    LIBBPF_OPTS(bpf_map_create_opts, options,
                .map_flags = set->preallocates ? 0 : BPF_F_NO_PREALLOC);
    TRY(set->cgroups_fd = bpf_map_create(BPF_MAP_TYPE_HASH, "cgroups", sizeof(uint64_t),
                                         sizeof(CgroupEntry), CGROUP_SET_CAPACITY, &options));
    TRY(set->lineages_fd = create_per_cpu("lineages", sizeof(LineageCache)));
    TRY(set->counter_states_fd = create_per_cpu("counter_states", sizeof(CounterState)));
    TRY(set->announcements_fd =
            bpf_map_create(BPF_MAP_TYPE_RINGBUF, "announcements", 0, 0, ANNOUNCEMENT_BYTES, NULL));
    set->ring = ring_buffer__new(set->announcements_fd, take_announcement, set, NULL);
    return set->ring ? 0 : last_error();
}

int cgroup_set_open(CgroupSet *set, const Hierarchy *hierarchy, size_t online_cpus, Error *error) {
    *set = (CgroupSet){.announcements_fd = -1,
                       .cgroups_fd = -1,
                       .lineages_fd = -1,
                       .counter_states_fd = -1,
                       .root_id = hierarchy->root_id,
                       .root_level = count_levels(hierarchy->prefix),
                       .online_cpus = online_cpus,
                       .is_v1 = hierarchy->is_v1};
    int result = create_maps(set);
    return result < 0 ? object_explain(result, error) : 0;
}

void cgroup_set_close(CgroupSet *set) {
    ring_buffer__free(set->ring);
    set->ring = NULL;
    close_fd(&set->announcements_fd);
    close_fd(&set->cgroups_fd);
    close_fd(&set->lineages_fd);
    close_fd(&set->counter_states_fd);
}

int cgroup_set_share(const CgroupSet *set, const BpfObject *object) {
    TRY(bpf_map__reuse_fd(object_map(object, "cgroups"), set->cgroups_fd));
    TRY(bpf_map__reuse_fd(object_map(object, "lineages"), set->lineages_fd));
    TRY(bpf_map__reuse_fd(object_map(object, "announcements"), set->announcements_fd));
    struct bpf_map *states = object_map(object, "counter_states");
    return states ? bpf_map__reuse_fd(states, set->counter_states_fd) : 0;
}

int cgroup_set_size_hash(const CgroupSet *set, struct bpf_map *hash, uint32_t capacity) {
    TRY(bpf_map__set_max_entries(hash, set->preallocates ? capacity / 4 : capacity));
    return bpf_map__set_map_flags(hash, set->preallocates ? 0 : BPF_F_NO_PREALLOC);
}

int cgroup_set_add(CgroupSet *set, uint64_t id, const char *path, bool is_sealed) {
    if (set->root_level + count_levels(path) >= MAX_CGROUP_LEVELS)
        return -ELOOP;
    CgroupEntry entry;
    bool is_new = bpf_map_lookup_elem(set->cgroups_fd, &id, &entry) < 0;
    if (!is_new && entry.is_sealed == is_sealed)
        return 0;
    entry.is_sealed = is_sealed;
    // The kernel takes entries from a small stock, which it refills a moment later.
    int result = bpf_map_update_elem(set->cgroups_fd, &id, &entry, BPF_ANY);
    for (int tries = 1; result == -ENOMEM && tries < MAX_INSERT_TRIES; tries++) {
        sched_yield();
        result = bpf_map_update_elem(set->cgroups_fd, &id, &entry, BPF_ANY);
    }
    TRY(result == -E2BIG ? -ENOSPC : result);
    return is_new;
}

void cgroup_set_remove(CgroupSet *set, uint64_t id) {
    bpf_map_delete_elem(set->cgroups_fd, &id);
}

bool cgroup_set_listen(CgroupSet *set) {
    return ring_buffer__consume(set->ring) > 0;
}
