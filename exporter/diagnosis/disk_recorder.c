#include "exporter/diagnosis/disk_recorder.h"

#include "base/clock.h"

typedef struct {
    const Workload *workload; // NULL for a cgroup that isn't selected
    const Cgroup *outsider;
    uint64_t disk;
} UserKey;

// One workload on one disk.
typedef struct {
    UserKey key;
    DiskUse use;
    float innermost_io; // without that of the workloads within it
} User;

typedef struct {
    float io;
    const User *heaviest;
} Disk;

typedef struct {
    Recorder *recorder;
    double seconds; // since the last one
    size_t row_count;
    Dict users; // by UserKey
    Dict disks; // by number
} Drain;

static void *find_or_add(Dict *dict, const void *key, size_t key_size, size_t value_size) {
    return dict_get(dict, key, key_size) ?: dict_put(dict, key, key_size, value_size);
}

static User *add_to_user(Drain *drain, UserKey key, const DiskUse *use) {
    User *user = find_or_add(&drain->users, &key, sizeof key, sizeof *user);
    if (!user)
        return NULL;
    user->key = key;
    for (Use kind = 0; kind < USES; kind++)
        user->use.of[kind] += use->of[kind];
    return user;
}

static void note_oom_kill(Track *track, uint64_t kernel_ns) {
    if (track)
        track->stalls.oom_kill =
            ns_to_seconds(monotonic_ns() - (kernel_monotonic_ns() - kernel_ns));
}

// A request that has hung brings all its time at once.
static DiskUse use_of(const StallRow *row, double seconds) {
    return (DiskUse){
        .of = {[USE_BYTES] = (float)row->bytes,
               [USE_REQUESTS] = (float)row->requests,
               [USE_READ_BYTES] = (float)row->read_bytes,
               [USE_READS] = (float)row->reads,
               [USE_BUSY] = (float)fmin(ns_to_seconds(row->busy.ns), seconds),
               [USE_READING] = (float)fmin(ns_to_seconds(row->reading.ns), seconds),
               [USE_ASYNC] = (float)fmin(ns_to_seconds(row->async.ns), seconds),
               [USE_RECLAIM] = (float)ns_to_seconds(row->reclaim_ns),
               [USE_OWN_IO] = (float)((double)row->bytes + REQUEST_BYTES * (double)row->requests)}};
}

// A row counts for each workload that holds its cgroup, as the counters do.
static void take_row(void *data, StallKey key, const StallRow *row) {
    Drain *drain = data;
    drain->row_count++;
    const Workloads *workloads = drain->recorder->runner->context.workloads;
    Cgroup *cgroup = index_find(&workloads->index, key.cgroup_id);
    Workload *workload = cgroup ? workloads_owner(workloads, cgroup) : NULL;
    if (row->oom_kill_ns)
        note_oom_kill(workload ? timeline_find(drain->recorder->timeline, workload->path)
                               : recorder_find_cgroup(drain->recorder, key.cgroup_id),
                      row->oom_kill_ns);

    DiskUse use = use_of(row, drain->seconds);
    Disk *disk = find_or_add(&drain->disks, &key.disk, sizeof key.disk, sizeof *disk);
    if (!disk)
        return;
    disk->io += use.of[USE_OWN_IO];
    if (!cgroup)
        return;
    UserKey owner = {.workload = workload, .outsider = workload ? NULL : cgroup, .disk = key.disk};
    User *user = add_to_user(drain, owner, &use);
    if (!user)
        return;
    user->innermost_io += use.of[USE_OWN_IO];
    if (user->innermost_io > (disk->heaviest ? disk->heaviest->innermost_io : 0))
        disk->heaviest = user;
    while (workload && (workload = workloads_parent(workload)))
        add_to_user(drain, (UserKey){.workload = workload, .disk = key.disk}, &use);
}

// NULL if it is a part of the victim, or may not be named.
static const Track *neighbour_of(Recorder *recorder, const Track *victim, UserKey key) {
    if (key.workload)
        return cgroup_lies_within(key.workload->path, victim->path)
                   ? NULL
                   : timeline_find(recorder->timeline, key.workload->path);
    CLEANUP(labels_free) Labels *made = NULL;
    const Labels *labels =
        workloads_name_outsider(recorder->runner->context.workloads, key.outsider, &made);
    return labels ? recorder_track_of_other(recorder, key.outsider->path, labels) : NULL;
}

// Sums up a workload's disks.
typedef struct {
    Track *track;
    DiskUse use;
    const User *busiest;
} AllDisks;

static void record_total(Drain *drain, const AllDisks *total) {
    DiskUse use = total->use;
    use.until = drain->recorder->taken;
    UserKey key = total->busiest->key;
    const Disk *disk = dict_get(&drain->disks, &key.disk, sizeof key.disk);
    use.of[USE_OWN_IO] = total->busiest->use.of[USE_OWN_IO];
    use.of[USE_DISK_IO] = disk->io;
    const Track *neighbour =
        disk->heaviest ? neighbour_of(drain->recorder, total->track, disk->heaviest->key) : NULL;
    if (neighbour) {
        use.neighbour_id = neighbour->id;
        use.neighbour_io = disk->heaviest->innermost_io;
        use.neighbour_busy = disk->heaviest->use.of[USE_BUSY];
    }
    stalls_add_use(&total->track->stalls, use);
}

size_t disk_recorder_take(Recorder *recorder, StallCounter *counter, double seconds) {
    Drain drain = {.recorder = recorder, .seconds = seconds};
    stall_counter_drain(counter, take_row, &drain);
    Dict totals = {0};
    for (const User *user = dict_oldest(&drain.users); user; user = dict_next(user)) {
        const Workload *workload = user->key.workload;
        Track *track = workload ? timeline_find(recorder->timeline, workload->path) : NULL;
        AllDisks *total =
            track ? find_or_add(&totals, &track->id, sizeof track->id, sizeof *total) : NULL;
        if (!total)
            continue;
        total->track = track;
        for (Use kind = 0; kind < USES; kind++)
            total->use.of[kind] += user->use.of[kind];
        if (!total->busiest || user->use.of[USE_BUSY] > total->busiest->use.of[USE_BUSY])
            total->busiest = user;
    }
    for (const AllDisks *total = dict_oldest(&totals); total; total = dict_next(total))
        record_total(&drain, total);
    dict_clear(&totals);
    dict_clear(&drain.users);
    dict_clear(&drain.disks);
    return drain.row_count;
}
