#include "collectors/scheduler/waits.h"

#include "base/clock.h"
#include "base/text.h"
#include "collectors/core/wait_observer.h"
#include "collectors/core/workloads/naming.h"
#include "collectors/linux/bpf/reasons.h"

static const double classic_bounds[] = {1e-5, 1e-4, 1e-3, 0.01, 0.1, 1};

// Native buckets grow by the root of 2, from about a microsecond to 16 s.
enum { NATIVE_SCHEMA = 1 };
#define SHORTEST_SECONDS 0x1p-20
#define LONGEST_SECONDS 0x1p4

// A delay is a sum of the culprit's turns on the CPU, each about this long.
#define TURN_NS 5e6

// The series that every workload has from the start.
enum {
    PREEMPTED = PREEMPTIONS,
    DELAY_BY_SELF = PREEMPTED + PREEMPTOR_KINDS,
    DELAY_BY_SYSTEM,
    FIXED_SERIES,
};

static const struct {
    size_t family;
    const char *by;
} fixed_series[FIXED_SERIES] = {
    [WAITS] = {.family = WAITS},
    [THROTTLED] = {.family = THROTTLED},
    [CAUSED] = {.family = CAUSED},
    [PREEMPTED + BY_SELF] = {.family = PREEMPTIONS, .by = "self"},
    [PREEMPTED + BY_WORKLOAD] = {.family = PREEMPTIONS, .by = "workload"},
    [PREEMPTED + BY_SYSTEM] = {.family = PREEMPTIONS, .by = "system"},
    [DELAY_BY_SELF] = {.family = DELAY, .by = "self"},
    [DELAY_BY_SYSTEM] = {.family = DELAY, .by = "system"},
};

typedef struct {
    CgroupRecord record;
    Series *series[FIXED_SERIES];
    Series *blocked[BLOCKED_REASONS]; // NULL until the reason has occurred
    TopSeries culprits;
} Waits;

// Each cell lies within one native and one classic bucket.
void waits_set_cell_limits(WaitsPlan *plan) {
    plan->layout = histogram_layout(classic_bounds, ARRAY_SIZE(classic_bounds), NATIVE_SCHEMA,
                                    SHORTEST_SECONDS, LONGEST_SECONDS);
    histogram_cell_limits(&plan->layout, plan->cell_limits_ns, ARRAY_SIZE(plan->cell_limits_ns));
}

void waits_declare(Instance *self) {
    WaitsPlan *plan = self->state;
    const SchedulerSettings *settings = self->settings;
    const FamilySpec specs[SCHEDULER_FAMILIES] = {
        [WAITS] = {.name = "perf_cgroup_runqueue_wait_seconds",
                   .type = METRIC_HISTOGRAM,
                   .unit = "seconds",
                   .help =
                       "Time from becoming runnable to running, without that under a CPU quota.",
                   .layout = &plan->layout,
                   .hides_buckets = !settings->histogram},
        [THROTTLED] = {.name = "perf_cgroup_runqueue_throttled_seconds",
                       .type = METRIC_COUNTER,
                       .unit = "seconds",
                       .help = "Time for which a CPU quota held runnable tasks back."},
        [CAUSED] = {.name = "perf_cgroup_preemptions_caused",
                    .type = METRIC_COUNTER,
                    .help = "Times that the cgroup took the CPU from another workload."},
        [PREEMPTIONS] = {.name = "perf_cgroup_preemptions",
                         .type = METRIC_COUNTER,
                         .help = "Times that a runnable task lost its CPU, by who took it."},
        [DELAY] = {.name = "perf_cgroup_runqueue_delay_seconds",
                   .type = METRIC_COUNTER,
                   .unit = "seconds",
                   .help = "Time that tasks waited for a CPU, by who held it meanwhile."},
        [BLOCKED] = {.name = "perf_cgroup_blocked_seconds",
                     .type = METRIC_COUNTER,
                     .unit = "seconds",
                     .help = "Time that tasks slept, by what they waited for."}};
    for (size_t i = 0; i < SCHEDULER_FAMILIES; i++)
        if (i != BLOCKED || settings->blocked)
            plan->families[i] = instance_declare(self, specs[i]);
}

size_t waits_series_count(const SchedulerSettings *settings) {
    size_t buckets = settings->histogram ? ARRAY_SIZE(classic_bounds) + 1 : 0;
    size_t wait_count = 1;
    size_t culprits = settings->max_culprits + 1;
    return FIXED_SERIES + buckets + wait_count + culprits +
           (settings->blocked ? BLOCKED_REASONS : 0);
}

