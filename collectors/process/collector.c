// The process collector: events for named sets of processes, across their restarts.
#include "collectors/process/collector.h"

#include <sys/epoll.h>

#include "base/log.h"
#include "collectors/core/counting/interrupts.h"
#include "collectors/core/counting/publish.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/core/probes/hits.h"
#include "collectors/process/opening.h"
#include "config/schema.h"

typedef struct {
    bool enabled;
    EventSelection selection;
} ProcessSettings;

static const Field fields[] = {
    FIELD("enabled", type_bool, ProcessSettings, enabled),
    SELECTION_FIELDS(ProcessSettings),
    FIELD("targets", type_targets, Config, targets, .is_in_root = true),
    {0},
};

static void set_defaults(void *settings, UNUSED Arena *arena, UNUSED bool is_sidecar) {
    ((ProcessSettings *)settings)->enabled = true;
}

// The processes of one target of the config.
typedef struct {
    const ProcessTarget *config;
    TargetObserver observer;
    Target target;
    Arena arena;
    ProcessList counted;
    DetachEvents detach_events;
    int problem; // -ESRCH while nothing matches
    LimitKind held_by;
    bool was_searched;
    bool was_found;
    bool was_found_late; // some process of it ran for a while before it was counted
} ProcessSet;

typedef struct {
    Counters counters;
    Hits hits;
    VECTOR(ProcessSet) sets;
    InterruptWatch interrupts;
    Chore opening;
    uint64_t search;     // the number of the last one that it has acted on; 0 to act again
    Watch detachments;   // an epoll of the sets' detach events
    uint64_t hurry_from; // a detachment starts a search once there have been this many
} ProcessCollector;

typedef struct {
    Job job;
    Instance *owner;
    PmuOwner *pmu;
    ProcessScan scan;
    VECTOR(Opening) openings; // one for each set
} OpeningJob;

static const ProcessSettings *settings_in(const Config *config) {
    return config_settings(config, &process_collector.section);
}

static bool process_runs(const Config *config, bool is_enabled) {
    return is_enabled && config->targets.count > 0;
}

static PlanRequest request_for(const Config *config, const Catalog *catalog) {
    static const char *const reserved[] = {COUNTERS_RESERVED_NAMES, NULL};
    return (PlanRequest){.catalog = catalog,
                         .selection = config_selection(config, &settings_in(config)->selection),
                         .reserved = reserved};
}

static int process_check(const Config *config, const Catalog *catalog, Error *error) {
    PlanRequest request = request_for(config, catalog);
    return counters_check(&request, error);
}

static Capabilities process_needs(const Config *config, const Catalog *catalog, bool at_start) {
    return counters_needs(catalog, request_for(config, catalog).selection.events) |
           processes_needs(catalog->paths->procfs) | process_targets_needs(config, at_start);
}

static EntryList process_entries(const Config *config, UNUSED Arena *arena) {
    return request_for(config, NULL).selection.events;
}

static void charge_hit(Instance *self, const Hit *hit) {
    hit_add(&((ProcessCollector *)self->state)->sets.items[hit->target].target, hit);
}

static int process_prepare(Instance *self, const Preparation *preparation, Error *error) {
    ProcessCollector *state = self->state;
    const Catalog *catalog = &self->setup->catalog;
    if (!processes_share_our_pids(catalog->paths->procfs))
        return FAIL(error, -ESRCH,
                    "%s belongs to another pid namespace; run in the targets' own (hostPID, "
                    "--pid=host), or check --path.procfs",
                    catalog->paths->procfs);
    if (cpuset_count(&config_of(self)->excluded_cpus) > 0)
        log_warn("a process target is counted wherever it runs, also on exclude_cpus, and a scrape "
                 "then interrupts that CPU; name no process that runs there");
    const ProcessCollector *old = preparation->old ? preparation->old->state : NULL;
    CountersOrder order = {.request = request_for(config_of(self), catalog),
                           .trial_target = OWN_THREAD,
                           .preparation = preparation,
                           .running = old ? &old->counters : NULL};
    state->counters.follows_threads = state->counters.charges_tasks = true;
    TRY(counters_build(&state->counters, self, &order, error));
    state->hits = (Hits){.counters = &state->counters,
                         .scope = HITS_BY_PROCESS,
                         .cpus = cpuset_all(),
                         .charge = charge_hit};
    hits_prepare(&state->hits, preparation);

    const TargetList *targets = &config_of(self)->targets;
    if (!(state->sets.items = arena_alloc(&self->arena, targets->count * sizeof(ProcessSet))))
        return FAIL_NO_MEMORY(error);
    FOR_EACH (config, *targets) {
        ProcessSet *set = &state->sets.items[state->sets.count++];
        set->config = config;
        set->target = (Target){.counters = &state->counters,
                               .kind = TARGET_THREAD,
                               .label = {"process", config->name.text},
                               .row_count = 1};
        if (target_init(&set->target) < 0)
            return FAIL_NO_MEMORY(error);
    }
    return 0;
}

