#include "collectors/workloads.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/table.h"
#include "host/selection.h"

#define RESCAN_WATCHED_NS (60 * NS_PER_SECOND)
#define RESCAN_UNWATCHED_NS NS_PER_SECOND

// After a scan, wait this many times as long as it took: churn can't cost more than 5% of a CPU.
enum { SCAN_PAUSE_FACTOR = 20 };

struct Workloads {
    Context *context;
    CgroupTree tree;
    Watch watch;
    TAILQ_HEAD(, Workload) list;
    Table by_path;
    Observer *observers[MAX_OBSERVERS];
    size_t served; // live or lingering
    uint64_t scans;
    uint64_t version;
    uint64_t rescan_ns;
    uint64_t pause_until_ns;
    uint64_t next_expiry_ns;
    bool stale;
    int last_problem;
};

#define NOTIFY(workloads, event, workload)                                                         \
    for (size_t slot_ = 0; slot_ < MAX_OBSERVERS; slot_++)                                         \
        if ((workloads)->observers[slot_])                                                         \
    (workloads)->observers[slot_]->event((workloads)->observers[slot_]->owner, workload)

static const CgroupConfig *config_of(const Workloads *workloads) {
    return workloads->tree.config;
}

static void forget(Workloads *workloads, Workload *workload) {
    if (workload->state != WORKLOAD_WAITING) {
        NOTIFY(workloads, forget, workload);
        workloads->served--;
        workloads->version++;
    }
    limits_hold(&workloads->context->limits, &workload->held_by, LIMIT_NONE);
    table_remove(&workloads->by_path, workload->cgroup.path, strlen(workload->cgroup.path));
    TAILQ_REMOVE(&workloads->list, workload, link);
    Arena arena = workload->arena;
    arena_free(&arena);
}

static void vanish(Workloads *workloads, Workload *workload) {
    workload->state = WORKLOAD_GONE;
    workload->gone_ns = monotonic_ns();
    NOTIFY(workloads, vanish, workload);
    workloads->next_expiry_ns =
        MIN(workloads->next_expiry_ns, workload->gone_ns + config_of(workloads)->linger_ns);
}

static void appear(Workloads *workloads, Workload *workload) {
    workload->state = WORKLOAD_LIVE;
    workloads->version++;
    NOTIFY(workloads, appear, workload);
    log_debug("measuring %s", workload->cgroup.path);
}

static void expire(Workloads *workloads, uint64_t now_ns) {
    if (now_ns < workloads->next_expiry_ns)
        return;
    uint64_t next_expiry_ns = UINT64_MAX;
    for (Workload *workload = TAILQ_FIRST(&workloads->list), *next; workload; workload = next) {
        next = TAILQ_NEXT(workload, link);
        uint64_t expiry_ns = workload->gone_ns + config_of(workloads)->linger_ns;
        if (workload->state == WORKLOAD_GONE && expiry_ns <= now_ns)
            forget(workloads, workload);
        else if (workload->state == WORKLOAD_GONE)
            next_expiry_ns = MIN(next_expiry_ns, expiry_ns);
    }
    // Cgroups that went together expire together.
    workloads->next_expiry_ns = MAX(next_expiry_ns, now_ns + 100 * NS_PER_MS);
}

// A living cgroup matters more than the last values of a removed one.
static bool make_room(Workloads *workloads) {
    if (workloads->served < config_of(workloads)->max_cgroups)
        return true;
    Workload *oldest = NULL;
    FOR_EACH_WORKLOAD (workload, workloads)
        if (workload->state == WORKLOAD_GONE && (!oldest || workload->gone_ns < oldest->gone_ns))
            oldest = workload;
    if (!oldest)
        return false;
    limits_hold(&workloads->context->limits, &oldest->held_by, LIMIT_CGROUPS);
    forget(workloads, oldest);
    return true;
}

static Workload *create(Workloads *workloads, FoundCgroup cgroup) {
    Arena arena = {0};
    Workload *workload = arena_alloc(&arena, sizeof *workload);
    cgroup.path = arena_printf(&arena, "%s", cgroup.path);
    const Labels *labels = LABELS(&arena, {"cgroup", cgroup.path});
    if (!workload || arena.failed ||
        table_put(&workloads->by_path, cgroup.path, strlen(cgroup.path), workload) < 0) {
        arena_free(&arena);
        return NULL;
    }
    *workload = (Workload){.arena = arena, .cgroup = cgroup, .labels = labels};
    TAILQ_INSERT_TAIL(&workloads->list, workload, link);
    return workload;
}

