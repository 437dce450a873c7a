#include "exporter/diagnosis/recorder.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/profile/collector.h"

// What the places of one interval may take. With more, it has no sightings.
enum { MAX_SIGHTING_BYTES = 2 << 20, ALLOCATION_BYTES = 32 };

enum { EMPTY_CHECKS = 50 }; // in one interval

// In one interval. A crawler's further servers all go by one name.
enum { MAX_NEW_ADDRESSES = 8 };
#define FURTHER_SERVERS "other servers"

// The first name that is exported counts.
static const char *const family_names[COUNTER_KINDS][2] = {
    [KIND_CPU] = {"perf_cgroup_cpu_clock_seconds", "perf_cgroup_task_clock_seconds"},
    [KIND_FAULTS] = {"perf_cgroup_page_faults"},
    [KIND_SWITCHES] = {"perf_cgroup_context_switches"},
    [KIND_INSTRUCTIONS] = {"perf_cgroup_instructions"},
    [KIND_CYCLES] = {"perf_cgroup_cycles"},
    [KIND_SLOTS] = {"perf_cgroup_slots"},
    [KIND_RETIRING] = {"perf_cgroup_topdown_retiring"},
    [KIND_BAD_SPEC] = {"perf_cgroup_topdown_bad_spec"},
    [KIND_FE_BOUND] = {"perf_cgroup_topdown_fe_bound"},
    [KIND_BE_BOUND] = {"perf_cgroup_topdown_be_bound"},
    [KIND_SMT_CONTENTION] = {"perf_cgroup_topdown_smt_contention"},
};

typedef struct Bookmark {
    double totals[COUNTER_KINDS]; // at the last take; NAN where there was none
    uint64_t cgroup_id;
    uint32_t pass; // the last that found the workload
    // Of its sampled processes, in the last interval that had any and the one before that; or 0.
    uint32_t highest_pids[2];
} Bookmark;

typedef struct {
    const Family *of[COUNTER_KINDS];
} Families;

const Family *recorder_family(const Store *store, Kind kind) {
    for (size_t i = 0; i < 2 && family_names[kind][i]; i++) {
        const Family *family = store_family(store, family_names[kind][i]);
        if (family && !TAILQ_EMPTY(&family->series)) // a refused event has none
            return family;
    }
    return NULL;
}

static double steady_now(void) {
    return ns_to_seconds(monotonic_ns());
}

static void set_labels(Track *track, const Labels *labels) {
    if (!labels || (track->labels && text_equal(track->labels->text, labels->text)))
        return;
    Labels *copy = labels_copy(labels);
    if (copy) {
        free(track->labels);
        track->labels = copy;
    }
}

// One that is gone again has only its series to tell.
static double birth_of(const Recorder *recorder, const Workload *workload) {
    const Series *series = LIST_FIRST(&workload->subject.series);
    if (workload->state == WORKLOAD_LIVE)
        return ns_to_seconds(workload->since_ns);
    return series ? fmax(series->created_seconds - recorder->timeline->unix_offset, recorder->taken)
                  : recorder->taken;
}

// NULL when memory runs out.
static Track *track_of(Recorder *recorder, const Workload *workload) {
    Track *track = timeline_find(recorder->timeline, workload->path);
    if (track && track->bookmark)
        return track;
    Bookmark *bookmark = calloc(1, sizeof *bookmark);
    double since = birth_of(recorder, workload);
    if (!bookmark ||
        !(track = track ?: timeline_add_track(recorder->timeline, workload->path, 0))) {
        free(bookmark);
        return NULL;
    }
    for (Kind kind = 0; kind < COUNTER_KINDS; kind++)
        bookmark->totals[kind] = NAN;
    timeline_set_ended(recorder->timeline, track, 0);
    track->bookmark = bookmark;
    track->is_outsider = false;
    track->since = since;
    track->started = since > recorder->opened ? since : 0;
    set_labels(track, workload->subject.labels);
    return track;
}

