#include "collectors/core/process_targets.h"

#include "base/clock.h"

#define SEARCH_DEADLINE_NS (2 * NS_PER_SECOND)

// After a search, wait this many times as long as it took, unless a scrape comes first.
enum { SEARCH_PAUSE_FACTOR = 500, MAX_MEMBERS = 1 << 18 };

typedef struct {
    uint32_t pid;
    uint64_t added_ns;
} Member;

typedef struct {
    const ProcessTarget *target;
    ProcessList matches;
    ProcessList families;
    int problem;
} Found;

typedef struct {
    Job job;
    Instance *owner;
    MemberSearch *search; // lies in the owner's arena
    ProcessScan scan;
    VECTOR(Found) found; // one for each set
    TargetList targets;  // likewise
    uint64_t started_ns;
    uint64_t cost_ns;
} SearchJob;

void members_init(Members *members, const ProcessTarget *target) {
    *members = (Members){.target = target};
    members->by_pid = (Dict){.limit = MAX_MEMBERS};
}

void members_take_over(Members *members, Members *old) {
    if (!members->target || !old->target || !is_same_target(members->target, old->target))
        return;
    SWAP(members->by_pid, old->by_pid);
    members->was_searched = old->was_searched;
    members->problem = old->problem;
}

void members_free(Members *members) {
    dict_clear(&members->by_pid);
}

static void add(Members *members, uint32_t pid) {
    Member *member = dict_put(&members->by_pid, &pid, sizeof pid, sizeof *member);
    if (member)
        *member = (Member){pid, monotonic_ns()};
}

// One that exits stays until the next search, since its last samples follow its exit.
void members_follow(Members *members, Tasks *tasks, TaskChange change) {
    uint32_t pid = change.id.pid;
    if (pid == 0 || change.id.tid != pid || change.kind == TASK_EXITED)
        return;
    const char *wanted = members->target->comm.text;
    if (change.kind == TASK_RENAMED) {
        if (wanted && strncmp(tasks_comm(tasks, pid) ?: "", wanted, COMM_LENGTH) == 0)
            add(members, pid);
    } else if (members_have(members, change.parent_pid)) {
        add(members, pid);
    } else {
        dict_remove(&members->by_pid, dict_get(&members->by_pid, &pid, sizeof pid));
    }
}

static int find(ProcessScan *scan, Cmdlines *cmdlines, Found *found) {
    found->matches = process_scan_match(scan, found->target, cmdlines);
    found->families = process_scan_families(scan, found->matches);
    return process_scan_error(scan);
}

static void run_search(Job *job) {
    SearchJob *work = (SearchJob *)job;
    uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    CLEANUP(cmdlines_free) Cmdlines cmdlines = {.targets = work->targets};
    FOR_EACH (found, work->found)
        found->problem = find(&work->scan, &cmdlines, found);
    work->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
}

// As with counters, a child that has lost its parent stays until a new process matches: the target
// has then been restarted.
static void take_found(Members *members, const SearchJob *work, const Found *found) {
    members->was_searched = true;
    members->problem = found->problem;
    if (found->problem < 0)
        return;
    bool has_new_matches = false;
    FOR_EACH (match, found->matches)
        has_new_matches |= !members_have(members, (uint32_t)match->pid);
    ProcessList staying = has_new_matches ? found->families : work->scan.all;
    Dict *table = &members->by_pid;
    for (Member *member = dict_oldest(table), *next; member; member = next) {
        next = dict_next(member);
        if (member->added_ns < work->started_ns && !process_find(staying, (pid_t)member->pid))
            dict_remove(table, member);
    }
    FOR_EACH (process, found->families)
        if (!members_have(members, (uint32_t)process->pid))
            add(members, (uint32_t)process->pid);
}

static void free_job(SearchJob *work) {
    process_scan_free(&work->scan);
    instance_release(&work->owner);
    free(work);
}

static void take_search(Job *job) {
    SearchJob *work = (SearchJob *)job;
    MemberSearch *search = work->search;
    search->job = NULL;
    search->due_ns = monotonic_ns() + SEARCH_PAUSE_FACTOR * work->cost_ns;
    if (work->owner->is_running) {
        stream_drain(search->stream);
        for (size_t i = 0; i < work->found.count; i++)
            take_found(search->sets.items[i], work, &work->found.items[i]);
        search->on_searched(work->owner);
    }
    free_job(work);
}

// A process may have started that isn't followed.
static void on_late(Job *job) {
    FOR_EACH (members, ((SearchJob *)job)->search->sets)
        (*members)->problem = -ETIMEDOUT;
}

void member_search_refresh(MemberSearch *search, bool for_scrape) {
    uint64_t now_ns = monotonic_ns();
    if (search->sets.count == 0 || search->job || (!for_scrape && now_ns < search->due_ns))
        return;
    SearchJob *work = malloc(sizeof *work);
    if (!work)
        return;
    *work =
        (SearchJob){{run_search, take_search, on_late, .deadline_ns = now_ns + SEARCH_DEADLINE_NS},
                    instance_hold(search->owner),
                    search,
                    .scan.procfs = search->owner->context->paths->procfs,
                    .started_ns = now_ns};
    FOR_EACH (members, search->sets)
        ARENA_APPEND(&work->scan.arena, work->targets, *(*members)->target);
    FOR_EACH (target, work->targets)
        ARENA_APPEND(&work->scan.arena, work->found, (Found){.target = target});
    if (work->scan.arena.failed || job_start(&work->job) < 0)
        free_job(work);
    else
        search->job = &work->job;
}