static void add_blocked(Instance *self, Waits *waits, size_t reason, uint64_t ns) {
    const WaitsPlan *plan = self->state;
    if (ns == 0 || !plan->families[BLOCKED])
        return;
    if (!waits->blocked[reason])
        waits->blocked[reason] =
            store_hold(&self->context->store, plan->families[BLOCKED]->family,
                       &waits->record.workload->subject, LABELS({"reason", reason_names[reason]}),
                       waits->series[WAITS]->created_seconds);
    if (waits->blocked[reason])
        series_add(waits->blocked[reason], (double)ns, 1e9);
    else
        self->read_errors++;
}

static void add_times(Instance *self, Waits *waits, const WaitTimes *times) {
    series_add(waits->series[WAITS], (double)times->waited_ns, 1e9);
    series_add(waits->series[DELAY_BY_SELF], (double)times->behind_self_ns, 1e9);
    series_add(waits->series[DELAY_BY_SYSTEM], (double)times->behind_system_ns, 1e9);
    series_add(waits->series[THROTTLED], (double)times->throttled_ns, 1e9);
    for (size_t reason = 0; reason < BLOCKED_REASONS; reason++)
        add_blocked(self, waits, reason, times->blocked_ns[reason]);
    const WaitObserver *observer = self->context->wait_observer;
    if (observer)
        observer->add_times(observer->data, waits->record.workload, times);
}

static void on_row(void *data, uint64_t cgroup_id, UNUSED int cpu, const void *words) {
    Instance *self = data;
    const WaitsPlan *plan = self->state;
    const SchedulerRow *row = words;
    Waits *waits = feed_find(&plan->feed, cgroup_id);
    if (!waits)
        return;
    WaitTimes times = {.waited_ns = row->waited_ns,
                       .behind_self_ns = row->waited_for_self_ns,
                       .behind_system_ns = row->waited_for_system_ns,
                       .throttled_ns = row->throttled_ns,
                       .timer_wakeups = row->timer_wakeups};
    memcpy(times.blocked_ns, row->blocked_ns, sizeof times.blocked_ns);
    series_add(waits->series[CAUSED], (double)row->preemptions[CAUSED_BY_IT], 1);
    // Each wait follows a wake-up or a preemption.
    for (size_t i = 0; i < PREEMPTOR_KINDS; i++) {
        series_add(waits->series[PREEMPTED + i], (double)row->preemptions[i], 1);
        times.wakeups -= (int64_t)row->preemptions[i];
    }
    const uint64_t *limits = plan->cell_limits_ns;
    uint64_t short_ns = 0;
    for (size_t cell = 0; cell < ARRAY_SIZE(plan->cell_limits_ns); cell++) {
        if (row->waits[cell] == 0)
            continue;
        histogram_observe(waits->series[WAITS]->histogram, ns_to_seconds(limits[cell]),
                          row->waits[cell]);
        times.wakeups += (int64_t)row->waits[cell];
        if (limits[cell] <= LONG_WAIT_NS)
            short_ns += row->waits[cell] * limits[cell];
    }
    times.long_ns = times.waited_ns - MIN(short_ns, times.waited_ns);
    add_times(self, waits, &times);
}

typedef struct {
    bool is_self; // a part of the workload that waited
    const char *path;
    const Labels *labels; // NULL if it can't or may not be named
} Culprit;

// Finds whoever held the CPU that `victim` waited for. `holder` is the id of a cgroup, and
// `counted` its workload if the collector has it. The labels may be those in `*made`.
static Culprit find_culprit(const Workload *victim, uint64_t holder, const Workload *counted,
                            Labels **made) {
    const Workloads *workloads = victim->workloads;
    Cgroup *cgroup = counted ? NULL : index_find(&workloads->index, holder);
    const Workload *workload = cgroup ? workloads_owner(workloads, cgroup) : counted;
    if (workload && cgroup_lies_within(workload->path, victim->path))
        return (Culprit){.is_self = true};
    if (workload)
        return (Culprit){.path = workload->path, .labels = workload->subject.labels};
    if (!cgroup)
        return (Culprit){0};
    return (Culprit){.path = cgroup->path,
                     .labels = workloads_name_outsider(workloads, cgroup, made)};
}

static void add_delay(Instance *self, Waits *waits, uint64_t holder_id, uint64_t ns) {
    const WaitsPlan *plan = self->state;
    if (holder_id == HOLDER_SYSTEM) {
        add_times(self, waits, &(WaitTimes){.behind_system_ns = ns});
        return;
    }
    const Workload *victim = waits->record.workload;
    const CgroupRecord *holder = feed_find(&plan->feed, holder_id);
    CLEANUP(labels_free) Labels *made = NULL;
    Culprit culprit = find_culprit(victim, holder_id, holder ? holder->workload : NULL, &made);
    if (culprit.is_self) {
        add_times(self, waits, &(WaitTimes){.behind_self_ns = ns});
        return;
    }
    CLEANUP(buffer_free) Buffer text = {0};
    const char *name = culprit.labels ? naming_short_name(culprit.labels, &text) : NULL;
    top_series_add(&waits->culprits, &plan->culprit_rules, name, (double)ns);
    const WaitObserver *observer = self->context->wait_observer;
    if (observer && culprit.labels)
        observer->add_delay(observer->data, victim, culprit.path, culprit.labels, ns);
}

