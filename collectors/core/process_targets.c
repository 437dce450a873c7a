#include "collectors/core/process_targets.h"

#include "base/clock.h"
#include "base/file.h"

#define MIN_PAUSE_NS NS_PER_SECOND

enum { PAUSE_FACTOR = 500, MAX_MEMBERS = 1 << 18 };

typedef struct {
    uint32_t pid;
    uint64_t added_ns;
} TargetMember;

typedef struct {
    Members *members; // only for the loop, and unless the search is abandoned
    bool needs_families;
    ProcessList matches;
    ProcessList families;
    int problem;
} TargetFound;

typedef struct {
    Job job;
    ProcessTargets *service;
    uint64_t started_ns;
    ProcessScan scan;
    Cmdlines cmdlines;
    VECTOR(TargetFound) found; // one for each of the targets in `cmdlines`
    _Atomic size_t finished;   // how many of those
    bool may_walk;             // though no target takes that
    bool has_walked_anyway;
} TargetSearch;

static void add_member(Members *members, uint32_t pid) {
    TargetMember *member = dict_put(&members->by_pid, &pid, sizeof pid, sizeof *member);
    if (member)
        *member = (TargetMember){.pid = pid, .added_ns = monotonic_ns()};
}

static void follow_process(Members *members, Tasks *tasks, TaskRecord record) {
    uint32_t pid = record.id.pid;
    const char *wanted = members->target.comm.text;
    if (record.kind == TASK_RENAMED) {
        if (wanted && strncmp(tasks_comm(tasks, pid) ?: "", wanted, COMM_LENGTH) == 0)
            add_member(members, pid);
    } else if (members_have(members, record.parent_pid)) {
        add_member(members, pid);
    } else {
        dict_remove(&members->by_pid, dict_get(&members->by_pid, &pid, sizeof pid));
    }
}

// One that exits stays until the next search, since its last samples follow its exit.
static void on_task(void *data, TaskRecord record) {
    const ProcessTargets *service = data;
    if (record.id.pid == 0 || record.id.tid != record.id.pid || record.kind == TASK_EXITED)
        return;
    Members *members = NULL;
    LIST_FOREACH (members, &service->all, link)
        if (members->needs_members)
            follow_process(members, &service->context->records->tasks, record);
}

static void run_search(Job *job) {
    TargetSearch *search = (TargetSearch *)job;
    ProcessScan *scan = &search->scan;
    for (size_t i = 0; i < search->found.count; i++) {
        TargetFound *found = &search->found.items[i];
        found->matches =
            process_scan_match(scan, &search->cmdlines.targets.items[i], &search->cmdlines);
        if (found->needs_families)
            found->families = process_scan_families(scan, found->matches);
        found->problem = process_scan_error(scan);
        search->finished++;
    }
    search->has_walked_anyway = search->may_walk && scan->all.count == 0;
    if (search->has_walked_anyway)
        process_scan_all(scan);
}

// As with counters, a child that has lost its parent stays until a new process matches: the target
// has then been restarted.
static void update_members(Members *members, const TargetSearch *search) {
    bool has_new_matches = false;
    FOR_EACH (match, members->matches)
        has_new_matches |= !members_have(members, (uint32_t)match->pid);
    ProcessList staying = has_new_matches ? members->families : search->scan.all;
    for (TargetMember *member = dict_oldest(&members->by_pid), *next; member; member = next) {
        next = dict_next(member);
        if (member->added_ns < search->started_ns && !process_find(staying, (pid_t)member->pid))
            dict_remove(&members->by_pid, member);
    }
    FOR_EACH (process, members->families)
        if (!members_have(members, (uint32_t)process->pid))
            add_member(members, (uint32_t)process->pid);
}

static void tell_observers(const ProcessTargets *service) {
    const Members *members = NULL;
    const TargetObserver *observer = NULL;
    LIST_FOREACH (members, &service->all, link)
        LIST_FOREACH (observer, &members->observers, link)
            if (observer->on_searched)
                observer->on_searched(observer->data);
}

