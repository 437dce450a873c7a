#include "collectors/cgroup/counted.h"

#include "base/clock.h"
#include "base/log.h"
#include "collectors/core/workloads/naming.h"

#define MAX_RETRY_DELAY_NS (30 * NS_PER_SECOND)

static int open_cgroup_events(Instance *self, const Workload *workload, Target *target) {
    Context *context = self->context;
    size_t needed = target_prune(target, &context->cpus.online);
    if (needed == 0)
        return 0;
    if (!limits_have_descriptors(&context->limits, needed))
        return -EMFILE;
    const Hierarchy *hierarchy = &context->workloads->tree.hierarchy;
    CLEANUP(close_fd) int fd = cgroup_open_directory(hierarchy, workload->cgroup->found);
    TRY(fd);
    int result = target_open(target, &context->cpus.online, fd);
    if (result != -ENOENT)
        return result;
    // Either it was removed just now, or the kernel has no perf state for it.
    CLEANUP(close_fd) int again = cgroup_open_directory(hierarchy, workload->cgroup->found);
    return again < 0 ? again : result;
}

// A cgroup that hasn't run gets no rows from BPF, and its totals are 0 all the same.
static int attach_to_feed(Instance *self, CountedCgroup *cgroup) {
    const CgroupCollector *state = self->state;
    TRY(feed_add(state->feed, &cgroup->record));
    FOR_EACH_CPU (cpu, &self->context->cpus.online) {
        Total *totals = target_totals(&cgroup->target, target_row(&cgroup->target, cpu));
        FOR_EACH (group, state->counters.groups) {
            if (group->kind == TARGET_CGROUP || !counter_group_covers(group, cpu))
                continue;
            for (size_t member = 0; member < group->count; member++)
                totals[group->columns[member]].opened = true;
        }
    }
    return 0;
}

static void report_failure(Instance *self, const Workload *workload, CountedCgroup *cgroup,
                           int code) {
    CgroupCollector *state = self->state;
    const char *cause = strerror(-code);
    const char *remedy = "trying again";
    if (code == -ELOOP) {
        cause = "it lies too deep for BPF";
        remedy = "select an ancestor, or use 'engine: events'";
    } else if (code == -ENOENT) {
        remedy = "until a controller is enabled the kernel keeps no perf state for cgroups: write "
                 "+pids to the root's cgroup.subtree_control";
    }
    // A cgroup that is being removed loses its perf state a moment before its directory.
    bool may_be_ending = code == -ENOENT && cgroup->retry_delay_ns == 0;
    log_message(may_be_ending || code == state->last_failure ? LEVEL_DEBUG : LEVEL_WARN,
                "can't count the cgroup %s: %s; %s", workload->path, cause, remedy);
    if (!may_be_ending)
        state->last_failure = code;
    cgroup->retry_delay_ns =
        MIN(MAX(2 * cgroup->retry_delay_ns, NS_PER_SECOND / 2), MAX_RETRY_DELAY_NS);
    cgroup->retry_ns = monotonic_ns() + cgroup->retry_delay_ns;
}

// Not one for each possible CPU: a VM may have hundreds that never come.
static size_t rows_needed(const Instance *self) {
    const CgroupCollector *state = self->state;
    return state->counters.split_by ? (size_t)self->context->cpus.seen_count : 1;
}

static void forget_change(CountedCgroup *cgroup) {
    if (cgroup->changed.le_prev)
        LIST_REMOVE(cgroup, changed);
    cgroup->changed.le_prev = NULL;
}

void counted_attach(Instance *self, CountedCgroup *cgroup) {
    const Workload *workload = cgroup->record.workload;
    CgroupCollector *state = self->state;
    if (!cgroup->was_counted)
        cgroup->target.start_seconds = unix_time_seconds();
    int result = target_grow(&cgroup->target, rows_needed(self));
    if (result == 0 && USES_BPF(self))
        result = attach_to_feed(self, cgroup);
    if (result == 0)
        result = open_cgroup_events(self, workload, &cgroup->target);
    // One that is gone already still has what BPF counted.
    if (result == -ESTALE && USES_BPF(self))
        result = 0;
    cgroup->is_attached = result == 0;
    cgroup->was_counted |= cgroup->is_attached;
    cgroup->retry_ns = 0;
    if (result < 0)
        target_close_groups(&cgroup->target);

    LimitKind limit = LIMIT_NONE;
    if (result == -EMFILE || result == -ENOSPC)
        limit = result == -EMFILE ? LIMIT_DESCRIPTORS : LIMIT_BPF_MAP;
    limits_hold(&self->context->limits, &cgroup->held_by, limit);
    if (result < 0 && result != -ESTALE && limit == LIMIT_NONE)
        report_failure(self, workload, cgroup, result);
    state->has_unattached |= result < 0;
    note_change(state, cgroup);
}

static void hold_gauge(Instance *self, const Declared *declared, Subject *subject, LabelList labels,
                       double value, Series **series) {
    *series = store_hold(&self->context->store, declared->family, subject, labels, 0);
    if (*series && (*series)->count == 0)
        series_set(*series, value);
}

