// The cgroup collector: events for each selected cgroup, its descendants included. Which groups BPF
// reads and which are the kernel's cgroup events is settled before anything opens.
#include <fcntl.h>

#include "base/clock.h"
#include "base/log.h"
#include "collectors/cgroup/bpf_engine.h"
#include "collectors/cgroup/counted.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/linux/host/kernel.h"
#include "config/schema.h"

typedef enum { ENGINE_AUTO, ENGINE_BPF, ENGINE_EVENTS } Engine;

typedef struct {
    bool enabled;
    EventSelection selection;
    Engine engine;
    bool per_cpu;
} CgroupSettings;

static const char *const engines[] = {"auto", "bpf", "events", NULL};
static const Field fields[] = {
    FIELD("enabled", type_bool, CgroupSettings, enabled),
    SELECTION_FIELDS(CgroupSettings),
    FIELD("engine", type_choice, CgroupSettings, engine, .choices = engines),
    FIELD("include", type_words, Config, workloads.include, .is_in_root = true),
    FIELD("exclude", type_words, Config, workloads.exclude, .is_in_root = true),
    FIELD("per_cpu", type_bool, CgroupSettings, per_cpu),
    FIELD("linger", type_duration, Config, workloads.linger_ns, .is_in_root = true),
    FIELD("warm_up", type_duration, Config, workloads.warm_up_ns, .is_in_root = true),
    FIELD("max_cgroups", type_count, Config, workloads.max_cgroups, .is_in_root = true,
          .max = 1000000),
    FIELD("max_series", type_count, Config, workloads.max_series, .is_in_root = true,
          .max = 100000000),
    {0},
};

static void set_defaults(void *settings, UNUSED Arena *arena, UNUSED bool is_sidecar) {
    ((CgroupSettings *)settings)->enabled = true;
}

extern const Collector cgroup_collector;

static PlanRequest request_for(const Config *config, const Catalog *catalog) {
    static const char *const reserved[] = {COUNTERS_RESERVED_NAMES,
                                           "start_time_seconds",
                                           "info",
                                           "blocked_seconds",
                                           "preemptions",
                                           "preemptions_caused",
                                           "runqueue_delay_seconds",
                                           "runqueue_throttled_seconds",
                                           "runqueue_wait_seconds",
                                           "runqueue_wait_seconds_bucket",
                                           "runqueue_wait_seconds_count",
                                           "runqueue_wait_seconds_sum",
                                           NULL};
    const CgroupSettings *settings = config_settings(config, &cgroup_collector.section);
    return (PlanRequest){.catalog = catalog,
                         .selection = config_selection(config, &settings->selection),
                         .reserved = reserved};
}

static int cgroup_check(const Config *config, const Catalog *catalog, Error *error) {
    PlanRequest request = request_for(config, catalog);
    return counters_check(&request, error);
}

static Capabilities cgroup_needs(const Config *config, const Catalog *catalog,
                                 UNUSED bool at_start) {
    const CgroupSettings *settings = config_settings(config, &cgroup_collector.section);
    return (settings->engine == ENGINE_EVENTS ? 0 : CAPABILITY(CAP_BPF)) |
           counters_needs(catalog, request_for(config, catalog).selection.events);
}

static EntryList cgroup_entries(const Config *config, UNUSED Arena *arena) {
    return request_for(config, NULL).selection.events;
}

