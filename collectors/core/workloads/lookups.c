#include "collectors/core/workloads/lookups.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/table.h"

#define DEADLINE_NS (2 * NS_PER_SECOND)
#define RETRY_NS NS_PER_SECOND
#define MAX_LATE_PAUSE_NS (30 * NS_PER_SECOND)
#define GATHER_NS (250 * NS_PER_MS) // so that containers that start together share a job

// Some names never come, so a search for late ones is followed by a pause this many times as long.
enum { LATE_PAUSE_FACTOR = 2000 };

typedef struct Wanted {
    TAILQ_ENTRY(Wanted) link;
    NameSearch search;
    uint64_t since_ns;
    char path[];
} Wanted;

typedef struct {
    Job job;
    Lookups *lookups;
    Arena arena;
    VECTOR(NameSearch) searches;
    NameCache cache;
    bool takes_late_ones;
    uint64_t cost_ns;
} NameJob;

typedef struct {
    Job job;
    Lookups *lookups;
    PodScan scan;
    int result;
} PodJob;

struct Lookups {
    const CgroupTree *tree;
    Loop *loop;
    LookupListener listener;
    Watch timer;
    TAILQ_HEAD(WantedList, Wanted) wanted; // oldest first
    struct WantedList late;
    uint64_t late_due_ns;
    Table by_path;
    Job *name_job;
    Job *pod_job;
    PodScan last_scan; // only `pod_job` and its end use it
};

static void come_back_in(Lookups *lookups, uint64_t delay_ns) {
    lookups->timer.due_ns = MIN(lookups->timer.due_ns ?: UINT64_MAX, monotonic_ns() + delay_ns);
}

static Wanted *find_wanted(const Lookups *lookups, const char *path) {
    return table_get(&lookups->by_path, path, strlen(path));
}

static struct WantedList *list_of(Lookups *lookups, const Wanted *wanted) {
    return wanted->search.is_late ? &lookups->late : &lookups->wanted;
}

static void unwant(Lookups *lookups, Wanted *wanted) {
    table_remove(&lookups->by_path, wanted->path, strlen(wanted->path));
    TAILQ_REMOVE(list_of(lookups, wanted), wanted, link);
    free(wanted);
}

void lookups_unwant_name(Lookups *lookups, const char *path) {
    Wanted *wanted = find_wanted(lookups, path);
    if (wanted)
        unwant(lookups, wanted);
}

static int want(Lookups *lookups, FoundCgroup cgroup, bool is_late) {
    if (find_wanted(lookups, cgroup.path))
        return 0;
    size_t length = strlen(cgroup.path);
    TRY(table_reserve(&lookups->by_path, 1));
    Wanted *wanted = calloc(1, sizeof *wanted + length + 1);
    if (!wanted)
        return -ENOMEM;
    cgroup.path = memcpy(wanted->path, cgroup.path, length);
    wanted->search = (NameSearch){.cgroup = cgroup, .is_late = is_late};
    wanted->since_ns = monotonic_ns();
    table_put(&lookups->by_path, wanted->path, length, wanted);
    TAILQ_INSERT_TAIL(list_of(lookups, wanted), wanted, link);
    come_back_in(lookups, is_late ? RETRY_NS : GATHER_NS);
    return 0;
}

int lookups_want_name(Lookups *lookups, FoundCgroup cgroup) {
    return want(lookups, cgroup, false);
}

int lookups_want_late_name(Lookups *lookups, FoundCgroup cgroup) {
    return want(lookups, cgroup, true);
}

static void search_names(Job *job) {
    NameJob *names = (NameJob *)job;
    uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    FOR_EACH (search, names->searches)
        naming_search(names->lookups->tree, &names->cache, search);
    names->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
}

static void free_name_job(NameJob *names) {
    name_cache_clear(&names->cache);
    arena_free(&names->arena);
    free(names);
}

static void take_names(Job *job) {
    NameJob *names = (NameJob *)job;
    Lookups *lookups = names->lookups;
    lookups->name_job = NULL;
    if (names->takes_late_ones)
        lookups->late_due_ns =
            monotonic_ns() + MIN(LATE_PAUSE_FACTOR * names->cost_ns, MAX_LATE_PAUSE_NS);
    FOR_EACH (search, names->searches) {
        Wanted *wanted = find_wanted(lookups, search->cgroup.path);
        if (wanted)
            wanted->search.deadline_ns = search->deadline_ns;
        if (!wanted || !search->is_settled)
            continue;
        if (search->is_final || !wanted->search.is_late)
            unwant(lookups, wanted);
        lookups->listener.on_name(lookups->listener.data, search->cgroup.path, search->name,
                                  search->is_final);
    }
    free_name_job(names);
}

static void warn_of_names(Job *job) {
    log_warn("reading the names of containers under %s hangs, so new ones may go by their ids; "
             "check that file system",
             ((NameJob *)job)->lookups->tree->paths->rootfs);
}

static void add_searches(NameJob *names, const struct WantedList *list) {
    const Wanted *wanted = NULL;
    TAILQ_FOREACH (wanted, list, link) {
        NameSearch search = wanted->search;
        search.cgroup.path = arena_text(&names->arena, wanted->path, strlen(wanted->path));
        ARENA_APPEND(&names->arena, names->searches, search);
    }
}

