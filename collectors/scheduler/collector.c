// The scheduler collector: where each cgroup's tasks spend their time off the CPU, and who takes it
// from them. This file runs the programs, and keeps a record for each workload.
#include "base/clock.h"
#include "base/log.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/linux/bpf/scheduler.h"
#include "collectors/linux/bpf/stalls.h"
#include "collectors/linux/host/self.h"
#include "collectors/scheduler/waits.h"
#include "config/schema.h"

static const Field fields[] = {
    FIELD("enabled", type_bool, SchedulerSettings, enabled),
    FIELD("histogram", type_bool, SchedulerSettings, histogram),
    FIELD("blocked", type_bool, SchedulerSettings, blocked),
    FIELD("max_culprits", type_number, SchedulerSettings, max_culprits, .max = 100),
    {0},
};

static void set_defaults(void *settings, UNUSED Arena *arena, UNUSED bool is_sidecar) {
    *(SchedulerSettings *)settings =
        (SchedulerSettings){.histogram = true, .blocked = true, .max_culprits = 5};
}

static Capabilities scheduler_needs(UNUSED const Config *config, UNUSED const Catalog *catalog,
                                    UNUSED bool at_start) {
    return CAPABILITY(CAP_BPF);
}

#if HAVE_BPF
typedef struct {
    WaitsPlan plan;
    BpfScheduler *programs; // NULL until it starts, if it keeps the running ones
    StallCounter *stalls;   // likewise; also without `blocked`, or if the kernel refuses it
    uint64_t cpus_version;
    int refusal;    // why the program isn't loaded, or 0
    int failure;    // why some cgroup isn't counted, or 0
    int cpus_error; // why some CPU isn't, or 0
} SchedulerCollector;

static CgroupRecord *record_of(const Instance *self, const Workload *workload) {
    return workload_note(workload, &((const WaitsPlan *)self->state)->observer);
}

static int start_counting(Instance *self, Workload *workload) {
    SchedulerCollector *state = self->state;
    if (record_of(self, workload))
        return 0;
    CgroupRecord *record = waits_handlers.open(self, workload, unix_time_seconds());
    int result = record ? feed_add(&state->plan.feed, record) : -ENOMEM;
    if (result == 0)
        workload_add_note(workload, &state->plan.observer, &record->note);
    else
        waits_handlers.close(self, record);
    return result;
}

static void on_appear(void *data, Workload *workload) {
    Instance *self = data;
    SchedulerCollector *state = self->state;
    int result = start_counting(self, workload);
    if (result < 0 && !state->failure)
        log_warn("scheduler collector: can't count the cgroup %s: %s", workload->path,
                 result == -ELOOP ? "it lies too deep for BPF; select an ancestor"
                                  : strerror(-result));
    state->failure = result ?: state->failure;
}

static void on_vanish(void *data, Workload *workload) {
    SchedulerCollector *state = ((Instance *)data)->state;
    CgroupRecord *record = workload_take_note(workload, &state->plan.observer);
    if (record)
        feed_end(&state->plan.feed, record, true);
}

// Nothing in the config changes the programs, so those that run are kept.
static int load(SchedulerCollector *state, const Preparation *preparation, Error *error) {
    const SchedulerCollector *old = preparation->old ? preparation->old->state : NULL;
    TRY(feed_prepare(&state->plan.feed, preparation, error));
    if (old && !old->refusal) {
        preparation->switches->scheduler = old->programs;
        return 0;
    }
    if (!(state->programs = calloc(1, sizeof *state->programs)))
        return FAIL_NO_MEMORY(error);
    memcpy(state->programs->cell_limits_ns, state->plan.cell_limits_ns,
           sizeof state->plan.cell_limits_ns);
    TRY(bpf_scheduler_load(state->programs, state->plan.feed.set, preparation->cpu_slots, error));
    preparation->switches->scheduler = state->programs;
    return 0;
}

// Only the diagnosis reads it, and can do without.
static int load_stall_counter(Instance *self, const Preparation *preparation, Error *error) {
    SchedulerCollector *state = self->state;
    const SchedulerCollector *old = preparation->old ? preparation->old->state : NULL;
    if (!((const SchedulerSettings *)self->settings)->blocked || (old && old->stalls))
        return 0;
    int result = stall_counter_open(&state->stalls, state->plan.feed.set->is_v1, error);
    if (refusal_is_transient(result))
        return result;
    if (result < 0)
        log_warn(
            "scheduler collector: findings won't say who uses a disk, nor tell of OOM kills: %s",
            error->message);
    return 0;
}

static void unload(SchedulerCollector *state) {
    feed_stop(&state->plan.feed);
    if (state->programs)
        bpf_scheduler_close(state->programs);
    free(state->programs);
    state->programs = NULL;
    feed_close(&state->plan.feed);
}

static int scheduler_prepare(Instance *self, const Preparation *preparation, Error *error) {
    SchedulerCollector *state = self->state;
    self->engine = "bpf";
    waits_set_cell_limits(&state->plan);
    EventStatus *status = status_entry(&self->statuses, "runqueue_wait_seconds", "scheduler");
    int result = status ? load(state, preparation, error) : FAIL_NO_MEMORY(error);
    if (!status || refusal_is_transient(result))
        return result;
    state->refusal = result;
    if (result < 0) {
        unload(state);
        status_set(&self->statuses, status, status_of_bpf_error(result), error->message);
    } else {
        TRY(load_stall_counter(self, preparation, error));
        waits_declare(self);
    }
    return 0;
}