static void report(Instance *self, ProcessSet *set, int problem) {
    const char *name = set->config->name.text;
    limits_hold(&self->context->limits, &set->held_by,
                problem == -EMFILE ? LIMIT_DESCRIPTORS : LIMIT_NONE);
    if (problem == set->problem)
        return;
    set->problem = problem;
    if (problem == -ESRCH)
        log_info("no process matches the target %s; it is picked up when one does", name);
    else if (problem == -EACCES && set->config->pid_file.text)
        log_warn("can't count the target %s: access is denied to it or to %s; run as its user, or "
                 "grant CAP_PERFMON and CAP_DAC_READ_SEARCH",
                 name, set->config->pid_file.text);
    else if (problem == -EACCES || problem == -EPERM)
        log_warn(
            "can't count the target %s: access is denied; run as its user, or grant CAP_PERFMON",
            name);
    else if (problem == -ESPIPE)
        log_warn("can't count the target %s: %s is not a regular file; correct 'pid_file'", name,
                 set->config->pid_file.text);
    else if (problem == -E2BIG)
        log_warn(
            "can't count the target %s: its 'cmdline' takes too many steps to match; simplify it",
            name);
    else if (problem == -ETIMEDOUT)
        log_warn("can't count the target %s: the search for its processes hangs, on a pid file or "
                 "a process that is stuck; check the file systems",
                 name);
    else if (problem == -EMFILE)
        log_warn("can't count the target %s: %s; each thread takes a descriptor per event, so "
                 "raise the limit",
                 name, strerror(EMFILE));
    else if (problem < 0)
        log_warn("can't count the target %s: %s; trying again", name, strerror(-problem));
}

static void forget_processes(Instance *self, ProcessSet *set) {
    target_close_groups(&set->target);
    detach_events_close(&set->detach_events, self->context->pmu);
    arena_free(&set->arena);
    set->counted = (ProcessList){0};
}

static void take_opening(Instance *self, ProcessSet *set, Opening *opening) {
    ProcessCollector *state = self->state;
    // The descriptors that it lacks may be its own, from before a restart.
    if (opening->problem == -EMFILE && opening->replaces && !TAILQ_EMPTY(&set->target.groups)) {
        forget_processes(self, set);
        state->search = 0;
    }
    if (opening->newly_counted.count > 0) {
        set->was_found = true;
        set->was_found_late |= set->was_searched;
        // Up to here the old groups have been counting too.
        OpenGroup *group = NULL;
        TAILQ_FOREACH (group, &opening->opened, link)
            if (!TAILQ_EMPTY(&set->target.groups))
                group_restart(group);
        forget_processes(self, set);
        SWAP(set->detach_events, opening->detach_events);
        detach_events_watch(&set->detach_events, state->detachments.fd);
        set->counted = process_list_copy(&set->arena, opening->newly_counted);
    }
    TAILQ_CONCAT(&set->target.groups, &opening->opened, link);
    set->was_searched = true;
}

static void run_openings(Job *job) {
    OpeningJob *work = (OpeningJob *)job;
    const ProcessCollector *state = work->owner->state;
    FOR_EACH (opening, work->openings)
        opening_run(opening, &work->scan, &state->counters, work->pmu);
}

static void take_openings(Instance *self, OpeningJob *work) {
    ProcessCollector *state = self->state;
    for (size_t i = 0; i < work->openings.count; i++)
        take_opening(self, &state->sets.items[i], &work->openings.items[i]);
    for (size_t i = 0; i < work->openings.count; i++) {
        int problem = work->openings.items[i].problem;
        bool tries_again = state->search == 0 && problem == -EMFILE;
        if (!state->sets.items[i].config->is_command && !tries_again)
            report(self, &state->sets.items[i], problem);
    }
}

static void on_searched(void *data);

static void end_openings(Job *job) {
    OpeningJob *work = (OpeningJob *)job;
    if (!job->is_abandoned)
        take_openings(work->owner, work);
    FOR_EACH (opening, work->openings) {
        groups_close(&opening->opened, work->pmu);
        detach_events_close(&opening->detach_events, work->pmu);
    }
    if (!job->is_abandoned)
        on_searched(work->owner);
    process_scan_free(&work->scan);
    instance_release(&work->owner);
    free(work);
}