static void start_name_job(Lookups *lookups, bool takes_late_ones) {
    bool has_work = takes_late_ones || !TAILQ_EMPTY(&lookups->wanted);
    NameJob *names = lookups->name_job || !has_work ? NULL : malloc(sizeof *names);
    if (!names)
        return;
    *names = (NameJob){.job = {search_names, take_names, warn_of_names,
                               .deadline_ns = monotonic_ns() + DEADLINE_NS},
                       .lookups = lookups,
                       .cache.rootfs = lookups->tree->paths->rootfs,
                       .takes_late_ones = takes_late_ones};
    add_searches(names, &lookups->wanted);
    if (takes_late_ones)
        add_searches(names, &lookups->late);
    if (names->arena.failed || job_start(&names->job) < 0)
        free_name_job(names);
    else
        lookups->name_job = &names->job;
}

// While the job hangs, no name can come.
static void give_up_on_names(Lookups *lookups) {
    for (Wanted *wanted = TAILQ_FIRST(&lookups->wanted), *next; wanted; wanted = next) {
        next = TAILQ_NEXT(wanted, link);
        if (monotonic_ns() - wanted->since_ns < NAME_WAIT_NS)
            return;
        char path[PATH_MAX];
        path_format(path, "%s", wanted->path);
        unwant(lookups, wanted);
        lookups->listener.on_name(lookups->listener.data, path, (ContainerName){0}, false);
    }
}

static void scan_pod(Job *job) {
    PodJob *pod = (PodJob *)job;
    const Lookups *lookups = pod->lookups;
    pod->result =
        pod_scan_processes(&lookups->tree->hierarchy, lookups->last_scan.barred, &pod->scan);
}

static void take_pod(Job *job) {
    PodJob *pod = (PodJob *)job;
    Lookups *lookups = pod->lookups;
    lookups->pod_job = NULL;
    if (pod->scan.was_denied && !lookups->last_scan.was_denied)
        log_warn("a container of this pod is out of reach; run the exporter with that one's user, "
                 "group and capabilities, grant CAP_SYS_PTRACE, or mount the host's cgroups");
    if (pod->scan.was_barred && !lookups->last_scan.was_barred)
        log_warn("AppArmor keeps a container of this pod out of reach; give the exporter that "
                 "one's appArmorProfile or Unconfined, or mount the host's cgroups");
    if (pod->result == 0)
        lookups->listener.on_pod(lookups->listener.data, &pod->scan);
    arena_free(&lookups->last_scan.arena);
    lookups->last_scan = pod->scan;
    free(pod);
    start_name_job(lookups, false);
}

static bool start_pod_job(Lookups *lookups) {
    PodJob *pod = lookups->pod_job ? NULL : malloc(sizeof *pod);
    if (!pod)
        return false;
    *pod = (PodJob){.job = {scan_pod, take_pod, .deadline_ns = monotonic_ns() + DEADLINE_NS},
                    .lookups = lookups};
    if (job_start(&pod->job) < 0)
        free(pod);
    else
        lookups->pod_job = &pod->job;
    return lookups->pod_job;
}

// Processes come and go without a word from inotify.
void lookups_hurry(Lookups *lookups) {
    bool scans_pod = lookups->tree->pod.view == POD_BY_PROCESSES;
    if (!scans_pod || !start_pod_job(lookups))
        start_name_job(lookups, false);
    if (lookups->name_job && lookups->name_job->is_late)
        give_up_on_names(lookups);
    if (scans_pod || lookups->by_path.count > 0)
        come_back_in(lookups, RETRY_NS);
}

static void on_timer(void *data) {
    Lookups *lookups = data;
    if (!TAILQ_EMPTY(&lookups->late) && monotonic_ns() >= lookups->late_due_ns)
        start_name_job(lookups, true);
    lookups_hurry(lookups);
}

bool lookups_are_busy(const Lookups *lookups) {
    return job_is_awaited(lookups->name_job) || job_is_awaited(lookups->pod_job);
}

Lookups *lookups_open(const CgroupTree *tree, Loop *loop, LookupListener listener) {
    Lookups *lookups = malloc(sizeof *lookups);
    if (!lookups)
        return NULL;
    *lookups = (Lookups){tree, loop, listener, .timer = {-1, 0, on_timer, lookups}};
    TAILQ_INIT(&lookups->wanted);
    TAILQ_INIT(&lookups->late);
    loop_add(loop, &lookups->timer);
    return lookups;
}

void lookups_close(Lookups *lookups) {
    loop_remove(lookups->loop, &lookups->timer);
    TAILQ_CONCAT(&lookups->wanted, &lookups->late, link);
    for (Wanted *wanted = TAILQ_FIRST(&lookups->wanted), *next; wanted; wanted = next) {
        next = TAILQ_NEXT(wanted, link);
        free(wanted);
    }
    table_free(&lookups->by_path);
    arena_free(&lookups->last_scan.arena);
    free(lookups);
}