static void add_times(void *data, const Workload *workload, const WaitTimes *times) {
    Track *track = track_of(data, workload);
    if (!track)
        return;
    timeline_add(track, KIND_WAITING, ns_to_seconds(times->waited_ns));
    timeline_add(track, KIND_LONG_WAITS, ns_to_seconds(times->long_ns));
    timeline_add(track, KIND_BEHIND_SELF, ns_to_seconds(times->behind_self_ns));
    timeline_add(track, KIND_BEHIND_SYSTEM, ns_to_seconds(times->behind_system_ns));
    timeline_add(track, KIND_THROTTLED, ns_to_seconds(times->throttled_ns));
    timeline_add(track, KIND_WAKEUPS, (double)times->wakeups);
    timeline_add(track, KIND_TIMER_WAKEUPS, (double)times->timer_wakeups);
    for (uint32_t reason = 0; reason < BLOCKED_REASONS; reason++)
        if (times->blocked_ns[reason] > 0)
            timeline_add(track, KIND_BLOCKED + reason, ns_to_seconds(times->blocked_ns[reason]));
}

const Track *recorder_track_of_other(const Recorder *recorder, const char *path,
                                     const Labels *labels) {
    Timeline *timeline = recorder->timeline;
    Track *track = timeline_find(timeline, path);
    if (!track && (track = timeline_add_track(timeline, path, recorder->taken)))
        track->is_outsider = true;
    if (track && track->is_outsider) {
        set_labels(track, labels);
        timeline_set_ended(timeline, track, recorder->taken);
    }
    return track;
}

Track *recorder_find_cgroup(const Recorder *recorder, uint64_t cgroup_id) {
    FOR_EACH_TRACK(track, recorder->timeline) {
        if (track->bookmark && track->bookmark->cgroup_id == cgroup_id)
            return track;
    }
    return NULL;
}

static void add_delay(void *data, const Workload *workload, const char *path, const Labels *labels,
                      uint64_t ns) {
    const Track *culprit = recorder_track_of_other(data, path, labels);
    Track *victim = track_of(data, workload);
    if (culprit && victim)
        timeline_add(victim, KIND_DELAY + culprit->id, ns_to_seconds(ns));
}

static void add_requests(void *data, const Workload *workload, const RequestTimes *times) {
    Track *track = track_of(data, workload);
    if (!track)
        return;
    timeline_add(track, KIND_REQUESTS, (double)times->requests);
    timeline_add(track, KIND_REQUEST_SECONDS, ns_to_seconds(times->request_ns));
    timeline_add(track, KIND_REQUEST_LOGS, times->log_seconds);
    timeline_add(track, KIND_REQUEST_BYTES, (double)times->request_bytes);
    timeline_add(track, KIND_UNANSWERED, (double)times->unanswered);
    timeline_add(track, KIND_HANGING, ns_to_seconds(times->hanging_ns));
    timeline_add(track, KIND_UNREAD, ns_to_seconds(times->unread_ns));
    timeline_add(track, KIND_UNTIMED_REQUESTS, (double)times->untimed_requests);
    timeline_add(track, KIND_OUT_OF_TURN, (double)times->out_of_turn);
    timeline_add(track, KIND_UNTIMED_CALLS, (double)times->untimed_calls);
}

static const Track *track_of_address(Recorder *recorder, const char *address) {
    if (!timeline_find(recorder->timeline, address) &&
        ++recorder->new_addresses > MAX_NEW_ADDRESSES)
        address = FURTHER_SERVERS;
    CLEANUP(labels_free) Labels *labels = labels_new(LABELS({"cgroup", address}));
    return recorder_track_of_other(recorder, address, labels);
}

