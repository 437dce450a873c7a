// The process collector: events for named sets of processes, across their restarts.
#include "collectors/process/collector.h"

#include <sys/epoll.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/core/counting/interrupts.h"
#include "collectors/core/counting/publish.h"
#include "collectors/core/counting/refusal.h"
#include "collectors/core/probes/hits.h"
#include "collectors/process/search.h"
#include "config/schema.h"

// After a search, wait this many times as long as it took, unless a scrape comes first.
enum { SEARCH_PAUSE_FACTOR = 500 };
#define SEARCH_DEADLINE_NS (2 * NS_PER_SECOND)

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
    Job *job;
    uint64_t search_ns;
    uint64_t pause_ns;
    uint64_t thorough_ns; // when a search may be thorough again, which costs more
    Cmdlines cmdlines;    // lent to each job
    Watch detachments;    // an epoll of the sets' detach events
    bool owes_search;     // once the job is done
    bool may_hurry;       // a detachment starts a search
} ProcessCollector;

typedef struct {
    Job job;
    Instance *owner;
    PmuOwner *pmu;
    ProcessScan scan;
    Cmdlines cmdlines;
    VECTOR(Search) searches; // one for each set
    bool is_thorough;
    uint64_t cost_ns;
} SearchJob;

static const ProcessSettings *settings_in(const Config *config) {
    return config_settings(config, &process_collector.section);
}

static bool process_has_work(const Config *config) {
    return config->targets.count > 0;
}

static PlanRequest request_for(const Config *config, const Catalog *catalog) {
    static const char *const reserved[] = {COUNTERS_RESERVED_NAMES, NULL};
    return (PlanRequest){catalog, config_selection(config, &settings_in(config)->selection),
                         .reserved = reserved};
}

static int process_check(const Config *config, const Catalog *catalog, Error *error) {
    PlanRequest request = request_for(config, catalog);
    return counters_check(&request, error);
}

