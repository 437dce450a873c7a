#include "collectors/core/records/records.h"

#include "base/clock.h"
#include "base/log.h"
#include "collectors/core/workloads/directories.h"
#include "collectors/linux/events/parse.h"

#define IMPATIENT_DRAIN_NS (250 * NS_PER_MS)

enum { LOOK_UP_PAUSE_FACTOR = 100 };

typedef struct {
    Job job;
    Records *records;
    const HostPaths *paths;
    Hierarchy hierarchy;
    bool places_tasks;
    Arena arena;
    PidList tids;
    TaskFactsList found;
    int result;
} TaskJob;

static int plan_tracepoint(Placing *placing, SideKind kind, const Catalog *catalog, Arena *arena,
                           const char *name, Event *event, Error *error) {
    EventList events = {0};
    TRY(event_parse(arena, catalog, (Word){name, ""}, &events, error));
    *event = events.items[0];
    if (event->problem)
        return FAIL(error, event->problem, "placing a task takes the tracepoint %s: %s", name,
                    event->reason);
    PerfSpec *spec = &placing->specs[kind];
    spec->attr = event->encodings.items[0].spec.attr;
    spec->attr.sample_period = 1;
    spec->attr.sample_type =
        RECORD_BASICS | (kind == SIDE_EXECS ? PERF_SAMPLE_CGROUP : PERF_SAMPLE_RAW);
    return 0;
}

int placing_prepare(Placing *placing, Instance *owner, const Preparation *preparation,
                    Error *error) {
    const Catalog *catalog = &owner->setup->catalog;
    CLEANUP(arena_free) Arena arena = {0};
    Event event;
    TRY(plan_tracepoint(placing, SIDE_MOVES, catalog, &arena, "cgroup:cgroup_attach_task", &event,
                        error));
    TRY(field_find(&event, "pid", &placing->moved_pid, error));
    TRY(field_find(&event, "dst_root", &placing->moved_root, error));
    TRY(field_find(&event, "dst_id", &placing->moved_to, error));
    TRY(plan_tracepoint(placing, SIDE_CLONES, catalog, &arena, "task:task_newtask", &event, error));
    TRY(field_find(&event, "pid", &placing->cloned_pid, error));
    placing->specs[SIDE_CLONES].filter = "clone_flags & 0x200000000"; // CLONE_INTO_CGROUP
    TRY(plan_tracepoint(placing, SIDE_EXECS, catalog, &arena, "sched:sched_process_exec", &event,
                        error));
    for (SideKind kind = SIDE_MOVES; kind < SIDE_KINDS; kind++)
        instance_hold_tracepoint(owner, preparation, placing->specs[kind].attr.config);
    placing->hierarchy = preparation->tree->hierarchy;
    membership_find_namespace_root(preparation->tree->paths, &placing->hierarchy);
    return 0;
}

static bool is_wanted(const Records *records, SideKind kind) {
    if (kind == SIDE_CGROUPS)
        return records->wanted.follows_cgroups;
    return kind == SIDE_TASKS ? records->wanted.follows_tasks : records->wanted.placing != NULL;
}

static bool spec_for(void *data, UNUSED int cpu, PerfSpec *spec) {
    const struct SideSource *side = data;
    *spec = (PerfSpec){.attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}};
    // Cgroup records reach only events that ask for some other kind too; these are the rarest.
    if (side->kind == SIDE_CGROUPS)
        spec->attr.cgroup = spec->attr.ksymbol = 1;
    else if (side->kind == SIDE_TASKS)
        spec->attr.comm = spec->attr.task = 1;
    else
        *spec = side->records->wanted.placing->specs[side->kind];
    return true;
}

static void take_sample(Records *records, SideKind kind, const struct perf_event_header *record) {
    const Placing *placing = records->wanted.placing;
    RawSample sample;
    if (!record_decode_sample(record, placing->specs[kind].attr.sample_type, &sample))
        return;
    uint64_t pid = 0;
    uint64_t root = 0;
    uint64_t cgroup_id = 0;
    if (kind == SIDE_EXECS)
        tasks_seen_in(&records->tasks, sample.tid, sample.cgroup_id, sample.time_ns);
    if (kind == SIDE_CLONES &&
        field_read_number(placing->cloned_pid, sample.raw, sample.raw_size, &pid))
        tasks_seen_in(&records->tasks, (uint32_t)pid, 0, sample.time_ns);
    if (kind == SIDE_MOVES &&
        field_read_number(placing->moved_pid, sample.raw, sample.raw_size, &pid) &&
        field_read_number(placing->moved_root, sample.raw, sample.raw_size, &root) &&
        field_read_number(placing->moved_to, sample.raw, sample.raw_size, &cgroup_id) &&
        root == (uint64_t)placing->hierarchy.id)
        tasks_moved(&records->tasks, (uint32_t)pid, cgroup_id, sample.time_ns);
}

