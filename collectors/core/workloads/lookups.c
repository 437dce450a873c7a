#include "collectors/core/workloads/lookups.h"

#include "base/clock.h"
#include "base/log.h"

#define RETRY_NS NS_PER_SECOND
#define MAX_LATE_PAUSE_NS (30 * NS_PER_SECOND)
#define GATHER_NS (250 * NS_PER_MS) // so that containers that start together share a job

// Some names never come, so a search for late ones is followed by a pause this many times as long.
enum { LATE_PAUSE_FACTOR = 2000 };

typedef struct {
    NameSearch search;
    uint64_t since_ns;
} Wanted;

typedef struct {
    Job job;
    Lookups *lookups;
    Arena arena;
    VECTOR(NameSearch) searches;
    NameCache cache;
    bool takes_late_ones;
} NameJob;

typedef struct {
    Job job;
    Lookups *lookups;
    PodScan scan;
    int result;
} PodJob;

static void come_back_in(Lookups *lookups, uint64_t delay_ns) {
    lookups->timer.due_ns = MIN(lookups->timer.due_ns ?: UINT64_MAX, monotonic_ns() + delay_ns);
}

static Wanted *find_wanted(const Lookups *lookups, const char *path) {
    size_t size = strlen(path) + 1;
    return dict_get(&lookups->wanted, path, size) ?: dict_get(&lookups->late, path, size);
}

static void unwant(Lookups *lookups, Wanted *wanted) {
    dict_remove(wanted->search.is_late ? &lookups->late : &lookups->wanted, wanted);
}

void lookups_unwant_name(Lookups *lookups, const char *path) {
    Wanted *wanted = find_wanted(lookups, path);
    if (wanted)
        unwant(lookups, wanted);
}

int lookups_want_name(Lookups *lookups, FoundCgroup cgroup, bool is_late) {
    if (find_wanted(lookups, cgroup.path))
        return 0;
    Wanted *wanted = dict_put(is_late ? &lookups->late : &lookups->wanted, cgroup.path,
                              strlen(cgroup.path) + 1, sizeof *wanted);
    if (!wanted)
        return -ENOMEM;
    cgroup.path = dict_key(wanted);
    *wanted =
        (Wanted){.search = {.cgroup = cgroup, .is_late = is_late}, .since_ns = monotonic_ns()};
    come_back_in(lookups, is_late ? RETRY_NS : GATHER_NS);
    return 0;
}

static void search_names(Job *job) {
    NameJob *names = (NameJob *)job;
    FOR_EACH (search, names->searches)
        naming_search(names->lookups->tree, &names->cache, search);
}

static void take_names(Lookups *lookups, const NameJob *names) {
    if (names->takes_late_ones)
        lookups->late_due_ns = lookups->names.due_ns;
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
}

static void end_name_job(Job *job) {
    NameJob *names = (NameJob *)job;
    if (!job->is_abandoned)
        take_names(names->lookups, names);
    name_cache_clear(&names->cache);
    arena_free(&names->arena);
    free(names);
}

static void warn_of_names(Job *job) {
    log_warn("reading the names of containers under %s hangs, so new ones may go by their ids; "
             "check that file system",
             ((NameJob *)job)->lookups->tree->paths->rootfs);
}

static void add_searches(NameJob *names, const Dict *all) {
    for (const Wanted *wanted = dict_oldest(all); wanted; wanted = dict_next(wanted)) {
        NameSearch search = wanted->search;
        search.cgroup.path = arena_printf(&names->arena, "%s", search.cgroup.path);
        ARENA_APPEND(&names->arena, names->searches, search);
    }
}

static void start_name_job(Lookups *lookups, bool takes_late_ones) {
    bool has_work = takes_late_ones || dict_count(&lookups->wanted) > 0;
    NameJob *names = lookups->names.job || !has_work ? NULL : malloc(sizeof *names);
    if (!names)
        return;
    *names = (NameJob){.job = {.run = search_names, .done = end_name_job, .late = warn_of_names},
                       .lookups = lookups,
                       .cache.rootfs = lookups->tree->paths->rootfs,
                       .takes_late_ones = takes_late_ones};
    add_searches(names, &lookups->wanted);
    if (takes_late_ones)
        add_searches(names, &lookups->late);
    names->job.is_abandoned = names->arena.failed;
    chore_start(&lookups->names, &names->job);
}

// While the job hangs, no name can come.
static void give_up_on_names(Lookups *lookups) {
    for (Wanted *wanted; (wanted = dict_oldest(&lookups->wanted));) {
        if (monotonic_ns() - wanted->since_ns < NAME_WAIT_NS)
            return;
        char path[PATH_MAX];
        path_format(path, "%s", wanted->search.cgroup.path);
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
    if (job->is_abandoned) {
        free(pod);
        return;
    }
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
    PodJob *pod = lookups->pod.job ? NULL : malloc(sizeof *pod);
    if (!pod)
        return false;
    *pod = (PodJob){.job = {.run = scan_pod, .done = take_pod}, .lookups = lookups};
    return chore_start(&lookups->pod, &pod->job) == 0;
}

// Processes come and go without a word from inotify.
void lookups_hurry(Lookups *lookups) {
    bool scans_pod = lookups->tree->pod.view == POD_BY_PROCESSES;
    if (!scans_pod || !start_pod_job(lookups))
        start_name_job(lookups, false);
    if (lookups->names.job && lookups->names.job->is_late)
        give_up_on_names(lookups);
    if (scans_pod || dict_count(&lookups->wanted) + dict_count(&lookups->late) > 0)
        come_back_in(lookups, RETRY_NS);
}

static void on_timer(void *data) {
    Lookups *lookups = data;
    if (dict_count(&lookups->late) > 0 && monotonic_ns() >= lookups->late_due_ns)
        start_name_job(lookups, true);
    lookups_hurry(lookups);
}

bool lookups_are_busy(const Lookups *lookups) {
    return job_is_awaited(lookups->names.job) || job_is_awaited(lookups->pod.job);
}

void lookups_open(Lookups *lookups, const CgroupTree *tree, Loop *loop, LookupListener listener) {
    *lookups =
        (Lookups){.tree = tree,
                  .loop = loop,
                  .listener = listener,
                  .timer = {.fd = -1, .fire = on_timer, .data = lookups},
                  .names = {.pause_factor = LATE_PAUSE_FACTOR, .max_pause_ns = MAX_LATE_PAUSE_NS}};
    loop_add(loop, &lookups->timer);
}

void lookups_close(Lookups *lookups) {
    loop_remove(lookups->loop, &lookups->timer);
    dict_clear(&lookups->wanted);
    dict_clear(&lookups->late);
    arena_free(&lookups->last_scan.arena);
}
