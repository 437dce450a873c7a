#include "exporter/diagnosis/sample_recorder.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/profile/collector.h"

// What the places of one interval may take. With more, it has no sightings.
enum { MAX_SIGHTING_BYTES = 2 << 20, ALLOCATION_BYTES = 32 };

typedef struct {
    const Stack *stack;
    const char *reason;
} PlaceKey;

// A sighting, with what tells that all of a workload's processes are new.
typedef struct {
    Sighting sighting;
    uint32_t pid;
} SightedProcess;

typedef struct {
    Timeline *timeline;
    const Workloads *workloads;
    Interval *interval;
    Arena arena;
    Dict places; // by PlaceKey
    VECTOR(SightedProcess) sighted;
} Harvest;

// NULL when memory or the budget runs out.
static const Place *place_for(Harvest *harvest, const StackRow *row) {
    Interval *interval = harvest->interval;
    PlaceKey key = {.stack = row->stack, .reason = row->owner->reason};
    const Place **place = dict_get(&harvest->places, &key, sizeof key);
    if (place)
        return *place;
    interval->arena_bytes +=
        sizeof(Place) + key.stack->count * sizeof(Function *) + ALLOCATION_BYTES;
    if (interval->arena_bytes > MAX_SIGHTING_BYTES ||
        !(place = dict_put(&harvest->places, &key, sizeof key, sizeof(Place *))))
        return NULL;
    return *place = place_of(&harvest->timeline->functions, key.stack, key.reason, interval->end,
                             &interval->arena);
}

// A sample counts for each workload that holds its task, as the counters do.
static bool add_row(Harvest *harvest, const StackRow *row) {
    const char *path = row->owner->path;
    Workload *workload = workloads_find(harvest->workloads, path, strlen(path));
    for (; workload; workload = workloads_parent(workload)) {
        const Track *track = timeline_find(harvest->timeline, workload->path);
        if (!track)
            continue;
        Sighting sighting = {.track_id = track->id,
                             .samples = (uint32_t)row->count,
                             .wakings = (uint32_t)row->firsts,
                             .seconds = (float)ns_to_seconds(row->weight),
                             .place = place_for(harvest, row)};
        if (!sighting.place)
            return false;
        ARENA_APPEND(&harvest->arena, harvest->sighted,
                     (SightedProcess){.sighting = sighting, .pid = row->owner->pid});
    }
    return true;
}

// False unless the profile has all of that time.
static bool gather(Harvest *harvest, const Profiler *profiler, bool is_on_cpu, StackQuery query) {
    const ProfileInfo *info = profiler_main(profiler, is_on_cpu);
    if (!info || !info->is_of_all || info->status->state != STATE_COUNTING ||
        !text_equal(info->unit, "nanoseconds"))
        return false;
    // Without sweeps a sleep counts only when it ends, so a hang would pass for calm.
    if (!is_on_cpu && (!info->warm_ns || info->warm_ns > query.from_ns + NS_PER_SECOND))
        return false;
    if (MAX(profiler->history.whole_since_ns, info->since_ns) > query.from_ns + NS_PER_SECOND)
        return false;
    query.profile_id = info->id;
    StackRows rows = {0};
    if (history_select(&profiler->history, &query, &harvest->arena, &rows) < 0)
        return false;
    size_t count_before = harvest->sighted.count;
    FOR_EACH (row, rows) {
        if (!add_row(harvest, *row)) {
            harvest->sighted.count = count_before;
            return false;
        }
    }
    return !harvest->arena.failed;
}

static int by_track_and_place(const void *first, const void *second) {
    const Sighting *a = first;
    const Sighting *b = second;
    if (a->track_id != b->track_id)
        return a->track_id < b->track_id ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

// A service can start or restart within its cgroup. Sweeps see every process, and pids rise. The
// interval before may have had both the old processes and the new.
static void notice_start(const Timeline *timeline, Track *track, uint32_t lowest_pid,
                         uint32_t highest_pid) {
    const Interval *open = &timeline->intervals[timeline->open];
    const Interval *before = timeline->open > 0 ? open - 1 : NULL;
    uint32_t *highest = track->highest_pids;
    bool was_empty = before && before->has_sleeping && timeline_sightings(before, track).count == 0;
    if (was_empty || (highest[1] && lowest_pid > highest[1]))
        track->started = fmax(track->started, open->start);
    highest[1] = highest[0];
    highest[0] = highest_pid;
}

// Joins the sightings that differ only by their process.
static void keep_sightings(Harvest *harvest) {
    Interval *interval = harvest->interval;
    size_t count = harvest->sighted.count;
    SightedProcess *all = harvest->sighted.items;
    Sighting *kept = count > 0 ? arena_alloc(&interval->arena, count * sizeof *kept) : NULL;
    if (!kept) {
        interval->has_running &= count == 0;
        interval->has_sleeping &= count == 0;
        return;
    }
    interval->arena_bytes += count * sizeof *kept;
    interval->sightings.items = kept;
    qsort(all, count, sizeof *all, by_track_and_place);
    uint32_t lowest_pid = UINT32_MAX;
    uint32_t highest_pid = 0;
    for (size_t i = 0; i < count; i++) {
        const Sighting *next = &all[i].sighting;
        if (i == 0 || by_track_and_place(&all[i - 1], next) != 0)
            kept[interval->sightings.count++] =
                (Sighting){.track_id = next->track_id, .place = next->place};
        Sighting *sum = &kept[interval->sightings.count - 1];
        sum->samples += next->samples;
        sum->wakings += next->wakings;
        sum->seconds += next->seconds;
        lowest_pid = MIN(lowest_pid, all[i].pid);
        highest_pid = MAX(highest_pid, all[i].pid);
        if (i + 1 < count && all[i + 1].sighting.track_id == next->track_id)
            continue;
        Track *track = timeline_track(harvest->timeline, next->track_id);
        if (interval->has_sleeping && track->bookmark)
            notice_start(harvest->timeline, track, lowest_pid, highest_pid);
        lowest_pid = UINT32_MAX;
        highest_pid = 0;
    }
}

static uint64_t kernel_ns_at(double time) {
    double ago = fmax(monotonic_seconds() - time, 0);
    uint64_t now_ns = kernel_monotonic_ns();
    return now_ns - MIN((uint64_t)(ago * 1e9), now_ns);
}

void sample_recorder_take(Timeline *timeline, const Runner *runner, double lag) {
    Interval *interval = &timeline->intervals[timeline->open];
    const Profiler *profiler = profiler_of(runner);
    if (!profiler || !runner->context.workloads)
        return;
    Harvest harvest = {
        .timeline = timeline, .workloads = runner->context.workloads, .interval = interval};
    StackQuery query = {.from_ns = kernel_ns_at(interval->start - lag),
                        .until_ns = kernel_ns_at(interval->end - lag)};
    interval->has_running = gather(&harvest, profiler, true, query);
    interval->has_sleeping = gather(&harvest, profiler, false, query);
    keep_sightings(&harvest);
    dict_clear(&harvest.places);
    arena_free(&harvest.arena);
}