static void add_calls(void *data, const Workload *workload, const Peer *peer, uint64_t calls,
                      uint64_t ns) {
    const Track *server = peer->labels ? recorder_track_of_other(data, peer->path, peer->labels)
                                       : track_of_address(data, peer->address);
    Track *client = track_of(data, workload);
    if (!server || !client)
        return;
    timeline_add(client, KIND_CALLS + server->id, (double)calls);
    timeline_add(client, KIND_CALL_SECONDS + server->id, ns_to_seconds(ns));
}

static void follow_clock(Timeline *timeline) {
    double offset = ns_to_seconds(clock_ns(CLOCK_REALTIME)) - steady_now();
    if (fabs(offset - timeline->unix_offset) > 0.5) // or a time that was told once would wobble
        timeline->unix_offset = offset;
}

void recorder_open(Recorder *recorder, Timeline *timeline, Runner *runner) {
    double now = steady_now();
    *recorder = (Recorder){
        .timeline = timeline,
        .runner = runner,
        .observer = {.add_times = add_times, .add_delay = add_delay, .data = recorder},
        .request_observer = {.add_times = add_requests, .add_calls = add_calls, .data = recorder},
        .opened = now,
        .at_start = cpus_read_times(runner->context.paths)};
    runner->context.wait_observer = &recorder->observer;
    runner->context.request_observer = &recorder->request_observer;
    // Counting began a moment ago, with the first workload.
    const Workloads *workloads = runner->context.workloads;
    const Workload *first = workloads ? TAILQ_FIRST(&workloads->lists[WORKLOAD_LIVE]) : NULL;
    recorder->taken = first ? ns_to_seconds(first->since_ns) : now;
    timeline_open(timeline, recorder->taken);
    follow_clock(timeline);
}

CollectorMask recorder_collectors(const Recorder *recorder) {
    CollectorMask cgroup = 0;
    CollectorMask scheduler = 0;
    CollectorMask requests = 0;
    runner_find(recorder->runner, "cgroup", &cgroup, &(Error){0});
    runner_find(recorder->runner, "scheduler", &scheduler, &(Error){0});
    runner_find(recorder->runner, "requests", &requests, &(Error){0});
    return cgroup | scheduler | requests;
}

// A series that is older than the last take, and had no total then, has an unknown growth.
static void take_counters(const Recorder *recorder, const Families *families,
                          const Workload *workload, Track *track) {
    double totals[COUNTER_KINDS] = {0};
    double created[COUNTER_KINDS] = {0};
    const Series *series = NULL;
    LIST_FOREACH (series, &workload->subject.series, of_subject) {
        for (Kind kind = 0; kind < COUNTER_KINDS; kind++) {
            if (series->key.family != families->of[kind] || series->place != SERIES_SHOWN)
                continue;
            totals[kind] += series->is_withheld ? NAN : series_value(series);
            created[kind] = fmax(created[kind], series->created_seconds);
        }
    }
    double taken = recorder->taken + recorder->timeline->unix_offset;
    for (Kind kind = 0; kind < COUNTER_KINDS; kind++) {
        double total = created[kind] > 0 ? totals[kind] : NAN;
        double growth = total - track->bookmark->totals[kind];
        bool is_new = created[kind] > taken - 1 || recorder->taken <= recorder->opened;
        if (!(growth >= 0))
            growth = is_new ? total : NAN;
        track->bookmark->totals[kind] = total;
        if (families->of[kind] && (workload->state == WORKLOAD_LIVE || growth > 0))
            timeline_add(track, kind, growth);
    }
}

static void follow_life(Recorder *recorder, const Workload *workload, Track *track) {
    Timeline *timeline = recorder->timeline;
    double changed = ns_to_seconds(workload->since_ns);
    if (workload->state != WORKLOAD_LIVE) {
        if (track->ended == 0)
            timeline_set_ended(timeline, track, changed);
        return;
    }
    uint64_t id = workload->cgroup->found.id;
    if (track->ended != 0 || (track->bookmark->cgroup_id && track->bookmark->cgroup_id != id))
        track->started = changed;
    if (track->ended != 0 && track->ended <= timeline->intervals[timeline->open].start)
        track->since = changed;
    timeline_set_ended(timeline, track, 0);
    track->bookmark->cgroup_id = id;
}