// Events are tried on the kind of target that the engine opens them on.
static int prepare_engine(Instance *self, const Preparation *preparation, Engine engine,
                          Error *error) {
    CgroupCollector *state = self->state;
    const CgroupSettings *settings = self->settings;
    const char *root = preparation->tree->hierarchy.root;
    CLEANUP(close_fd) int root_fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return FAIL(error, last_error(), "can't open %s: %s", root, strerror(errno));

    bool uses_cgroup_events = engine == ENGINE_EVENTS;
    int can_scale = uses_cgroup_events ? 0 : bpf_engine_can_scale(error);
    Counters *counters = &state->counters;
    *counters = (Counters){.distrusts_shared_times =
                               kernel_mistimes_cgroup_events(preparation->tree->paths)};
    counters->charges_tasks = true;
    counters->split_by = settings->per_cpu ? "cpu" : NULL;
    bool turns_spoil_counts =
        uses_cgroup_events ? counters->distrusts_shared_times : can_scale == 0;
    counters->presets_must_fit = turns_spoil_counts && config_inherits_default_presets(
                                                           config_of(self), &settings->selection);
    const CgroupCollector *old = preparation->old ? preparation->old->state : NULL;
    CountersOrder order = {.request = request_for(config_of(self), &self->setup->catalog),
                           .trial_target = {.kind = uses_cgroup_events ? TARGET_CGROUP : TARGET_CPU,
                                            .cpu = cpuset_next(&preparation->online, 0),
                                            .id = root_fd},
                           .preparation = preparation,
                           .running = old ? &old->counters : NULL};
    self->engine = engines[engine];
    TRY(counters_build(counters, self, &order, error));
    if (counters->groups.count == 0 && counters->columns.count > 0)
        self->engine = engines[ENGINE_EVENTS]; // probes alone take no BPF
    if (uses_cgroup_events || counters->groups.count == 0)
        return 0;
    // Only here, so that the events are there to be given the refusal as their state.
    if (!HAVE_BPF || can_scale < 0)
        return can_scale;
    return bpf_engine_prepare(self, preparation, can_scale, error);
}

static int prepare_wanted_engine(Instance *self, const Preparation *preparation, Error *error) {
    const CgroupCollector *state = self->state;
    Engine wanted = ((const CgroupSettings *)self->settings)->engine;
    int result =
        prepare_engine(self, preparation, wanted == ENGINE_AUTO ? ENGINE_BPF : wanted, error);
    if (result == 0 || wanted == ENGINE_EVENTS || refusal_is_transient(result))
        return result;
    if (wanted == ENGINE_BPF) {
        FOR_EACH (column, state->counters.columns)
            status_set(&self->statuses, column->status,
                       result == -EPERM ? STATE_DENIED : STATE_FAILED, error->message);
        return result;
    }

    log_info(
        "cgroups are counted by the events engine, at a descriptor per event, CPU and cgroup: %s",
        error->message);
    self->fallback = *error;
    if (USES_BPF(self))
        bpf_engine_close(self);
    arena_free(&self->statuses.arena);
    self->statuses = (StatusBoard){0};
    self->families.items = NULL;
    self->families.count = 0;
    return prepare_engine(self, preparation, ENGINE_EVENTS, error);
}

static CountedCgroup *cgroup_of(const Instance *self, const Workload *workload) {
    return workload_note(workload, &((const CgroupCollector *)self->state)->observer);
}

static void charge_hit(Instance *self, const Hit *hit) {
    const Workloads *workloads = self->context->workloads;
    Cgroup *place = index_find(&workloads->index, hit->cgroup_id);
    Workload *workload = place ? workloads_owner(workloads, place) : NULL;
    for (; workload; workload = workloads_parent(workload))
        if (cgroup_of(self, workload))
            hit_add(&cgroup_of(self, workload)->target, hit);
}

static Hits *hits_of(const Instance *self) {
    return self ? &((CgroupCollector *)self->state)->hits : NULL;
}

static int cgroup_prepare(Instance *self, const Preparation *preparation, Error *error) {
    CgroupCollector *state = self->state;
    TRY(prepare_wanted_engine(self, preparation, error));
    state->hits = (Hits){.counters = &state->counters,
                         .scope = HITS_BY_CGROUP,
                         .cpus = cpuset_all(),
                         .charge = charge_hit};
    hits_prepare(&state->hits, preparation);
    FOR_EACH (group, state->counters.groups)
        preparation->pmu->cgroups_take_counters |=
            group->kind == TARGET_CGROUP && group->on_core_pmu;
    state->start_time = instance_declare(
        self, (FamilySpec){"perf_cgroup_start_time_seconds", METRIC_GAUGE, "seconds",
                           .help = "When the cgroup's counters were zero, in Unix time."});
    state->info =
        instance_declare(self, (FamilySpec){"perf_cgroup_info", METRIC_GAUGE,
                                            .help = "The container that the cgroup belongs to."});
    return 0;
}

