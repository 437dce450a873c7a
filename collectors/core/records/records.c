#include "collectors/core/records/records.h"

#include "base/clock.h"
#include "collectors/core/workloads/membership.h"
#include "collectors/linux/events/parse.h"

#define LOOK_UP_DEADLINE_NS (2 * NS_PER_SECOND)

// After a look at /proc, wait this many times as long as it took.
enum { LOOK_UP_PAUSE_FACTOR = 100 };

typedef struct TaskJob {
    Job job;
    Sideband *sideband; // NULL once nobody wants the result
    const HostPaths *paths;
    Hierarchy hierarchy;
    bool places_tasks;
    Arena arena;
    PidList tids;
    TaskFactsList found;
    uint64_t cost_ns;
    int result;
} TaskJob;

static int plan_tracepoint(SidebandPlan *plan, SideKind kind, const Catalog *catalog, Arena *arena,
                           const char *name, Event *event, Error *error) {
    EventList events = {0};
    TRY(event_parse(arena, catalog, (Word){name, ""}, &events, error));
    *event = events.items[0];
    if (event->problem)
        return FAIL(error, event->problem, "placing a task takes the tracepoint %s: %s", name,
                    event->reason);
    PerfSpec *spec = &plan->specs[kind];
    spec->attr = event->encodings.items[0].spec.attr;

    spec->attr.sample_period = 1;
    spec->attr.sample_type =
        RECORD_BASICS | (kind == SIDE_EXECS ? PERF_SAMPLE_CGROUP : PERF_SAMPLE_RAW);
    return 0;
}

static int plan_placing(SidebandPlan *plan, const Catalog *catalog, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    Event event;
    TRY(plan_tracepoint(plan, SIDE_MOVES, catalog, &arena, "cgroup:cgroup_attach_task", &event,
                        error));
    TRY(field_find(&event, "pid", &plan->moved_pid, error));
    TRY(field_find(&event, "dst_root", &plan->moved_root, error));
    TRY(field_find(&event, "dst_id", &plan->moved_to, error));
    TRY(plan_tracepoint(plan, SIDE_CLONES, catalog, &arena, "task:task_newtask", &event, error));
    TRY(field_find(&event, "pid", &plan->cloned_pid, error));
    plan->specs[SIDE_CLONES].filter = "clone_flags & 0x200000000"; // CLONE_INTO_CGROUP
    return plan_tracepoint(plan, SIDE_EXECS, catalog, &arena, "sched:sched_process_exec", &event,
                           error);
}

int sideband_plan(SidebandPlan *plan, const Catalog *catalog, const CgroupTree *tree,
                  bool follows_tasks, bool places_tasks, Error *error) {
    struct perf_event_attr dummy = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY};
    *plan = (SidebandPlan){.wants = {tree != NULL, follows_tasks},
                           .specs = {{.attr = dummy}, {.attr = dummy}}};
    // Cgroup records reach only events that ask for some other kind too; these are the rarest.
    plan->specs[SIDE_CGROUPS].attr.cgroup = plan->specs[SIDE_CGROUPS].attr.ksymbol = 1;
    plan->specs[SIDE_TASKS].attr.comm = plan->specs[SIDE_TASKS].attr.task = 1;
    if (!tree || !places_tasks)
        return 0;
    TRY(plan_placing(plan, catalog, error));
    plan->wants[SIDE_MOVES] = plan->wants[SIDE_CLONES] = plan->wants[SIDE_EXECS] = true;
    plan->hierarchy = tree->hierarchy;
    membership_find_namespace_root(tree->paths, &plan->hierarchy);
    return 0;
}