// What is remembered may be out of date.
static void distrust(void *data) {
    Records *records = ((struct SideSource *)data)->records;
    tasks_clear(&records->tasks);
    records->needs_all_tasks = records->wanted.follows_tasks;
    if (records->wanted.follows_cgroups)
        workloads_distrust(records->stream.context->workloads);
}

static void tell_of_task(const Records *records, TaskRecord record) {
    const RecordsObserver *observer = NULL;
    LIST_FOREACH (observer, &records->observers, link)
        if (observer->on_task)
            observer->on_task(observer->data, record);
}

static void take_record(void *data, const struct perf_event_header *record, UNUSED int cpu,
                        UNUSED double scale) {
    const struct SideSource *side = data;
    Records *records = side->records;
    if (record->type == PERF_RECORD_SAMPLE) {
        take_sample(records, side->kind, record);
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
    TaskId id = {.pid = ids[0], .tid = record->type == PERF_RECORD_COMM ? ids[1] : ids[2]};
    Workloads *workloads = records->stream.context->workloads;

    if (record->type == PERF_RECORD_FORK) {
        tasks_forked(&records->tasks, id, ids[3], words[count - 2]);
        tell_of_task(records, (TaskRecord){.kind = TASK_FORKED, .id = id, .parent_pid = ids[1]});
    } else if (record->type == PERF_RECORD_EXIT) {
        tasks_exited(&records->tasks, id.tid);
        tell_of_task(records, (TaskRecord){.kind = TASK_EXITED, .id = id});
    } else if (record->type == PERF_RECORD_COMM) {
        tasks_renamed(&records->tasks, id, text, text_size);
        tell_of_task(records, (TaskRecord){.kind = TASK_RENAMED, .id = id});
    } else if (record->type == PERF_RECORD_CGROUP && memchr(text, '\0', text_size)) {
        const char *path = hierarchy_relative_path(&workloads->tree.hierarchy, text);
        if (path)
            workloads_announce(workloads, (FoundCgroup){.path = path, .id = words[0]});
    }
}

static void look_up(Job *job) {
    TaskJob *work = (TaskJob *)job;
    work->result =
        tasks_look_up(&work->arena, work->paths, work->places_tasks ? &work->hierarchy : NULL,
                      work->tids, &work->found);
}

// Samplers don't wait for ever: a sample of an unknown task is still a sample.
static void stop_waiting(Job *job) {
    Records *records = ((TaskJob *)job)->records;
    if (records->knows_tasks)
        return;
    records->knows_tasks = true;
    const RecordsObserver *observer = NULL;
    LIST_FOREACH (observer, &records->observers, link)
        if (observer->on_tasks_known)
            observer->on_tasks_known(observer->data);
}

static void take_facts(Job *job) {
    TaskJob *work = (TaskJob *)job;
    Records *records = work->records;
    if (!job->is_abandoned) {
        stream_drain(&records->stream);
        // If records were lost meanwhile, so may be those that outdate these facts.
        FOR_EACH (facts, work->found)
            if (!records->needs_all_tasks)
                tasks_fill(&records->tasks, facts);
        records->needs_all_tasks |= work->result < 0;
        stop_waiting(job);
    }
    arena_free(&work->arena);
    free(work);
}

static void start_looking_up(Records *records) {
    Tasks *tasks = &records->tasks;
    const Placing *placing = records->wanted.placing;
    TaskJob *work = malloc(sizeof *work);
    if (!work)
        return;
    *work = (TaskJob){.job = {.run = look_up, .done = take_facts, .late = stop_waiting},
                      .records = records,
                      .paths = records->stream.context->paths,
                      .places_tasks = placing != NULL,
                      .tids = records->needs_all_tasks ? (PidList){0} : tasks->unknown};
    if (placing)
        work->hierarchy = placing->hierarchy;
    SWAP(work->arena, tasks->arena);
    tasks->unknown = (PidList){0};
    records->needs_all_tasks = chore_start(&records->look_up, &work->job) < 0;
}

int records_side_error(const Records *records, SideKind kind) {
    const struct SideSource *side = &records->sources[kind];
    if (!is_wanted(records, kind))
        return 0;
    return side->source ? side->source->error : -ENOMEM;
}

void records_sync(Records *records) {
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++) {
        struct SideSource *side = &records->sources[kind];
        Source source = {.ring = RING_SIDEBAND,
                         .spec_for = spec_for,
                         .take = take_record,
                         .on_gap = distrust,
                         .data = side};
        if (is_wanted(records, kind) && !side->source)
            side->source = stream_add(&records->stream, &source);
    }
    int result = stream_sync(&records->stream, &records->problem);
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++) {
        int error = records_side_error(records, kind);
        if (error < 0) // whatever happens meanwhile is unknown
            distrust(&records->sources[kind]);
        if (error < 0 && result == 0)
            result = FAIL(&records->problem, error,
                          "can't follow tasks and cgroups: %s; trying again", strerror(-error));
    }
    if (result < 0 && result != records->error)
        log_warn("%s", records->problem.message);
    records->error = result;
    records->watch.fd = records->stream.epoll_fd;
}

