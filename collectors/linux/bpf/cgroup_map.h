// A loaded BPF object, and the map in which its programs add up a row of sums for each cgroup and
// CPU. Draining hands out each row once and deletes it, so rows are deltas, and only the pairs that
// ran since the last drain take memory or time.
//
// No sum is lost to a drain: each CPU is first moved to a new epoch, which is part of a row's key,
// and only the rows of earlier epochs are taken.
#pragma once

#include "base/cpuset.h"
#include "collectors/linux/bpf/cgroup_set.h"

// The cgroup's birth has been announced before. It may have left the set since.
typedef void RowListener(void *data, uint64_t cgroup_id, int cpu, const void *row);

// For an object that also has the map NAME_sums, whose entries are drained like the rows.
typedef void SumListener(void *data, const SumKey *key, uint64_t ns);

typedef struct {
    const unsigned char *bytes;
    size_t size;
} BpfCode;

typedef struct CgroupMap {
    RowListener *on_row;
    SumListener *on_sum;
    void *data;
    int (*sweep)(struct CgroupMap *map); // for the next drain alone, once the CPUs have caught up
    int wake_fd;                         // readable when cgroup_map_serve has something to do

    const char *name; // that its maps begin with in the object
    CgroupSet *set;
    BpfObject object;
    volatile ProgramGlobals *globals;
    struct ring_buffer *overflow;
    int rows_fd;
    int sums_fd; // or -1
    int catch_up_fd;
    CpuSet cpus;
    uint32_t epoch;
    size_t row_size;
    uint32_t batch_size; // entries that the buffers hold
    unsigned char *keys;
    unsigned char *rows;
} CgroupMap;

// Opening and loading may run on any thread, and disturb no other map of the set. Between them the
// object's own maps can be sized. The programs add nothing until they are given CPUs. Call
// cgroup_map_close either way; the map must stay where it is.
int cgroup_map_open(CgroupMap *map, CgroupSet *set, const char *name, BpfCode code,
                    ProgramSettings settings, Error *error);
int cgroup_map_load(CgroupMap *map, Error *error);
void cgroup_map_close(CgroupMap *map);

// The object's map NAME_PART, or NULL.
struct bpf_map *cgroup_map_part(const CgroupMap *map, const char *part);

// Only the CPUs that are counted are ever interrupted. -ENXIO for one that is offline.
int cgroup_map_start_cpu(CgroupMap *map, int cpu);
int cgroup_map_stop_cpu(CgroupMap *map, int cpu);

// Hands the listener all that was counted up to now. After a failure the rest comes next time.
int cgroup_map_drain(CgroupMap *map);

// Does what the programs have asked for, and returns whether the map is crowded and wants draining.
bool cgroup_map_serve(CgroupMap *map);

// After cgroup_set_add has returned 1. Running tasks are charged to the cgroup from the next
// cgroup_map_serve on.
void cgroup_map_note_new_cgroup(CgroupMap *map);

// Reads one of the counts among the globals, such as `dropped`, and starts it again from 0.
#define CGROUP_MAP_TAKE(map, count) __atomic_exchange_n(&(map)->globals->count, 0, __ATOMIC_RELAXED)