static void take_search(ProcessTargets *service, TargetSearch *search) {
    if (service->records_observer.records)
        stream_drain(&service->context->records->stream);
    FOR_EACH (found, search->found) {
        Members *members = found->members;
        members->was_searched = true;
        members->problem = found->problem;
        members->matches = found->matches;
        members->families = found->families;
        if (members->needs_members && found->problem == 0)
            update_members(members, search);
    }
    SWAP(service->scan, search->scan);
    SWAP(service->cmdlines, search->cmdlines);
    service->searches++;

    // The cost of a walk that nobody needed must not delay the next look at a pid file.
    if (search->has_walked_anyway) {
        service->walk_ns = service->chore.due_ns;
        service->chore.due_ns = 0;
    }
    uint64_t now_ns = monotonic_ns();
    service->timer.due_ns =
        service->owes_search ? now_ns : MAX(service->chore.due_ns, now_ns + MIN_PAUSE_NS);
    tell_observers(service);
}

// For when the search under way is one for other targets, or would find too little.
static void start_over(ProcessTargets *service) {
    chore_abandon(&service->chore);
    cmdlines_free(&service->cmdlines);
    service->owes_search = false;
    process_targets_search(service);
}

static void end_search(Job *job) {
    TargetSearch *search = (TargetSearch *)job;
    if (!job->is_abandoned)
        take_search(search->service, search);
    Members *members = NULL;
    LIST_FOREACH (members, &search->service->all, link) {
        if (members->hung == job) {
            members->hung = NULL;
            start_over(search->service);
        }
    }
    cmdlines_free(&search->cmdlines);
    process_scan_free(&search->scan);
    free(search);
}

// A process may have started that nobody knows of. If it is plain which target the search hangs on,
// the others go on without that one. Command lines are read for all such targets together.
static void on_late(Job *job) {
    const TargetSearch *search = (TargetSearch *)job;
    ProcessTargets *service = search->service;
    size_t index = search->finished;
    const Members *stuck =
        !job->held_ns && index < search->found.count ? search->found.items[index].members : NULL;
    Members *members = NULL;
    LIST_FOREACH (members, &service->all, link) {
        if (stuck && members != stuck &&
            !(stuck->target.cmdline.text && members->target.cmdline.text))
            continue;
        members->problem = -ETIMEDOUT;
        members->matches = members->families = (ProcessList){0};
        if (stuck)
            members->hung = job;
    }
    if (stuck)
        start_over(service);
    service->searches++;
    tell_observers(service);
}

// Only the texts of its words are copied.
static ProcessTarget copy_target(Arena *arena, ProcessTarget target) {
    Word *words[] = {&target.name, &target.pid_file, &target.comm, &target.cmdline};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (words[i]->text)
            *words[i] = (Word){.text = arena_printf(arena, "%s", words[i]->text), .origin = ""};
    return target;
}

static void start_search(void *data) {
    ProcessTargets *service = data;
    if (service->chore.job || LIST_EMPTY(&service->all))
        return;
    // A fork must be either in the search or in the records.
    if (service->records_observer.records)
        records_sync(service->context->records);
    uint64_t now_ns = monotonic_ns();
    bool was_asked_for = service->owes_search;
    service->owes_search = false;
    // Both are for when it fails to start.
    service->timer.due_ns = now_ns + MIN_PAUSE_NS;
    jobs_note_progress();
    TargetSearch *search = malloc(sizeof *search);
    if (!search)
        return;
    *search = (TargetSearch){.job = {.run = run_search, .done = end_search, .late = on_late},
                             .service = service,
                             .started_ns = now_ns,
                             .scan.procfs = service->context->paths->procfs,
                             .may_walk = !was_asked_for && now_ns >= service->walk_ns};
    SWAP(search->cmdlines, service->cmdlines);
    search->cmdlines.is_fresh = false;
    search->cmdlines.targets = (TargetList){0};
    Arena *arena = &search->scan.arena;
    Members *members = NULL;
    LIST_FOREACH (members, &service->all, link) {
        if (members->hung)
            continue;
        ProcessTarget target = copy_target(arena, members->target);
        ARENA_APPEND(arena, search->cmdlines.targets, target);
        ARENA_APPEND(arena, search->found,
                     (TargetFound){.members = members, .needs_families = members->needs_families});
    }
    search->job.is_abandoned = arena->failed;
    chore_start(&service->chore, &search->job);
}