// `families` is NULL without a reading.
static void visit(Recorder *recorder, const Families *families, const Workload *workload) {
    const Labels *labels = workload->subject.labels;
    Track *track = timeline_find(recorder->timeline, workload->path);
    // When a name comes late, a copy lingers with the totals so far, and the workload starts at 0.
    if (workloads_find(workload->workloads, workload->path, strlen(workload->path)) != workload) {
        if (families && track && track->bookmark && track->labels &&
            text_equal(track->labels->text, labels->text))
            take_counters(recorder, families, workload, track);
        return;
    }
    // One that has long been gone, and whose track has given way, is not taken up again.
    if (!track && workload->state != WORKLOAD_LIVE &&
        ns_to_seconds(workload->since_ns) < recorder->taken)
        return;
    if (!(track = track_of(recorder, workload)))
        return;
    track->bookmark->pass = recorder->pass;
    follow_life(recorder, workload, track);
    bool is_renamed = labels && track->labels && !text_equal(track->labels->text, labels->text);
    if (!families && is_renamed)
        return;
    for (Kind kind = 0; is_renamed && kind < COUNTER_KINDS; kind++)
        track->bookmark->totals[kind] = 0;
    set_labels(track, labels);
    if (families)
        take_counters(recorder, families, workload, track);
}

static void visit_all(Recorder *recorder, const Families *families) {
    const Workloads *workloads = recorder->runner->context.workloads;
    if (!workloads)
        return;
    recorder->pass++;
    recorder->version = workloads->version + workloads->endings;
    const Workload *workload = NULL;
    TAILQ_FOREACH (workload, &workloads->lists[WORKLOAD_LINGERING], link)
        visit(recorder, families, workload);
    TAILQ_FOREACH (workload, &workloads->lists[WORKLOAD_LIVE], link)
        visit(recorder, families, workload);
    double now = steady_now();
    FOR_EACH_TRACK(track, recorder->timeline)
    if (track->ended == 0 && (!track->bookmark || track->bookmark->pass != recorder->pass))
        timeline_set_ended(recorder->timeline, track, now);
}

void recorder_follow(Recorder *recorder) {
    const Workloads *workloads = recorder->runner->context.workloads;
    if (workloads && (recorder->version != workloads->version + workloads->endings ||
                      recorder->taken <= recorder->opened))
        visit_all(recorder, NULL);
}

void recorder_take(Recorder *recorder) {
    const Context *context = &recorder->runner->context;
    Timeline *timeline = recorder->timeline;
    Families families = {0};
    const Family *waits = store_family(&context->store, "perf_cgroup_runqueue_wait_seconds");
    const Family *blocked = store_family(&context->store, "perf_cgroup_blocked_seconds");
    const Family *requests = store_family(&context->store, "perf_cgroup_request_seconds");
    for (Kind kind = 0; kind < KINDS; kind++) {
        const Family *family = kind < KIND_BLOCKED ? waits : blocked;
        if (kind >= KIND_REQUESTS && kind <= KIND_UNTIMED_CALLS)
            family = requests;
        if (kind < COUNTER_KINDS)
            family = families.of[kind] = recorder_family(&context->store, kind);
        if (!family && dict_count(&timeline->tracks) > 0)
            recorder->unmeasured |= KIND_BIT(kind);
        timeline->intervals[timeline->open].measured |= family ? KIND_BIT(kind) : 0;
    }
    follow_clock(timeline);
    visit_all(recorder, &families);

    Interval *interval = &timeline->intervals[timeline->open];
    CpuTimes times = cpus_read_times(context->paths);
    interval->end = recorder->taken = steady_now();
    interval->measured &= ~recorder->unmeasured;
    interval->node =
        (CpuTimes){.busy_seconds = times.busy_seconds - recorder->at_start.busy_seconds,
                   .stolen_seconds = times.stolen_seconds - recorder->at_start.stolen_seconds};
}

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
    Recorder *recorder;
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
    return *place = place_of(&harvest->recorder->timeline->functions, key.stack, key.reason,
                             interval->end, &interval->arena);
}

