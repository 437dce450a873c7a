#include "exporter/pages/timeline.h"

#include <math.h>

// The first name that is exported counts.
static const char *const family_names[KINDS][2] = {
    [KIND_CPU] = {"perf_cgroup_cpu_clock_seconds", "perf_cgroup_task_clock_seconds"},
    [KIND_FAULTS] = {"perf_cgroup_page_faults"},
    [KIND_INSTRUCTIONS] = {"perf_cgroup_instructions"},
    [KIND_CYCLES] = {"perf_cgroup_cycles"},
    [KIND_SLOTS] = {"perf_cgroup_slots"},
    [KIND_RETIRING] = {"perf_cgroup_topdown_retiring"},
    [KIND_BAD_SPEC] = {"perf_cgroup_topdown_bad_spec"},
    [KIND_FE_BOUND] = {"perf_cgroup_topdown_fe_bound"},
    [KIND_BE_BOUND] = {"perf_cgroup_topdown_be_bound"},
    [KIND_SMT_CONTENTION] = {"perf_cgroup_topdown_smt_contention"},
    [KIND_WAITING] = {"perf_cgroup_runqueue_wait_seconds"},
    [KIND_THROTTLED] = {"perf_cgroup_runqueue_throttled_seconds"},
    [KIND_DELAY] = {"perf_cgroup_runqueue_delay_seconds"},
    [KIND_BLOCKED] = {"perf_cgroup_blocked_seconds"},
};

// KIND_WAITING must have been found first, since it tells whether the scheduler collector runs.
static bool is_usable(const Families *families, Kind kind, const Family *family) {
    if (kind <= KIND_WAITING)
        return !TAILQ_EMPTY(&family->series); // a refused event has none
    return families->of[KIND_WAITING];
}

Families families_find(const Store *store) {
    Families families = {0};
    for (Kind kind = 0; kind < KINDS; kind++) {
        for (size_t i = 0; i < 2 && family_names[kind][i] && !families.of[kind]; i++) {
            const Family *family = store_family(store, family_names[kind][i]);
            if (family && is_usable(&families, kind, family))
                families.of[kind] = family;
        }
    }
    return families;
}

Kind families_kind(const Families *families, const Series *series) {
    Kind kind = 0;
    while (kind < KINDS && families->of[kind] != series->key.family)
        kind++;
    return kind;
}

void timeline_open(Timeline *timeline, uint64_t now_ns, CpuTimes times) {
    *timeline = (Timeline){.intervals[0] = {now_ns, .at_start = times}, .opened_ns = now_ns};
}

static void drop_oldest(Timeline *timeline) {
    Interval *oldest = &timeline->intervals[0];
    timeline->bytes -= oldest->growths.count * sizeof(Growth);
    free(oldest->growths.items);
    memmove(oldest, oldest + 1, timeline->open-- * sizeof(Interval));
}

void timeline_close(Timeline *timeline) {
    while (timeline->open > 0)
        drop_oldest(timeline);
}

typedef struct {
    Timeline *timeline;
    Families families;
    bool renumbers;
    Buffer growths;
} Recording;

// Also one that it doesn't follow now, so that its growth can't land in a later interval.
static void record_series(Recording *recording, Series *series) {
    if (recording->renumbers)
        series->timeline_id = 0;
    series->records++;
    double growth = series_value(series) - series->recorded_value;
    if (growth == 0 && !series->is_withheld)
        return;
    series->recorded_value = series_value(series);
    if (families_kind(&recording->families, series) == KINDS)
        return;
    if (!series->timeline_id)
        series->timeline_id = ++recording->timeline->last_id;
    Growth entry = {series->timeline_id, series->is_withheld ? NAN : (float)growth};
    buffer_add(&recording->growths, &entry, sizeof entry);
}

static void record_workloads(Recording *recording, const Workloads *workloads) {
    recording->families = families_find(workloads->store);
    for (WorkloadState state = 0; state < WORKLOAD_STATES; state++) {
        const Workload *workload = NULL;
        Series *series = NULL;
        TAILQ_FOREACH (workload, &workloads->lists[state], link)
            LIST_FOREACH (series, &workload->subject.series, of_subject)
                record_series(recording, series);
    }
}

static int by_id(const void *first, const void *second) {
    const Growth *a = first;
    const Growth *b = second;
    return (a->timeline_id > b->timeline_id) - (a->timeline_id < b->timeline_id);
}

// False when memory runs out.
static bool keep_growths(Timeline *timeline, const Buffer *growths) {
    Interval *interval = &timeline->intervals[timeline->open];
    if (growths->failed || growths->length == 0)
        return !growths->failed;
    if (!(interval->growths.items = malloc(growths->length)))
        return false;
    memcpy(interval->growths.items, growths->data, growths->length);
    interval->growths.count = growths->length / sizeof(Growth);
    qsort(interval->growths.items, interval->growths.count, sizeof(Growth), by_id);
    timeline->bytes += growths->length;
    return true;
}

void timeline_record(Timeline *timeline, const Workloads *workloads, uint64_t now_ns,
                     CpuTimes times) {
    // Weeks of heavy churn use up the ids. Then the history starts anew.
    Recording recording = {.timeline = timeline, .renumbers = timeline->last_id > INT32_MAX};
    if (recording.renumbers) {
        timeline_close(timeline);
        timeline->last_id = 0;
    }
    if (workloads)
        record_workloads(&recording, workloads);
    for (Kind kind = 0; kind < KINDS; kind++)
        if (!recording.families.of[kind])
            timeline->missing_ns[kind] = now_ns;

    if (timeline->open == MAX_INTERVALS)
        drop_oldest(timeline);
    bool is_whole = keep_growths(timeline, &recording.growths);
    buffer_free(&recording.growths);
    timeline->intervals[++timeline->open] = (Interval){.start_ns = now_ns, .at_start = times};
    while (timeline->open > 0 && (!is_whole || timeline->bytes > TIMELINE_MAX_BYTES ||
                                  now_ns - timeline->intervals[1].start_ns >= TIMELINE_LENGTH_NS))
        drop_oldest(timeline);
}

Span timeline_latest(const Timeline *timeline, uint64_t length_ns, uint64_t now_ns) {
    Span span = {timeline->open, timeline->open};
    for (; span.first > 0; span.first--) {
        const Interval *earlier = &timeline->intervals[span.first - 1];
        uint64_t middle_ns = (earlier[0].start_ns + earlier[1].start_ns) / 2;
        if (now_ns - middle_ns > length_ns)
            break;
    }
    return span;
}

double timeline_growth(const Timeline *timeline, Span span, const Series *series) {
    double sum = 0;
    if (span.last == timeline->open)
        sum = series->is_withheld ? NAN : series_value(series) - series->recorded_value;
    for (size_t i = span.first; series->timeline_id && i <= span.last; i++) {
        const Interval *interval = &timeline->intervals[i];
        if (interval->growths.count == 0)
            continue;
        const Growth *growth = bsearch(&(Growth){series->timeline_id, 0}, interval->growths.items,
                                       interval->growths.count, sizeof(Growth), by_id);
        if (growth)
            sum += growth->amount;
    }
    return sum;
}