// Marks what the scan found, and retires a cgroup whose path another one has taken.
static int mark_found(Workloads *workloads, FoundCgroup cgroup) {
    Workload *workload = table_get(&workloads->by_path, cgroup.path, strlen(cgroup.path));
    if (!workload && !(workload = create(workloads, cgroup)))
        return -ENOMEM;
    if (workload->state == WORKLOAD_LIVE && workload->cgroup.id != cgroup.id)
        vanish(workloads, workload);
    workload->cgroup.id = cgroup.id;
    workload->seen_in_scan = workloads->scans;
    return 0;
}

static void sweep_missing(Workloads *workloads) {
    for (Workload *workload = TAILQ_FIRST(&workloads->list), *next; workload; workload = next) {
        next = TAILQ_NEXT(workload, link);
        bool found = workload->seen_in_scan == workloads->scans;
        if (!found && workload->state == WORKLOAD_WAITING) {
            forget(workloads, workload);
        } else if (!found && workload->state == WORKLOAD_LIVE) {
            vanish(workloads, workload);
        } else if (found && workload->state == WORKLOAD_GONE) {
            appear(workloads, workload);
        }
    }
}

static void admit(Workloads *workloads, Workload *workload, bool has_room) {
    limits_hold(&workloads->context->limits, &workload->held_by,
                has_room ? LIMIT_NONE : LIMIT_CGROUPS);
    if (!has_room)
        return;
    workloads->served++;
    appear(workloads, workload);
}

static void admit_waiting(Workloads *workloads) {
    Limits *limits = &workloads->context->limits;
    bool was_full = limits->kinds[LIMIT_CGROUPS].holding > 0;
    bool has_room = true;
    Workload *workload = NULL;
    TAILQ_FOREACH (workload, &workloads->list, link) {
        if (workload->state != WORKLOAD_WAITING)
            continue;
        has_room = has_room && make_room(workloads);
        admit(workloads, workload, has_room);
    }
    if (!has_room && !was_full)
        log_warn("%zu cgroups are not measured: max_cgroups is %" PRIu64
                 "; raise it in collectors.cgroup, or narrow 'include'",
                 limits->kinds[LIMIT_CGROUPS].holding, config_of(workloads)->max_cgroups);
}

static int take_in(Workloads *workloads, const CgroupScan *scan) {
    workloads->scans++;
    FOR_EACH (cgroup, scan->cgroups)
        TRY(mark_found(workloads, *cgroup));
    sweep_missing(workloads);
    admit_waiting(workloads);
    if (workloads->scans == 1 && scan->cgroups.count == 0)
        log_warn("no cgroup under %s is selected yet; new ones are picked up as they appear, or "
                 "set collectors.cgroup.include, for example to [/]",
                 workloads->tree.hierarchy.root);
    return 0;
}

static void report_problem(Workloads *workloads, int scan_error) {
    int problem = scan_error ?: workloads->tree.watch_error;
    if (problem != workloads->last_problem && scan_error)
        log_warn("can't scan the cgroups under %s: %s; trying again",
                 workloads->tree.hierarchy.root, strerror(-problem));
    else if (problem != workloads->last_problem && problem)
        log_warn("can't watch cgroups with inotify: %s; rescanning every second instead. Raise "
                 "fs.inotify.max_user_instances or max_user_watches",
                 strerror(-problem));
    workloads->last_problem = problem;
}

static void rescan(Workloads *workloads) {
    CgroupScan scan = {0};
    uint64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    int result = cgroup_tree_scan(&workloads->tree, &scan);
    uint64_t cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
    if (result == 0)
        result = take_in(workloads, &scan);
    arena_free(&scan.arena);
    report_problem(workloads, result);

    uint64_t now_ns = monotonic_ns();
    workloads->stale = false;
    workloads->pause_until_ns = now_ns + SCAN_PAUSE_FACTOR * cost_ns;
    workloads->rescan_ns =
        now_ns + (workloads->last_problem ? RESCAN_UNWATCHED_NS : RESCAN_WATCHED_NS);
}

