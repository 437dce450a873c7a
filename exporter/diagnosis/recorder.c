#include "exporter/diagnosis/recorder.h"

#include "base/clock.h"
#include "base/text.h"
#include "exporter/diagnosis/sample_recorder.h"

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
    track->started = since > recorder->opened && !workload->is_older ? since : 0;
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
    double offset = ns_to_seconds(clock_ns(CLOCK_REALTIME)) - monotonic_seconds();
    if (fabs(offset - timeline->unix_offset) > 0.5) // or a time that was told once would wobble
        timeline->unix_offset = offset;
}

void recorder_open(Recorder *recorder, Timeline *timeline, Runner *runner) {
    double now = monotonic_seconds();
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
    bool is_another = track->bookmark->cgroup_id && track->bookmark->cgroup_id != id;
    if (is_another || (track->ended != 0 && !workload->is_older))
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
    double now = monotonic_seconds();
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
    interval->end = recorder->taken = monotonic_seconds();
    interval->measured &= ~recorder->unmeasured;
    interval->node =
        (CpuTimes){.busy_seconds = times.busy_seconds - recorder->at_start.busy_seconds,
                   .stolen_seconds = times.stolen_seconds - recorder->at_start.stolen_seconds};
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

void recorder_end_interval(Recorder *recorder, double lag) {
    Timeline *timeline = recorder->timeline;
    Interval *interval = &timeline->intervals[timeline->open];
    sample_recorder_take(timeline, recorder->runner, lag);
    if (recorder->runner->context.workloads && !interval->has_sleeping)
        look_for_empty(recorder);
    recorder->at_start = cpus_read_times(recorder->runner->context.paths);
    recorder->unmeasured = 0;
    recorder->new_addresses = 0;
    timeline_end_interval(timeline);
}