static void take_sample(Sideband *sideband, SideKind kind, const struct perf_event_header *record) {
    const SidebandPlan *plan = &sideband->plan;
    RawSample sample;
    if (!record_decode_sample(record, plan->specs[kind].attr.sample_type, &sample))
        return;
    uint64_t pid = 0;
    uint64_t root = 0;
    uint64_t cgroup_id = 0;
    if (kind == SIDE_EXECS)
        tasks_seen_in(&sideband->tasks, sample.tid, sample.cgroup_id, sample.time_ns);
    if (kind == SIDE_CLONES &&
        field_read_number(plan->cloned_pid, sample.raw, sample.raw_size, &pid))
        tasks_seen_in(&sideband->tasks, (uint32_t)pid, 0, sample.time_ns);
    if (kind == SIDE_MOVES &&
        field_read_number(plan->moved_pid, sample.raw, sample.raw_size, &pid) &&
        field_read_number(plan->moved_root, sample.raw, sample.raw_size, &root) &&
        field_read_number(plan->moved_to, sample.raw, sample.raw_size, &cgroup_id) &&
        root == (uint64_t)plan->hierarchy.id)
        tasks_moved(&sideband->tasks, (uint32_t)pid, cgroup_id, sample.time_ns);
}

static void drop_job(Sideband *sideband) {
    if (sideband->job)
        sideband->job->sideband = NULL;
    sideband->job = NULL;
}

// What is remembered may be out of date.
static void forget_tasks(Sideband *sideband) {
    tasks_clear(&sideband->tasks);
    sideband->needs_all_tasks = sideband->plan.wants[SIDE_TASKS];
}

static void distrust(Sideband *sideband) {
    forget_tasks(sideband);
    if (sideband->plan.wants[SIDE_CGROUPS])
        workloads_distrust(sideband->stream->context->workloads);
}

static void take_record(void *data, const struct perf_event_header *record, UNUSED int cpu,
                        UNUSED double scale) {
    const struct SideSource *side = data;
    Sideband *sideband = side->sideband;
    if (record->type == PERF_RECORD_SAMPLE) {
        take_sample(sideband, side->kind, record);
        return;
    }
    size_t count = record_word_count(record);
    if (count < 2 + RECORD_BASIC_WORDS)
        return;
    const uint64_t *words = record_words(record);
    const char *text = (const char *)(words + 1);
    size_t text_size = (count - 1 - RECORD_BASIC_WORDS) * sizeof *words;
    uint32_t ids[4]; // pid, parent pid, tid, parent tid; or pid, tid for a rename
    memcpy(ids, words, sizeof ids);
    Workloads *workloads = sideband->stream->context->workloads;

    if (record->type == PERF_RECORD_FORK) {
        tasks_forked(&sideband->tasks, (TaskId){ids[0], ids[2]}, ids[3], words[count - 2]);
        sideband->on_task(sideband->data, (TaskChange){TASK_FORKED, {ids[0], ids[2]}, ids[1]});
    } else if (record->type == PERF_RECORD_EXIT) {
        tasks_exited(&sideband->tasks, ids[2]);
        sideband->on_task(sideband->data, (TaskChange){TASK_EXITED, {ids[0], ids[2]}, 0});
    } else if (record->type == PERF_RECORD_COMM) {
        tasks_renamed(&sideband->tasks, (TaskId){ids[0], ids[1]}, text, text_size);
        sideband->on_task(sideband->data, (TaskChange){TASK_RENAMED, {ids[0], ids[1]}, 0});
    } else if (record->type == PERF_RECORD_CGROUP && memchr(text, '\0', text_size)) {
        const char *path = hierarchy_relative_path(&workloads->tree.hierarchy, text);
        if (path)
            workloads_announce(workloads, (FoundCgroup){path, words[0], 0});
    } else if (record->type == PERF_RECORD_LOST) {
        distrust(sideband);
    }
}

static bool spec_for(void *data, UNUSED int cpu, PerfSpec *spec) {
    const struct SideSource *side = data;
    *spec = side->sideband->plan.specs[side->kind];
    return true;
}

static void look_up(Job *job) {
    TaskJob *work = (TaskJob *)job;
    uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    work->result =
        tasks_look_up(&work->arena, work->paths, work->places_tasks ? &work->hierarchy : NULL,
                      work->tids, &work->found);
    work->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
}

// Samplers don't wait for ever: a sample of an unknown task is still a sample.
static void stop_waiting(Job *job) {
    Sideband *sideband = ((TaskJob *)job)->sideband;
    if (!sideband || sideband->knows_tasks)
        return;
    sideband->knows_tasks = true;
    sideband->on_tasks_known(sideband->data);
}