// A process may have started that isn't counted.
static void on_late(Job *job) {
    Instance *self = ((OpeningJob *)job)->owner;
    FOR_EACH (set, ((ProcessCollector *)self->state)->sets)
        if (!set->config->is_command)
            report(self, set, -ETIMEDOUT);
}

static void describe_set(const ProcessSet *set, Arena *arena, Opening *opening) {
    const Counters *counters = set->target.counters;
    const Members *members = set->observer.members;
    bool *has_group = arena_alloc(arena, counters->groups.count);
    *opening = (Opening){.has_group = has_group, .problem = members ? members->problem : -ENOMEM};
    TAILQ_INIT(&opening->opened);
    if (!members)
        return;
    opening->matches = process_list_copy(arena, members->matches);
    opening->counted = process_list_copy(arena, set->counted);
    for (size_t i = 0; i < set->detach_events.count; i++)
        if (detach_event_has_fired(&set->detach_events.items[i]))
            ARENA_APPEND(arena, opening->detached, set->detach_events.items[i].pid);
    const OpenGroup *group = NULL;
    TAILQ_FOREACH (group, &set->target.groups, link)
        if (has_group)
            has_group[group->plan - counters->groups.items] = true;
}

static void on_searched(void *data) {
    Instance *self = data;
    ProcessCollector *state = self->state;
    const ProcessTargets *service = self->context->targets;
    OpeningJob *work =
        state->opening.job || state->search == service->searches ? NULL : malloc(sizeof *work);
    if (!work)
        return;
    state->search = service->searches;
    *work = (OpeningJob){.job = {.run = run_openings, .done = end_openings, .late = on_late},
                         .owner = instance_hold(self),
                         .pmu = self->context->pmu,
                         .scan.procfs = self->context->paths->procfs};
    Arena *arena = &work->scan.arena;
    work->scan.all = process_list_copy(arena, service->scan.all);
    work->openings.items = arena_alloc(arena, state->sets.count * sizeof(Opening));
    FOR_EACH (set, state->sets)
        if (work->openings.items)
            describe_set(set, arena, &work->openings.items[work->openings.count++]);
    work->job.is_abandoned = arena->failed;
    chore_start(&state->opening, &work->job);
}

static void observe_targets(Instance *self) {
    ProcessCollector *state = self->state;
    FOR_EACH (set, state->sets)
        if (state->counters.columns.count > 0 && !set->config->is_command)
            process_targets_observe(self->context->targets, &set->observer, set->config);
}

// Every exit is a detachment too. So that they can't keep a worker busy, at most one such search
// comes between two regular ones.
static void on_detachment(void *data) {
    Instance *self = data;
    ProcessCollector *state = self->state;
    struct epoll_event fired[MAX_DETACH_EVENTS];
    while (epoll_wait(state->detachments.fd, fired, MAX_DETACH_EVENTS, 0) > 0) {
    }
    uint64_t searches = self->context->targets->searches;
    if (searches < state->hurry_from)
        return;
    state->hurry_from = searches + 2;
    process_targets_search(self->context->targets);
}

static void process_start(Instance *self, Instance *old) {
    ProcessCollector *state = self->state;
    ProcessCollector *before = old ? old->state : NULL;
    state->detachments =
        (Watch){.fd = epoll_create1(EPOLL_CLOEXEC), .fire = on_detachment, .data = self};
    loop_add(self->context->loop, &state->detachments);
    if (before)
        counters_succeed(&state->counters, &before->counters);
    FOR_EACH (set, state->sets) {
        set->observer = (TargetObserver){.on_searched = on_searched, .data = self};
        publish_resume_row(&set->target, 0);
        for (size_t i = 0; before && i < before->sets.count; i++) {
            ProcessSet *earlier = &before->sets.items[i];
            if (!is_same_target(set->config, earlier->config))
                continue;
            target_take_over(&set->target, &earlier->target);
            SWAP(set->arena, earlier->arena);
            set->counted = earlier->counted;
            SWAP(set->detach_events, earlier->detach_events);
            detach_events_watch(&set->detach_events, state->detachments.fd);
        }
    }
    hits_start(&state->hits, before ? &before->hits : NULL);
    interrupts_watch(&state->interrupts, &state->counters);
    observe_targets(self);
    state->search = self->context->targets->searches;
    // No search will come while one hangs, so the last has to do.
    if (state->counters.columns.count > 0 && !process_targets_are_busy(self->context->targets)) {
        state->search = 0;
        on_searched(self);
    }
}