Capabilities process_targets_needs(const Config *config, bool at_start) {
    Capabilities needs = 0;
    FOR_EACH (target, config->targets) {
        int result = target->pid_file.text ? file_try("%s", target->pid_file.text) : 0;
        // One that isn't there at the start may turn up closed.
        if (result == -EACCES || (result < 0 && at_start))
            needs |= CAPABILITY(CAP_DAC_READ_SEARCH);
    }
    return needs;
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
    CountersOrder order = {request_for(config_of(self), catalog), OWN_THREAD, preparation,
                           old ? &old->counters : NULL};
    state->counters.follows_threads = state->counters.charges_tasks = true;
    TRY(counters_build(&state->counters, self, &order, error));
    state->hits = (Hits){&state->counters, HITS_BY_PROCESS, cpuset_all(), .charge = charge_hit};
    TRY(hits_prepare(&state->hits, preparation, old ? &old->hits : NULL, error));

    const TargetList *targets = &config_of(self)->targets;
    state->cmdlines.targets = *targets;
    if (!(state->sets.items = arena_alloc(&self->arena, targets->count * sizeof(ProcessSet))))
        return FAIL_NO_MEMORY(error);
    FOR_EACH (config, *targets) {
        ProcessSet *set = &state->sets.items[state->sets.count++];
        set->config = config;
        set->target = (Target){&state->counters, TARGET_THREAD,
                               .label = {"process", config->name.text}, .row_count = 1};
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

static void take_search(Instance *self, ProcessSet *set, Search *search) {
    ProcessCollector *state = self->state;
    // The descriptors that it lacks may be its own, from before a restart.
    if (search->problem == -EMFILE && search->replaces && !TAILQ_EMPTY(&set->target.groups)) {
        forget_processes(self, set);
        state->owes_search = true;
    }
    if (search->newly_counted.count > 0) {
        set->was_found = true;
        set->was_found_late |= set->was_searched;
        // Up to here the old groups have been counting too.
        OpenGroup *group = NULL;
        TAILQ_FOREACH (group, &search->opened, link)
            if (!TAILQ_EMPTY(&set->target.groups))
                group_restart(group);
        forget_processes(self, set);
        SWAP(set->detach_events, search->detach_events);
        detach_events_watch(&set->detach_events, state->detachments.fd);
        FOR_EACH (process, search->newly_counted)
            ARENA_APPEND(&set->arena, set->counted, *process);
    }
    TAILQ_CONCAT(&set->target.groups, &search->opened, link);
    set->was_searched = true;
}

static void run_searches(Job *job) {
    SearchJob *work = (SearchJob *)job;
    const ProcessCollector *state = work->owner->state;
    uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    FOR_EACH (search, work->searches)
        if (!search->config->is_command)
            search_target(search, &work->scan, &work->cmdlines, &state->counters, work->pmu);
    work->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
}

static void free_job(SearchJob *work) {
    FOR_EACH (search, work->searches) {
        groups_close(&search->opened, work->pmu);
        detach_events_close(&search->detach_events, work->pmu);
    }
    if (work->owner->is_running)
        SWAP(work->cmdlines, ((ProcessCollector *)work->owner->state)->cmdlines);
    cmdlines_free(&work->cmdlines);
    process_scan_free(&work->scan);
    instance_release(&work->owner);
    free(work);
}

static void start_searches(Instance *self, bool is_thorough);

static void take_searches(Job *job) {
    SearchJob *work = (SearchJob *)job;
    Instance *self = work->owner;
    ProcessCollector *state = self->state;
    state->job = NULL;
    if (work->is_thorough)
        state->thorough_ns = monotonic_ns() + SEARCH_PAUSE_FACTOR * work->cost_ns;
    else
        state->pause_ns = SEARCH_PAUSE_FACTOR * work->cost_ns;
    state->search_ns = monotonic_ns() + state->pause_ns;
    if (!self->is_running) {
        free_job(work);
        return;
    }
    for (size_t i = 0; i < work->searches.count; i++)
        take_search(self, &state->sets.items[i], &work->searches.items[i]);
    bool goes_on = state->owes_search;
    for (size_t i = 0; i < work->searches.count; i++) {
        const Search *search = &work->searches.items[i];
        bool tries_again = goes_on && search->problem == -EMFILE;
        if (!search->config->is_command && !tries_again)
            report(self, &state->sets.items[i], search->problem);
    }
    free_job(work);
    if (goes_on)
        start_searches(self, false);
}

// A process may have started that isn't counted.
static void on_late(Job *job) {
    Instance *self = ((SearchJob *)job)->owner;
    FOR_EACH (set, ((ProcessCollector *)self->state)->sets)
        if (self->is_running && !set->config->is_command)
            report(self, set, -ETIMEDOUT);
}

static void describe_set(const ProcessSet *set, Arena *arena, Search *search) {
    const Counters *counters = set->target.counters;
    bool *has_group = arena_alloc(arena, counters->groups.count);
    *search = (Search){.config = set->config, .has_group = has_group};
    TAILQ_INIT(&search->opened);
    FOR_EACH (process, set->counted)
        ARENA_APPEND(arena, search->counted, *process);
    for (size_t i = 0; i < set->detach_events.count; i++)
        if (detach_event_has_fired(&set->detach_events.items[i]))
            ARENA_APPEND(arena, search->detached, set->detach_events.items[i].pid);
    const OpenGroup *group = NULL;
    TAILQ_FOREACH (group, &set->target.groups, link)
        if (has_group)
            has_group[group->plan - counters->groups.items] = true;
}

static void start_searches(Instance *self, bool is_thorough) {
    ProcessCollector *state = self->state;
    if (state->job || state->counters.columns.count == 0)
        return;
    SearchJob *work = malloc(sizeof *work);
    if (!work)
        return;
    *work = (SearchJob){
        {run_searches, take_searches, on_late, .deadline_ns = monotonic_ns() + SEARCH_DEADLINE_NS},
        instance_hold(self),
        self->context->pmu,
        .scan.procfs = self->context->paths->procfs,
        .is_thorough = is_thorough};
    SWAP(work->cmdlines, state->cmdlines);
    work->cmdlines.is_fresh = false;
    state->owes_search = false;
    Arena *arena = &work->scan.arena;
    work->searches.items = arena_alloc(arena, state->sets.count * sizeof(Search));
    FOR_EACH (set, state->sets)
        if (work->searches.items)
            describe_set(set, arena, &work->searches.items[work->searches.count++]);
    FOR_EACH (search, work->searches)
        search->is_thorough = is_thorough;
    if (arena->failed || job_start(&work->job) < 0)
        free_job(work);
    else
        state->job = &work->job;
}

// Every exit is a detachment too. So that they can't keep a worker busy, at most one such search
// comes between two regular ones.
static void on_detachment(void *data) {
    Instance *self = data;
    ProcessCollector *state = self->state;
    struct epoll_event fired[MAX_DETACH_EVENTS];
    while (epoll_wait(state->detachments.fd, fired, MAX_DETACH_EVENTS, 0) > 0) {
    }
    if (!state->may_hurry)
        return;
    state->may_hurry = false;
    state->owes_search = true;
    start_searches(self, false);
}

static void process_start(Instance *self, Instance *old) {
    ProcessCollector *state = self->state;
    ProcessCollector *before = old ? old->state : NULL;
    state->detachments = (Watch){epoll_create1(EPOLL_CLOEXEC), 0, on_detachment, self};
    state->may_hurry = true;
    loop_add(self->context->loop, &state->detachments);
    if (before)
        counters_succeed(&state->counters, &before->counters);
    FOR_EACH (set, state->sets) {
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
    start_searches(self, false);
}

static void process_refresh(Instance *self, bool for_scrape) {
    ProcessCollector *state = self->state;
    hits_refresh(&state->hits, for_scrape);
    if (for_scrape || monotonic_ns() >= state->search_ns) {
        state->may_hurry = true;
        start_searches(self, !for_scrape && monotonic_ns() >= state->thorough_ns);
    }
    FOR_EACH (set, state->sets)
        if (state->counters.needs_polling && !for_scrape)
            target_read(&set->target);
}

static bool process_is_busy(const Instance *self) {
    const ProcessCollector *state = self->state;
    return job_is_awaited(state->job) || hits_are_busy(&state->hits);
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
    cmdlines_free(&state->cmdlines);
    if (state->detachments.fire) {
        loop_remove(self->context->loop, &state->detachments);
        close_fd(&state->detachments.fd);
    }
    FOR_EACH (set, state->sets) {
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
    PerfTarget place = {TARGET_EXEC, -1, pid};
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
    .has_work = process_has_work,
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