static void update(Workloads *workloads, bool for_scrape) {
    uint64_t now_ns = monotonic_ns();
    workloads->stale |= cgroup_tree_changed(&workloads->tree) || now_ns >= workloads->rescan_ns ||
                        (for_scrape && workloads->last_problem);
    if (workloads->stale && (for_scrape || now_ns >= workloads->pause_until_ns))
        rescan(workloads);
    expire(workloads, monotonic_ns());
    // While a scan is owed anyway, further changes need not wake us.
    workloads->watch.fd = workloads->stale ? -1 : workloads->tree.inotify_fd;
    workloads->watch.due_ns =
        MIN(workloads->next_expiry_ns,
            workloads->stale ? workloads->pause_until_ns : workloads->rescan_ns);
}

static void on_watch(void *workloads) {
    update(workloads, false);
}

void workloads_catch_up(Workloads *workloads) {
    update(workloads, true);
}

void workloads_announce(Workloads *workloads, FoundCgroup cgroup) {
    Workload *workload = table_get(&workloads->by_path, cgroup.path, strlen(cgroup.path));
    // Ids only rise, so a lower one is old news.
    if ((workload && workload->cgroup.id >= cgroup.id) ||
        !selection_judge(config_of(workloads), cgroup.path).selected ||
        mark_found(workloads, cgroup) < 0)
        return;
    workload = table_get(&workloads->by_path, cgroup.path, strlen(cgroup.path));
    if (workload->state == WORKLOAD_GONE)
        appear(workloads, workload);
    else
        admit(workloads, workload, make_room(workloads));
    // The next scan finds out whether it is still there.
    workloads->stale = true;
    workloads->watch.due_ns = MAX(workloads->pause_until_ns, 1);
}

Workload *workloads_find(const Workloads *workloads, const char *path, size_t length) {
    Workload *workload = table_get(&workloads->by_path, path, length);
    return workload && workload->state != WORKLOAD_WAITING ? workload : NULL;
}

uint64_t workloads_version(const Workloads *workloads) {
    return workloads->version;
}

int workloads_require(Context *context, Error *error) {
    if (context->workloads)
        return 0;
    Workloads *workloads = malloc(sizeof *workloads);
    if (!workloads)
        return FAIL_NO_MEMORY(error);
    *workloads = (Workloads){.context = context,
                             .watch = {-1, 0, on_watch, workloads},
                             .version = 1,
                             .next_expiry_ns = UINT64_MAX};
    TAILQ_INIT(&workloads->list);
    int result = cgroup_tree_open(&workloads->tree, context->paths,
                                  &context->config->collectors.cgroup, error);
    if (result < 0) {
        free(workloads);
        return result;
    }
    loop_add(context->loop, &workloads->watch);
    context->workloads = workloads;
    return 0;
}

void workloads_close(Workloads *workloads) {
    if (!workloads)
        return;
    for (Workload *workload = TAILQ_FIRST(&workloads->list), *next; workload; workload = next) {
        next = TAILQ_NEXT(workload, link);
        forget(workloads, workload);
    }
    loop_remove(workloads->context->loop, &workloads->watch);
    table_free(&workloads->by_path);
    cgroup_tree_close(&workloads->tree);
    free(workloads);
}

void workloads_observe(Workloads *workloads, Observer *observer) {
    for (observer->slot = 0; workloads->observers[observer->slot];)
        observer->slot++;
    workloads->observers[observer->slot] = observer;
    FOR_EACH_WORKLOAD (workload, workloads)
        if (workload->state == WORKLOAD_LIVE)
            observer->appear(observer->owner, workload);
}

void workloads_leave(Workloads *workloads, const Observer *observer) {
    if (!workloads || workloads->observers[observer->slot] != observer)
        return;
    FOR_EACH_WORKLOAD (workload, workloads)
        observer->forget(observer->owner, workload);
    workloads->observers[observer->slot] = NULL;
}

const CgroupTree *workloads_tree(const Workloads *workloads) {
    return &workloads->tree;
}

Workload *workloads_next(const Workloads *workloads, const Workload *previous) {
    Workload *next = previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&workloads->list);
    while (next && next->state == WORKLOAD_WAITING)
        next = TAILQ_NEXT(next, link);
    return next;
}