// The start time is that of the first life whose totals are still in the store.
static void publish_gauges(Instance *self, CountedCgroup *cgroup, RowState row_state) {
    Workload *workload = cgroup->record.workload;
    const CgroupCollector *state = self->state;
    if (!cgroup->start_time && (cgroup->was_counted || cgroup->target.series[0]))
        hold_gauge(self, state->start_time, &workload->subject, NO_LABELS,
                   cgroup->target.start_seconds, &cgroup->start_time);
    if (!cgroup->start_time)
        return;
    if (workload->is_container && !cgroup->info) {
        Identity identity = naming_identity(&self->context->workloads->tree, workload->path);
        hold_gauge(self, state->info, &workload->subject,
                   LABELS({"container_id", identity.container_id},
                          {"pod_uid", label_unless_empty(identity.pod_uid)},
                          {"runtime", label_unless_empty(identity.runtime)},
                          {"qos", label_unless_empty(identity.qos)}),
                   1, &cgroup->info);
    }
    cgroup->start_time->is_withheld = row_state == ROW_INCOMPLETE;
    if (cgroup->info)
        cgroup->info->is_withheld = row_state == ROW_INCOMPLETE;
}

// `former` gets no perf_cgroup_info, so that joins on the cgroup's path still find just one.
void counted_restart(Instance *self, CountedCgroup *cgroup, Subject *former) {
    const CgroupCollector *state = self->state;
    cgroup->target.start_seconds = unix_time_seconds();
    if (!cgroup->start_time)
        return;
    double before = series_value(cgroup->start_time);
    series_set(cgroup->start_time, cgroup->target.start_seconds);
    Series *left = NULL;
    if (former)
        hold_gauge(self, state->start_time, former, NO_LABELS, before, &left);
    store_leave(&self->context->store, &left);
}

CountedCgroup *counted_new(Instance *self, Workload *workload) {
    Counters *counters = &((CgroupCollector *)self->state)->counters;
    size_t rows = rows_needed(self);
    CountedCgroup *cgroup = calloc(1, sizeof *cgroup);
    if (!cgroup)
        return NULL;
    cgroup->record.workload = workload;
    cgroup->target = (Target){.counters = counters,
                              .kind = TARGET_CGROUP,
                              .subject = &workload->subject,
                              .label.name = counters->split_by,
                              .row_count = rows};
    if (target_init(&cgroup->target) < 0) {
        free(cgroup);
        return NULL;
    }
    for (size_t row = 0; row < rows; row++)
        publish_resume_row(&cgroup->target, row);
    publish_gauges(self, cgroup, ROW_LIVE);
    return cgroup;
}

int counted_publish(Instance *self, CountedCgroup *cgroup) {
    const CgroupCollector *state = self->state;
    RowState row_state = cgroup->is_attached && state->cpus_error == 0 ? ROW_LIVE : ROW_INCOMPLETE;
    forget_change(cgroup);
    cgroup->reading = state->readings;
    int read_result = target_read(&cgroup->target);
    int result = publish_target(&cgroup->target, row_state);
    publish_gauges(self, cgroup, row_state);
    return result ?: read_result;
}

bool counted_can_rest(const CountedCgroup *cgroup) {
    const Target *target = &cgroup->target;
    for (size_t i = 0; i < target->row_count * target->counters->columns.count; i++) {
        const Total *total = &target->totals[i];
        if (total->starved || total->mistimed || total_never_ran(total))
            return false;
    }
    return cgroup->is_attached && cgroup->start_time && TAILQ_EMPTY(&target->groups);
}

void counted_free(Instance *self, CountedCgroup *cgroup) {
    if (!cgroup)
        return;
    forget_change(cgroup);
    publish_gauges(self, cgroup, ROW_ENDED);
    publish_end(&cgroup->target);
    store_leave(&self->context->store, &cgroup->start_time);
    store_leave(&self->context->store, &cgroup->info);
    limits_hold(&self->context->limits, &cgroup->held_by, LIMIT_NONE);
    free(cgroup);
}

// Its series are made at once, so that a next life of the workload finds and holds them.
void counted_end(Instance *self, CountedCgroup *cgroup) {
    if (!USES_BPF(self)) {
        counted_free(self, cgroup);
        return;
    }
    cgroup->is_attached = false;
    forget_change(cgroup);
    target_close_groups(&cgroup->target);
    publish_target(&cgroup->target, ROW_ENDED);
    publish_gauges(self, cgroup, ROW_ENDED);
    limits_hold(&self->context->limits, &cgroup->held_by, LIMIT_NONE);
    feed_end(((CgroupCollector *)self->state)->feed, &cgroup->record, cgroup->start_time);
}

#if HAVE_BPF
static CgroupRecord *open_record(Instance *self, Workload *workload, double born_seconds) {
    CountedCgroup *cgroup = counted_new(self, workload);
    if (!cgroup)
        return NULL;
    cgroup->was_counted = true;
    cgroup->target.start_seconds = born_seconds;
    publish_gauges(self, cgroup, ROW_ENDED);
    if (cgroup->start_time)
        return &cgroup->record;
    counted_free(self, cgroup);
    return NULL;
}

static void close_record(Instance *self, CgroupRecord *record) {
    counted_free(self, (CountedCgroup *)record);
}

static void set_birth(CgroupRecord *record, double born_seconds) {
    Target *target = &((CountedCgroup *)record)->target;
    target->start_seconds = MIN(target->start_seconds, born_seconds);
}

const FeedHandlers counted_handlers = {
    .open = open_record, .close = close_record, .set_birth = set_birth};
#endif