static void follow_cpus(Instance *self) {
    SchedulerCollector *state = self->state;
    state->cpus_version = self->context->cpus.version;
    state->cpus_error = 0;
    FOR_EACH_CPU (cpu, &self->context->cpus.host_online) {
        int result = cpuset_has(&self->context->cpus.excluded, cpu)
                         ? cgroup_map_stop_cpu(&state->programs->map, cpu)
                         : cgroup_map_start_cpu(&state->programs->map, cpu);
        if (result < 0 && result != -ENXIO) // the CPU has just gone offline
            state->cpus_error = result;
    }
}

static void scheduler_start(Instance *self, Instance *old) {
    SchedulerCollector *state = self->state;
    if (state->refusal)
        return;
    if (!state->programs) {
        SchedulerCollector *before = old->state;
        feed_stop(&before->plan.feed);
        SWAP(state->programs, before->programs);
    }
    waits_listen(self, &state->programs->map);
    feed_start(&state->plan.feed, self, &waits_handlers, &state->programs->map);
    follow_cpus(self);

    const SchedulerSettings *settings = self->settings;
    if (settings->blocked && !state->stalls && old)
        SWAP(state->stalls, ((SchedulerCollector *)old->state)->stalls);
    self->context->stall_counter = state->stalls;
    if (bpf_scheduler_start(state->programs, settings->blocked) < 0)
        self->read_errors++;

    Workloads *workloads = self->context->workloads;
    if (settings->blocked && !old && workloads->tree.pod.view == POD_UNUSED &&
        !self_in_host_namespace("pid"))
        log_warn("scheduler collector: tasks that sleep already count as blocked only from their "
                 "next wake-up; to see those that hang, run in the host's pid namespace (hostPID: "
                 "true, --pid=host)");
    bool names_unselected = settings->max_culprits > 0 && workloads->tree.pod.view == POD_UNUSED;
    state->plan.observer = (Observer){.data = self,
                                      .series = waits_series_count(settings),
                                      .needs_all_cgroups = names_unselected || state->stalls,
                                      .appear = on_appear,
                                      .vanish = on_vanish,
                                      .announce = feed_announce};
    workloads_observe(workloads, &state->plan.observer);
    FOR_EACH_WORKLOAD (workload, workloads) {
        CgroupRecord *before = old ? record_of(old, workload) : NULL;
        if (before)
            waits_settle(old, before);
        on_appear(self, workload);
    }
}

static void scheduler_refresh(Instance *self, bool for_scrape) {
    SchedulerCollector *state = self->state;
    if (state->refusal)
        return;
    if (state->cpus_error || state->cpus_version != self->context->cpus.version)
        follow_cpus(self);
    self->context->limits.kinds[LIMIT_BPF_MAP].dropped +=
        CGROUP_MAP_TAKE(&state->programs->map, untracked_tasks);
    if (!for_scrape)
        feed_refresh(&state->plan.feed);
    if (!state->failure)
        return;
    state->failure = 0;
    FOR_EACH_WORKLOAD (workload, self->context->workloads)
        state->failure = start_counting(self, workload) ?: state->failure;
}

static int scheduler_read(Instance *self) {
    SchedulerCollector *state = self->state;
    TRY(state->refusal);
    int result = bpf_scheduler_plan_sweep(state->programs);
    result = feed_drain(&state->plan.feed) ?: result;
    FOR_EACH_WORKLOAD (workload, self->context->workloads) {
        CgroupRecord *record = record_of(self, workload);
        if (record)
            waits_settle(self, record);
    }
    TRY(result);
    return state->cpus_error ?: state->failure;
}

static void scheduler_close(Instance *self) {
    SchedulerCollector *state = self->state;
    if (state->plan.observer.data && self->context->stall_counter == state->stalls)
        self->context->stall_counter = NULL;
    stall_counter_close(&state->stalls);
    unload(state);
    if (state->plan.observer.data)
        FOR_EACH_WORKLOAD (workload, self->context->workloads)
            waits_handlers.close(self, workload_take_note(workload, &state->plan.observer));
    workloads_leave(&state->plan.observer);
}
#else
static int scheduler_prepare(UNUSED Instance *self, UNUSED const Preparation *preparation,
                             Error *error) {
    return FAIL(error, -ENOTSUP,
                "this build has no BPF; install libbpf and clang, and build again");
}
#endif

const Collector scheduler_collector = {
    .section = {"scheduler", fields, sizeof(SchedulerSettings), set_defaults},
    .uses_workloads = always,
    .needs = scheduler_needs,
    .prepare = scheduler_prepare,
#if HAVE_BPF
    .state_size = sizeof(SchedulerCollector),
    .opens_no_events = true,
    .start = scheduler_start,
    .refresh = scheduler_refresh,
    .read = scheduler_read,
    .close = scheduler_close,
#endif
};