static CountedCgroup *take_cgroup(const Instance *self, Workload *workload) {
    return workload_take_note(workload, &((const CgroupCollector *)self->state)->observer);
}

static CountedCgroup *add_cgroup(Instance *self, Workload *workload) {
    CgroupCollector *state = self->state;
    CountedCgroup *cgroup = counted_new(self, workload);
    if (cgroup)
        workload_add_note(workload, &state->observer, &cgroup->record.note);
    else
        state->has_unattached = true;
    return cgroup;
}

static void on_appear(void *self, Workload *workload) {
    CountedCgroup *cgroup = cgroup_of(self, workload) ?: add_cgroup(self, workload);
    if (cgroup)
        counted_attach(self, cgroup);
}

static void notice_turns(Instance *self) {
    const CgroupCollector *state = self->state;
    PmuOwner *pmu = self->context->pmu;
    if (state->counters.distrusts_shared_times && pmu->plan.cgroups_take_counters)
        pmu_took_turns(pmu);
}

static void on_vanish(void *self, Workload *workload) {
    CountedCgroup *cgroup = take_cgroup(self, workload);
    notice_turns(self);
    if (cgroup)
        counted_end(self, cgroup);
}

static void on_restart(void *self, Workload *workload, Subject *former) {
    CountedCgroup *cgroup = cgroup_of(self, workload);
    if (cgroup)
        counted_restart(self, cgroup, former);
}

// The old engine's last readings may announce cgroups, which only the old instance is to hear of.
static void start_engine(Instance *self, Instance *old) {
    CgroupCollector *state = self->state;
    if (old) {
        counters_succeed(&state->counters, &((CgroupCollector *)old->state)->counters);
        notice_turns(old);
    }
    if (USES_BPF(self)) {
        bpf_engine_start(self, old, &counted_handlers);
        state->observer.announce = feed_announce;
    } else if (old && USES_BPF(old)) {
        bpf_engine_close(old); // its counters must leave the PMU before cgroup events come
    }
}

static void cgroup_start(Instance *self, Instance *old) {
    CgroupCollector *state = self->state;
    Context *context = self->context;
    if (state->counters.columns.count == 0)
        return;
    size_t rows = state->counters.split_by ? cpuset_count(&context->cpus.online) : 1;
    state->observer = (Observer){.data = self,
                                 .series = rows * state->counters.series_per_row + 1,
                                 .has_info = true,
                                 .appear = on_appear,
                                 .vanish = on_vanish,
                                 .restart = on_restart};
    state->cpus_version = context->cpus.version;
    start_engine(self, old);
    interrupts_watch(&state->interrupts, &state->counters);
    workloads_observe(context->workloads, &state->observer);

    FOR_EACH_WORKLOAD (workload, context->workloads) {
        CountedCgroup *before = old ? take_cgroup(old, workload) : NULL;
        CountedCgroup *cgroup = add_cgroup(self, workload);
        if (cgroup && before)
            target_take_over(&cgroup->target, &before->target);
        if (cgroup)
            counted_attach(self, cgroup);
        counted_free(old, before);
    }
    hits_start(&state->hits, hits_of(old));
}

// Logs when the limit starts to keep cgroups out, and again whenever their number has doubled.
static void report_descriptors(Instance *self, size_t held) {
    CgroupCollector *state = self->state;
    Limits *limits = &self->context->limits;
    limits->descriptors_lacking = 0;
    FOR_EACH_CPU (cpu, &self->context->cpus.online)
        limits->descriptors_lacking += held * counters_on_cpu(&state->counters, TARGET_CGROUP, cpu);
    if (held > 0 && held < 2 * state->reported_holding)
        return;
    state->reported_holding = held;
    if (held > 0)
        log_warn("%zu cgroups are not counted for lack of file descriptors: the limit is %zu and "
                 "%zu are needed; raise it (ulimit -n, LimitNOFILE=) or count fewer events",
                 held, limits->descriptor_limit,
                 limits_descriptors_needed(limits, limits->descriptors_lacking));
}