void records_drain(Records *records) {
    Workloads *workloads = records->stream.context->workloads;
    // Where the kernel's announcements are of no use, only inotify knows the new cgroups.
    if (records->wanted.follows_cgroups && !workloads->tree.hierarchy.knows_prefix)
        workloads_update(workloads, false);
    stream_drain(&records->stream);
    if (records->wanted.is_impatient)
        records->watch.due_ns = monotonic_ns() + IMPATIENT_DRAIN_NS;
}

void records_refresh(Records *records) {
    records_drain(records);
    tasks_sweep(&records->tasks);
    bool has_gaps = records->needs_all_tasks || records->tasks.unknown.count > 0;
    if (has_gaps && chore_is_due(&records->look_up))
        start_looking_up(records);
}

bool records_are_busy(const Records *records) {
    return !records->knows_tasks && job_is_awaited(records->look_up.job);
}

static RecordsObserver wanted_by_any(const Records *records) {
    RecordsObserver wanted = {0};
    const RecordsObserver *observer = NULL;
    LIST_FOREACH (observer, &records->observers, link) {
        wanted.follows_cgroups |= observer->follows_cgroups;
        wanted.follows_tasks |= observer->follows_tasks;
        wanted.is_impatient |= observer->is_impatient;
        wanted.placing = wanted.placing ?: observer->placing;
    }
    return wanted;
}

static void follow_observers(Records *records) {
    RecordsObserver before = records->wanted;
    RecordsObserver wanted = records->wanted = wanted_by_any(records);
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++)
        if (!is_wanted(records, kind))
            stream_remove(&records->stream, &records->sources[kind].source);

    bool needs_more =
        (wanted.follows_tasks && !before.follows_tasks) || (wanted.placing && !before.placing);
    if (needs_more || !wanted.follows_tasks) {
        chore_abandon(&records->look_up);
        records->look_up.due_ns = 0;
        records->knows_tasks = false;
        records->needs_all_tasks = needs_more;
    }
    if (!wanted.follows_tasks)
        tasks_clear(&records->tasks);
    else if (!wanted.placing != !before.placing)
        tasks_forget_cgroups(&records->tasks);
}

void records_observe(Records *records, RecordsObserver *observer) {
    observer->records = records;
    LIST_INSERT_HEAD(&records->observers, observer, link);
    follow_observers(records);
}

void records_leave(RecordsObserver *observer) {
    Records *records = observer->records;
    if (!records)
        return;
    observer->records = NULL;
    LIST_REMOVE(observer, link);
    follow_observers(records);
    records_sync(records);
}

static void on_watch(void *records) {
    records_drain(records);
}

int records_open(Records *records, Context *context, Error *error) {
    *records = (Records){.watch = {.fd = -1, .fire = on_watch, .data = records},
                         .look_up.pause_factor = LOOK_UP_PAUSE_FACTOR};
    tasks_init(&records->tasks);
    for (SideKind kind = 0; kind < SIDE_KINDS; kind++)
        records->sources[kind] = (struct SideSource){.records = records, .kind = kind};
    loop_add(context->loop, &records->watch);
    return stream_open(&records->stream, context, error);
}

void records_close(Records *records) {
    if (!records->stream.context)
        return;
    loop_remove(records->stream.context->loop, &records->watch);
    stream_close(&records->stream);
}