static void process_refresh(Instance *self, bool for_scrape) {
    ProcessCollector *state = self->state;
    hits_refresh(&state->hits, for_scrape);
    observe_targets(self);
    if (for_scrape)
        process_targets_search(self->context->targets);
    FOR_EACH (set, state->sets)
        if (state->counters.needs_polling && !for_scrape)
            target_read(&set->target);
}

static bool process_is_busy(const Instance *self) {
    const ProcessCollector *state = self->state;
    return process_targets_are_busy(self->context->targets) || job_is_awaited(state->opening.job) ||
           hits_are_busy(&state->hits);
}

static int process_read(Instance *self) {
    ProcessCollector *state = self->state;
    int failure = 0;
    hits_read(&state->hits);
    FOR_EACH (set, state->sets) {
        RowState row_state = set->problem == 0 ? ROW_LIVE : ROW_ENDED;
        if (set->problem < 0 && set->problem != -ESRCH) {
            row_state = ROW_INCOMPLETE;
            failure = set->problem;
        }
        failure = target_read(&set->target) ?: failure;
        failure = publish_row(&set->target, 0, row_state) ?: failure;
    }
    publish_states(&state->counters);
    interrupts_judge(&state->interrupts);
    return failure;
}

static void process_close(Instance *self) {
    ProcessCollector *state = self->state;
    hits_close(&state->hits);
    interrupts_close(&state->interrupts);
    chore_abandon(&state->opening);
    if (state->detachments.fire) {
        loop_remove(self->context->loop, &state->detachments);
        close_fd(&state->detachments.fd);
    }
    FOR_EACH (set, state->sets) {
        process_targets_leave(&set->observer);
        detach_events_close(&set->detach_events, self->context->pmu);
        publish_end(&set->target);
        limits_hold(&self->context->limits, &set->held_by, LIMIT_NONE);
        arena_free(&set->arena);
    }
}

NameList process_describe_gaps(const Instance *self, Arena *arena) {
    NameList gaps = {0};
    FOR_EACH (set, ((const ProcessCollector *)self->state)->sets) {
        const char *gap = NULL;
        if (set->was_found_late)
            gap = "started during the measurement, and what it did before it was found is missing";
        else if (!set->was_found && set->problem == -ESRCH)
            gap = "was never found, though a short process can come and go unseen";
        if (!gap)
            continue;
        const char *sentence = arena_printf(arena,
                                            "the target %s %s; to count a program from its first "
                                            "instruction, use 'once -- COMMAND'",
                                            set->config->name.text, gap);
        ARENA_APPEND(arena, gaps, sentence);
    }
    return gaps;
}

static ProcessSet *command_set(const Instance *self) {
    const ProcessCollector *state = self->state;
    return &state->sets.items[state->sets.count - 1];
}

int process_begin_command(Instance *self, pid_t pid, Error *error) {
    ProcessSet *set = command_set(self);
    PerfTarget place = {.kind = TARGET_EXEC, .cpu = -1, .id = pid};
    FOR_EACH (group, set->target.counters->groups) {
        int result = groups_open(&set->target.groups, self->context->pmu, group, place, 0);
        if (result == 0)
            continue;
        refusal_explain(self->context->paths, group->specs, result, error);
        return FAIL(error, result, "can't count the command: %s", error->message);
    }
    return 0;
}

uint64_t process_end_command(Instance *self) {
    Target *target = &command_set(self)->target;
    // All are read before any is closed, since the groups of a hybrid CPU share out their time.
    int result = target_read(target);
    // There is no next read to make up for a failed one. A starved group is withheld by itself.
    if (result < 0 && result != -ENODATA)
        command_set(self)->problem = result;
    const OpenGroup *first = TAILQ_FIRST(&target->groups);
    Reading readings[GROUP_MAX_EVENTS];
    bool is_known = first && perf_group_read(first->perf->fds, first->plan->count, readings) == 0;
    groups_close(&target->groups, self->context->pmu);
    return is_known ? readings[0].enabled_ns : 0;
}

void process_withhold_command(Instance *self) {
    command_set(self)->problem = -EPERM;
}

const Collector process_collector = {
    .section = {"process", fields, sizeof(ProcessSettings), set_defaults},
    .state_size = sizeof(ProcessCollector),
    .runs = process_runs,
    .check = process_check,
    .needs = process_needs,
    .entries = process_entries,
    .prepare = process_prepare,
    .start = process_start,
    .refresh = process_refresh,
    .is_busy = process_is_busy,
    .read = process_read,
    .close = process_close,
};