static void take_facts(Job *job) {
    TaskJob *work = (TaskJob *)job;
    Sideband *sideband = work->sideband;
    if (sideband) {
        stream_drain(sideband->stream);
        sideband->job = NULL;
        sideband->look_up_ns = monotonic_ns() + LOOK_UP_PAUSE_FACTOR * work->cost_ns;
        // If records were lost meanwhile, so may be those that outdate these facts.
        FOR_EACH (facts, work->found)
            if (!sideband->needs_all_tasks)
                tasks_fill(&sideband->tasks, facts);
        sideband->needs_all_tasks |= work->result < 0;
        stop_waiting(job);
    }
    arena_free(&work->arena);
    free(work);
}

static void start_looking_up(Sideband *sideband) {
    Tasks *tasks = &sideband->tasks;
    TaskJob *work = malloc(sizeof *work);
    if (!work)
        return;
    *work = (TaskJob){
        {look_up, take_facts, stop_waiting, .deadline_ns = monotonic_ns() + LOOK_UP_DEADLINE_NS},
        sideband,
        sideband->stream->context->paths,
        sideband->plan.hierarchy,
        sideband->plan.wants[SIDE_MOVES],
        .tids = sideband->needs_all_tasks ? (PidList){0} : tasks->unknown};
    SWAP(work->arena, tasks->arena);
    tasks->unknown = (PidList){0};
    sideband->needs_all_tasks = job_start(&work->job) < 0;
    if (sideband->needs_all_tasks) {
        arena_free(&work->arena);
        free(work);
        return;
    }
    sideband->job = work;
}

void sideband_refresh(Sideband *sideband) {
    // Whatever happened while a source was missing is unknown.
    if (sideband_error(sideband) < 0)
        distrust(sideband);
    tasks_sweep(&sideband->tasks);
    bool has_gaps = sideband->needs_all_tasks || sideband->tasks.unknown.count > 0;
    if (has_gaps && !sideband->job && monotonic_ns() >= sideband->look_up_ns)
        start_looking_up(sideband);
}

void sideband_add_sources(Sideband *sideband) {
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++) {
        struct SideSource *side = &sideband->sources[kind];
        if (sideband->plan.wants[kind] && !side->source)
            side->source = stream_add(sideband->stream, &(Source){RING_SIDEBAND, false, spec_for,
                                                                  take_record, .data = side});
    }
}

void sideband_apply(Sideband *sideband, const SidebandPlan *plan) {
    bool needs_more = (plan->wants[SIDE_TASKS] && !sideband->plan.wants[SIDE_TASKS]) ||
                      (plan->wants[SIDE_MOVES] && !sideband->plan.wants[SIDE_MOVES]);
    if (plan->wants[SIDE_MOVES] != sideband->plan.wants[SIDE_MOVES])
        tasks_forget_cgroups(&sideband->tasks);
    sideband->plan = *plan;
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++)
        if (!plan->wants[kind])
            stream_remove(sideband->stream, &sideband->sources[kind].source);
    if (needs_more || !plan->wants[SIDE_TASKS]) {
        drop_job(sideband);
        sideband->knows_tasks = false;
        sideband->needs_all_tasks = needs_more;
        sideband->look_up_ns = 0;
    }
    if (!plan->wants[SIDE_TASKS])
        forget_tasks(sideband);
}

bool sideband_is_busy(const Sideband *sideband) {
    return !sideband->knows_tasks && sideband->job && job_is_awaited(&sideband->job->job);
}

int sideband_error(const Sideband *sideband) {
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++) {
        const Source *source = sideband->sources[kind].source;
        if (sideband->plan.wants[kind] && (!source || source->error))
            return source ? source->error : -ENOMEM;
    }
    return 0;
}

void sideband_init(Sideband *sideband, Stream *stream) {
    sideband->stream = stream;
    tasks_init(&sideband->tasks);
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++)
        sideband->sources[kind] = (struct SideSource){sideband, kind, NULL};
}

void sideband_close(Sideband *sideband) {
    sideband_apply(sideband, &(SidebandPlan){0});
}