// A cgroup that hasn't run costs nothing, unless something is amiss: then the events' states depend
// on all of them.
static int publish_cgroups(Instance *self) {
    CgroupCollector *state = self->state;
    int result = 0;
    bool can_rest =
        !state->has_unattached && state->cpus_error == 0 && state->hits.probes.count == 0;
    state->readings++;
    for (CountedCgroup *cgroup; (cgroup = LIST_FIRST(&state->changed));) {
        result = counted_publish(self, cgroup) ?: result;
        can_rest &= counted_can_rest(cgroup);
    }
    if (can_rest && result == 0 && !state->reads_all)
        return 0;
    FOR_EACH_WORKLOAD (workload, self->context->workloads) {
        CountedCgroup *cgroup = cgroup_of(self, workload);
        if (!cgroup || cgroup->retry_ns)
            result = -EIO;
        if (!cgroup || cgroup->reading == state->readings)
            continue;
        result = counted_publish(self, cgroup) ?: result;
        can_rest &= counted_can_rest(cgroup);
    }
    state->reads_all = !can_rest || result < 0;
    return result;
}

static int cgroup_read(Instance *self) {
    CgroupCollector *state = self->state;
    if (state->counters.columns.count == 0)
        return 0;
    hits_read(&state->hits);
    int result = USES_BPF(self) ? bpf_engine_read(self) : 0;
    notice_turns(self);
    result = publish_cgroups(self) ?: result;
    publish_states(&state->counters);
    interrupts_judge(&state->interrupts);
    return state->cpus_error ?: result;
}

static void cgroup_refresh(Instance *self, bool for_scrape) {
    CgroupCollector *state = self->state;
    if (state->counters.columns.count == 0)
        return;
    hits_refresh(&state->hits, for_scrape);
    if (USES_BPF(self))
        bpf_engine_refresh(self, for_scrape);
    if (state->counters.needs_polling && !for_scrape)
        cgroup_read(self);

    bool cpus_changed = state->cpus_version != self->context->cpus.version;
    if (!cpus_changed && !state->has_unattached)
        return;
    state->cpus_version = self->context->cpus.version;
    state->has_unattached = false;
    size_t held = 0;
    uint64_t now_ns = monotonic_ns();
    FOR_EACH_WORKLOAD (workload, self->context->workloads) {
        const CountedCgroup *cgroup = cgroup_of(self, workload);
        if (cgroup && cgroup->is_attached && !cpus_changed)
            continue;
        if (cgroup && cgroup->retry_ns > now_ns)
            state->has_unattached = true;
        else
            on_appear(self, workload);
        if (cgroup && cgroup->held_by == LIMIT_DESCRIPTORS)
            held++;
    }
    report_descriptors(self, held);
}

static bool cgroup_is_busy(const Instance *self) {
    return hits_are_busy(hits_of(self));
}

static void cgroup_close(Instance *self) {
    CgroupCollector *state = self->state;
    hits_close(&state->hits);
    if (USES_BPF(self))
        bpf_engine_close(self);
    if (state->observer.data)
        FOR_EACH_WORKLOAD (workload, self->context->workloads)
            counted_free(self, take_cgroup(self, workload));
    workloads_leave(&state->observer);
    interrupts_close(&state->interrupts);
}

const Collector cgroup_collector = {
    .section = {"cgroup", fields, sizeof(CgroupSettings), set_defaults},
    .state_size = sizeof(CgroupCollector),
    .uses_workloads = always,
    .check = cgroup_check,
    .needs = cgroup_needs,
    .entries = cgroup_entries,
    .prepare = cgroup_prepare,
    .start = cgroup_start,
    .refresh = cgroup_refresh,
    .is_busy = cgroup_is_busy,
    .read = cgroup_read,
    .close = cgroup_close,
};
