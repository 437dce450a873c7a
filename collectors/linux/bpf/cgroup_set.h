// The cgroups that the BPF programs charge, and the other maps that all programs share. The set
// outlives the programs, so replacing them changes nothing in it.
//
// A new cgroup joins by itself before it can hold a task, and is announced. The listener then keeps
// it with cgroup_set_add, or removes it.
#pragma once

#include "collectors/linux/bpf/object.h"
#include "collectors/linux/bpf/shared.h"
#include "collectors/linux/host/mounts.h"

// As many as the memory controller can tell apart. Fixed, so that no reload needs another map.
enum { CGROUP_SET_CAPACITY = 1 << 16 };

// `path` is from the hierarchy's root, and `born_ns` on the kernel's own monotonic clock.
typedef void BirthListener(void *data, uint64_t id, const char *path, uint64_t born_ns);

typedef struct {
    BirthListener *on_birth;
    void *data;
    int announcements_fd; // readable when cgroup_set_listen has something to tell

    int cgroups_fd;
    int lineages_fd;
    int counter_states_fd;
    struct ring_buffer *ring;
    uint64_t root_id;
    size_t root_level;
    size_t online_cpus; // which the maps are sized for
    bool is_v1;
    bool preallocates; // since the kernel can't safely allocate inside the scheduler
} CgroupSet;

// Call cgroup_set_close either way. The set must stay where it is.
int cgroup_set_open(CgroupSet *set, const Hierarchy *hierarchy, size_t online_cpus, Error *error);
void cgroup_set_close(CgroupSet *set);

// Makes an opened object use the set's maps.
int cgroup_set_share(const CgroupSet *set, const BpfObject *object);

// For a hash map of an opened object. Where all its memory must be taken up front, it gets a
// quarter of the capacity.
int cgroup_set_size_hash(const CgroupSet *set, struct bpf_map *hash, uint32_t capacity);

// Cgroups below a sealed one are not announced. Returns 1 if the cgroup wasn't in the set; -ENOSPC
// if the set is full, and -ELOOP if the cgroup lies too deep for the programs to see.
int cgroup_set_add(CgroupSet *set, uint64_t id, const char *path, bool is_sealed);
void cgroup_set_remove(CgroupSet *set, uint64_t id);

// Tells the listener of new cgroups, in the order of their birth. Returns whether there were any.
bool cgroup_set_listen(CgroupSet *set);