void process_targets_search(ProcessTargets *service) {
    if (LIST_EMPTY(&service->all))
        return;
    service->owes_search = true;
    service->timer.due_ns = monotonic_ns();
}

bool process_targets_are_busy(const ProcessTargets *service) {
    return service->chore.job ? job_is_awaited(service->chore.job) : service->owes_search;
}

static void follow_observers(Members *members) {
    bool needs_families = false;
    bool needs_members = false;
    const TargetObserver *observer = NULL;
    LIST_FOREACH (observer, &members->observers, link) {
        needs_families |= observer->needs_families || observer->needs_members;
        needs_members |= observer->needs_members;
    }
    if ((needs_families && !members->needs_families) ||
        (needs_members && !members->needs_members)) {
        members->was_searched = false;
        start_over(members->service);
    }
    members->needs_families = needs_families;
    members->needs_members = needs_members;
    if (!needs_members)
        dict_clear(&members->by_pid);
}

static void follow_all_observers(ProcessTargets *service) {
    bool needs_members = false;
    uint64_t max_pause_ns = UINT64_MAX;
    const Members *members = NULL;
    const TargetObserver *observer = NULL;
    LIST_FOREACH (members, &service->all, link) {
        needs_members |= members->needs_members;
        LIST_FOREACH (observer, &members->observers, link)
            max_pause_ns = MIN(max_pause_ns, observer->max_pause_ns ?: UINT64_MAX);
    }
    service->chore.max_pause_ns = max_pause_ns;
    if (!needs_members)
        records_leave(&service->records_observer);
    else if (!service->records_observer.records)
        records_observe(service->context->records, &service->records_observer);
}

// NULL when memory runs out.
static Members *find_or_add(ProcessTargets *service, const ProcessTarget *target) {
    Members *members = NULL;
    LIST_FOREACH (members, &service->all, link)
        if (is_same_target(&members->target, target))
            return members;
    Arena arena = {0};
    ProcessTarget copy = copy_target(&arena, *target);
    members = arena_alloc(&arena, sizeof *members);
    if (!members || arena.failed) {
        arena_free(&arena);
        return NULL;
    }
    *members =
        (Members){.service = service, .arena = arena, .target = copy, .by_pid.limit = MAX_MEMBERS};
    LIST_INSERT_HEAD(&service->all, members, link);
    start_over(service);
    return members;
}

void process_targets_observe(ProcessTargets *service, TargetObserver *observer,
                             const ProcessTarget *target) {
    if (observer->members || !(observer->members = find_or_add(service, target)))
        return;
    LIST_INSERT_HEAD(&observer->members->observers, observer, link);
    follow_observers(observer->members);
    follow_all_observers(service);
    process_targets_search(service);
}

void process_targets_leave(TargetObserver *observer) {
    Members *members = observer->members;
    if (!members)
        return;
    ProcessTargets *service = members->service;
    observer->members = NULL;
    LIST_REMOVE(observer, link);
    follow_observers(members);
    if (LIST_EMPTY(&members->observers)) {
        LIST_REMOVE(members, link);
        Arena arena = members->arena;
        arena_free(&arena);
        start_over(service);
    }
    follow_all_observers(service);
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

void process_targets_open(ProcessTargets *service, Context *context) {
    *service = (ProcessTargets){
        .context = context,
        .records_observer = {.follows_tasks = true, .on_task = on_task, .data = service},
        .timer = {.fd = -1, .fire = start_search, .data = service},
        .chore.pause_factor = PAUSE_FACTOR};
    loop_add(context->loop, &service->timer);
}

void process_targets_close(ProcessTargets *service) {
    if (!service->context)
        return;
    loop_remove(service->context->loop, &service->timer);
    process_scan_free(&service->scan);
}