// A sample counts for each workload that holds its task, as the counters do.
static bool add_row(Harvest *harvest, const StackRow *row) {
    const Recorder *recorder = harvest->recorder;
    const char *path = row->owner->path;
    Workload *workload = workloads_find(recorder->runner->context.workloads, path, strlen(path));
    for (; workload; workload = workloads_parent(workload)) {
        const Track *track = timeline_find(recorder->timeline, workload->path);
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
    uint32_t *highest = track->bookmark->highest_pids;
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
        Track *track = timeline_track(harvest->recorder->timeline, next->track_id);
        if (interval->has_sleeping && track->bookmark)
            notice_start(harvest->recorder->timeline, track, lowest_pid, highest_pid);
        lowest_pid = UINT32_MAX;
        highest_pid = 0;
    }
}

static bool is_unpopulated(const Workload *workload) {
    char directory[PATH_MAX];
    char events[128];
    return cgroup_directory_of(&workload->workloads->tree.hierarchy, workload->cgroup->found,
                               directory) == 0 &&
           file_read_value(events, sizeof events, "%s/cgroup.events", directory) == 0 &&
           text_after(events, "populated 0");
}

static bool has_done_nothing(const Track *track) {
    FOR_EACH (entry, track->open)
        if (entry->kind < KINDS && entry->amount > 0)
            return false;
    return true;
}

// Counters can't tell a workload without threads from one whose threads never wake. The idle ones
// take turns to be looked up.
static void look_for_empty(Recorder *recorder) {
    const Workloads *workloads = recorder->runner->context.workloads;
    uint32_t after_id = recorder->last_checked_id;
    size_t checks = 0;
    FOR_EACH_TRACK(track, recorder->timeline) {
        if (track->ended != 0 || !has_done_nothing(track)) {
            track->is_empty = false;
        } else if (track->id > after_id && checks < EMPTY_CHECKS) {
            const Workload *workload = workloads_find(workloads, track->path, strlen(track->path));
            track->is_empty =
                workload && workload->state == WORKLOAD_LIVE && is_unpopulated(workload);
            recorder->last_checked_id = track->id;
            checks++;
        }
    }
    if (checks < EMPTY_CHECKS)
        recorder->last_checked_id = 0;
}

static uint64_t kernel_ns_at(double time) {
    double ago = fmax(steady_now() - time, 0);
    uint64_t now_ns = kernel_monotonic_ns();
    return now_ns - MIN((uint64_t)(ago * 1e9), now_ns);
}

void recorder_end_interval(Recorder *recorder, double lag) {
    Timeline *timeline = recorder->timeline;
    Interval *interval = &timeline->intervals[timeline->open];
    const Profiler *profiler = profiler_of(recorder->runner);
    if (profiler && recorder->runner->context.workloads) {
        Harvest harvest = {.recorder = recorder, .interval = interval};
        StackQuery query = {.from_ns = kernel_ns_at(interval->start - lag),
                            .until_ns = kernel_ns_at(interval->end - lag)};
        interval->has_running = gather(&harvest, profiler, true, query);
        interval->has_sleeping = gather(&harvest, profiler, false, query);
        keep_sightings(&harvest);
        dict_clear(&harvest.places);
        arena_free(&harvest.arena);
    }
    if (recorder->runner->context.workloads && !interval->has_sleeping)
        look_for_empty(recorder);
    recorder->at_start = cpus_read_times(recorder->runner->context.paths);
    recorder->unmeasured = 0;
    recorder->new_addresses = 0;
    timeline_end_interval(timeline);
}