static void on_sum(void *data, const SumKey *key, uint64_t ns) {
    Instance *self = data;
    const WaitsPlan *plan = self->state;
    Waits *waits = feed_find(&plan->feed, key->cgroup_id);
    if (!waits)
        return;
    WaitTimes times = {0};
    if (key->kind == SUM_SLEEP && key->detail < BLOCKED_REASONS)
        times.blocked_ns[key->detail] = ns;
    if (key->kind == SUM_THROTTLING)
        times.throttled_ns = ns;
    if (key->kind == SUM_WAIT)
        times.waited_ns = times.long_ns = ns;
    if (key->kind != SUM_CULPRIT)
        add_times(self, waits, &times);
    if (key->kind == SUM_WAIT || key->kind == SUM_CULPRIT)
        add_delay(self, waits, key->detail, ns);
}

void waits_listen(Instance *self, CgroupMap *map) {
    WaitsPlan *plan = self->state;
    plan->culprit_rules =
        (TopRules){.store = &self->context->store,
                   .family = plan->families[DELAY]->family,
                   .fixed = {"by", "workload"},
                   .label = "culprit",
                   .slots = ((const SchedulerSettings *)self->settings)->max_culprits,
                   .counts_per_unit = 1e9,
                   .grain = TURN_NS};
    map->on_row = on_row;
    map->on_sum = on_sum;
    map->data = self;
}

static void adopt_reasons(Instance *self, Waits *waits) {
    const WaitsPlan *plan = self->state;
    for (size_t i = 0; i < BLOCKED_REASONS && plan->families[BLOCKED]; i++)
        if (!waits->blocked[i])
            waits->blocked[i] = store_hold_existing(
                &self->context->store, plan->families[BLOCKED]->family,
                &waits->record.workload->subject, LABELS({"reason", reason_names[i]}));
}

static void close_waits(Instance *self, CgroupRecord *record) {
    const WaitsPlan *plan = self->state;
    Waits *waits = (Waits *)record;
    if (!waits)
        return;
    top_series_close(&waits->culprits, &plan->culprit_rules);
    for (size_t i = 0; i < BLOCKED_REASONS; i++)
        store_leave(&self->context->store, &waits->blocked[i]);
    // A life's last rows can come after the next has begun.
    Waits *successor = workload_note(record->workload, &plan->observer);
    if (successor && successor != waits) {
        adopt_reasons(self, successor);
        if (top_series_adopt(&successor->culprits, &plan->culprit_rules) < 0)
            self->read_errors++;
    }
    for (size_t i = 0; i < FIXED_SERIES; i++)
        store_leave(&self->context->store, &waits->series[i]);
    free(waits);
}

static CgroupRecord *open_waits(Instance *self, Workload *workload, double born_seconds) {
    const WaitsPlan *plan = self->state;
    Store *store = &self->context->store;
    Subject *subject = &workload->subject;
    Waits *waits = calloc(1, sizeof *waits);
    if (!waits)
        return NULL;
    waits->record.workload = workload;
    bool is_whole =
        top_series_open(&waits->culprits, &plan->culprit_rules, subject, born_seconds) == 0;
    for (size_t i = 0; i < FIXED_SERIES && is_whole; i++) {
        waits->series[i] = store_hold(store, plan->families[fixed_series[i].family]->family,
                                      subject, LABELS({"by", fixed_series[i].by}), born_seconds);
        is_whole = waits->series[i];
    }
    adopt_reasons(self, waits);
    if (is_whole)
        return &waits->record;
    close_waits(self, &waits->record);
    return NULL;
}

static void set_birth(CgroupRecord *record, double born_seconds) {
    Waits *waits = (Waits *)record;
    for (size_t i = 0; i < FIXED_SERIES; i++)
        waits->series[i]->created_seconds = MIN(waits->series[i]->created_seconds, born_seconds);
    Series *other = waits->culprits.other;
    other->created_seconds = MIN(other->created_seconds, born_seconds);
}

const FeedHandlers waits_handlers = {
    .open = open_waits, .close = close_waits, .set_birth = set_birth};

void waits_settle(Instance *self, CgroupRecord *record) {
    const WaitsPlan *plan = self->state;
    top_series_settle(&((Waits *)record)->culprits, &plan->culprit_rules);
}
