#include "collectors/core/workloads/workloads.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define POLL_NS NS_PER_SECOND
#define RENAME_WAIT_NS (120 * NS_PER_SECOND) // for a scrape, in case only profiles are fetched

// In a burst of changes, inotify is read only this often, so that they share updates.
#define QUIET_NS (20 * NS_PER_MS)

// The pause after a walk is this many times as long as the walk.
enum { WALK_PAUSE_FACTOR = 20 };

static Workload *first_in(const Workloads *workloads, WorkloadState state) {
    return TAILQ_FIRST(&workloads->lists[state]);
}

static void update_by(Workloads *workloads, uint64_t due_ns) {
    if (!workloads->watch.due_ns || due_ns < workloads->watch.due_ns)
        workloads->watch.due_ns = due_ns;
}

static void enlist(Workloads *workloads, Workload *workload, WorkloadState state) {
    TAILQ_REMOVE(&workloads->lists[workload->state], workload, link);
    TAILQ_INSERT_TAIL(&workloads->lists[state], workload, link);
    workload->state = state;
    workload->since_ns = monotonic_ns();
}

static void destroy_if_unused(Subject *subject) {
    Workload *workload = (Workload *)subject;
    Workloads *workloads = workload->workloads;
    if (workload->state != WORKLOAD_HIDDEN || !LIST_EMPTY(&subject->series))
        return;
    // The copy that lingers under a former name is not in the table.
    if (table_get(&workloads->by_path, workload->path, strlen(workload->path)) == workload) {
        lookups_unwant_name(&workloads->lookups, workload->path);
        table_remove(&workloads->by_path, workload->path, strlen(workload->path));
    }
    TAILQ_REMOVE(&workloads->lists[WORKLOAD_HIDDEN], workload, link);
    free(workload->late_labels);
    free(subject->labels);
    free(workload);
}

static size_t series_for(const Workloads *workloads, const Workload *workload) {
    size_t series = 0;
    const Observer *observer = NULL;
    LIST_FOREACH (observer, &workloads->observers, link) {
        series += observer->series;
        if (observer->has_info && workload->is_container)
            series++;
    }
    return series;
}

static void set_series(Workloads *workloads, Workload *workload, size_t series) {
    workloads->series = workloads->series - workload->series + series;
    workload->series = (uint32_t)series;
}

// Every change of state goes through here. The workload may be freed.
static void move_to(Workloads *workloads, Workload *workload, WorkloadState state) {
    Subject *subject = &workload->subject;
    bool was_live = workload->state == WORKLOAD_LIVE;
    bool is_served = state == WORKLOAD_LIVE || state == WORKLOAD_LINGERING;
    if (is_served != subject->is_served) {
        workloads->served = is_served ? workloads->served + 1 : workloads->served - 1;
        workloads->version++;
    }
    if (was_live)
        workloads->endings++;
    subject->is_served = is_served;
    if (state != WORKLOAD_HIDDEN)
        subject->has_ended = state == WORKLOAD_LINGERING;
    if (state != WORKLOAD_LINGERING)
        set_series(workloads, workload, is_served ? series_for(workloads, workload) : 0);
    workload->is_older = workloads->is_configuring || workload->held_by != LIMIT_NONE;
    limits_hold(workloads->limits, &workload->held_by, LIMIT_NONE);
    enlist(workloads, workload, state);
    if (!was_live)
        store_hide_leftovers(workloads->store, subject);

    const Observer *observer = NULL;
    LIST_FOREACH (observer, &workloads->observers, link) {
        if (was_live && observer->vanish)
            observer->vanish(observer->data, workload);
        if (state == WORKLOAD_LIVE && observer->appear)
            observer->appear(observer->data, workload);
    }
    destroy_if_unused(subject);
}

// The limit under which this much more wouldn't fit.
static LimitKind limit_for(const Workloads *workloads, size_t cgroups, size_t series) {
    const WorkloadConfig *config = workloads->index.config;
    if (workloads->served + cgroups > config->max_cgroups)
        return LIMIT_CGROUPS;
    return workloads->series + series > config->max_series ? LIMIT_SERIES : LIMIT_NONE;
}

// A living cgroup matters more than the last values of a removed one.
static LimitKind make_room(Workloads *workloads, size_t cgroups, size_t series) {
    LimitKind limit = LIMIT_NONE;
    while ((limit = limit_for(workloads, cgroups, series)) &&
           first_in(workloads, WORKLOAD_LINGERING)) {
        workloads->limits->kinds[limit].dropped++;
        move_to(workloads, first_in(workloads, WORKLOAD_LINGERING), WORKLOAD_HIDDEN);
    }
    return limit;
}

// Returns the limit that keeps the others waiting.
static LimitKind admit_waiting(Workloads *workloads) {
    for (Workload *workload; (workload = first_in(workloads, WORKLOAD_WAITING));) {
        LimitKind limit = make_room(workloads, 1, series_for(workloads, workload));
        if (limit)
            return limit;
        move_to(workloads, workload, WORKLOAD_LIVE);
    }
    return LIMIT_NONE;
}

static Selection judge(const Workloads *workloads, const WorkloadConfig *config, const char *path) {
    return cgroup_tree_judge(&workloads->tree, config, &workloads->index.parents, path);
}

// One that still waits for its name is counted meanwhile, since it may turn out to be wanted.
static bool is_left_out(const Workloads *workloads, const WorkloadConfig *config,
                        const Workload *workload) {
    const Labels *labels = workload->subject.labels;
    if (!labels)
        return false;
    if (selection_has_name(config->exclude, labels))
        return true;
    return config_includes_names(config) && judge(workloads, config, workload->path).needs_name &&
           !selection_has_name(config->include, labels);
}

static void seek_room(Workloads *workloads, Workload *workload) {
    move_to(workloads, workload, WORKLOAD_WAITING);
    LimitKind limit = admit_waiting(workloads);
    if (workload->state == WORKLOAD_WAITING)
        limits_hold(workloads->limits, &workload->held_by, limit);
}

// After its name or the config has changed. The workload may be freed.
static void select_by_name(Workloads *workloads, Workload *workload) {
    if (workload->state == WORKLOAD_HIDDEN)
        return;
    bool is_out = is_left_out(workloads, workloads->index.config, workload);
    if (is_out && workload->state == WORKLOAD_LINGERING)
        move_to(workloads, workload, WORKLOAD_HIDDEN);
    else if (is_out && workload->state != WORKLOAD_LEFT_OUT)
        move_to(workloads, workload, WORKLOAD_LEFT_OUT);
    else if (!is_out && workload->state == WORKLOAD_LEFT_OUT)
        seek_room(workloads, workload);
}

// Hidden, and without labels.
static Workload *allocate(Workloads *workloads, const char *path) {
    size_t length = strlen(path);
    Workload *workload = calloc(1, sizeof *workload + length + 1);
    if (!workload)
        return NULL;
    memcpy(workload->path, path, length + 1);
    workload->subject.on_empty = destroy_if_unused;
    workload->state = WORKLOAD_HIDDEN;
    workload->workloads = workloads;
    return workload;
}

static void set_labels(Workload *workload, Labels *labels) {
    workload->subject.labels = labels;
    workload->is_pause = text_equal(labels_value(labels, "container"), PAUSE_CONTAINER);
}

// Makes a copy that takes the workload's labels and lingers as if removed. NULL without room for
// it.
static Workload *linger_under_former_name(Workloads *workloads, Workload *workload) {
    if (workload->state != WORKLOAD_LIVE || make_room(workloads, 1, workload->series))
        return NULL;
    Workload *former = allocate(workloads, workload->path);
    if (!former)
        return NULL;
    SWAP(former->subject.labels, workload->subject.labels);
    TAILQ_INSERT_TAIL(&workloads->lists[WORKLOAD_HIDDEN], former, link);
    set_series(workloads, former, workload->series);
    move_to(workloads, former, WORKLOAD_LINGERING);
    return former;
}

static void take_late_name(Workloads *workloads, Workload *workload) {
    Workload *former = linger_under_former_name(workloads, workload);
    Subject *former_subject = former ? &former->subject : NULL;
    free(workload->subject.labels);
    set_labels(workload, workload->late_labels);
    workload->late_labels = NULL;
    store_restart_subject(workloads->store, &workload->subject, former_subject,
                          unix_time_seconds());
    const Observer *observer = NULL;
    LIST_FOREACH (observer, &workloads->observers, link)
        if (observer->restart)
            observer->restart(observer->data, workload, former_subject);
    select_by_name(workloads, workload);
}

void workloads_take_late_names(Workloads *workloads) {
    if (!workloads->renames_due_ns)
        return;
    workloads->renames_due_ns = 0;
    FOR_EACH_SAFELY (workload, next, &workloads->lists[WORKLOAD_LIVE])
        if (workload->late_labels)
            take_late_name(workloads, workload);
}

// A part of the name that is known stays, even if its file is gone.
static void note_late_name(Workloads *workloads, Workload *workload, ContainerName name) {
    if (!name.pod && !name.container)
        return;
    const Labels *known = workload->late_labels ?: workload->subject.labels;
    name.namespace = name.namespace ?: labels_value(known, "namespace");
    name.pod = name.pod ?: labels_value(known, "pod");
    name.container = name.container ?: labels_value(known, "container");
    Labels *labels = naming_labels(&workloads->tree, workload->path, name);
    if (!labels) {
        workload->lacks_name = true;
        return;
    }
    labels_free(&workload->late_labels);
    if (text_equal(labels->text, workload->subject.labels->text)) {
        free(labels);
        return;
    }
    workload->late_labels = labels;
    if (workload->state != WORKLOAD_LIVE) {
        take_late_name(workloads, workload);
    } else if (!workloads->renames_due_ns) {
        workloads->renames_due_ns = monotonic_ns() + RENAME_WAIT_NS;
        update_by(workloads, workloads->renames_due_ns);
    }
}

static void keep_asking(Workloads *workloads, const Workload *workload) {
    if (workload->lacks_name && workload->state != WORKLOAD_LINGERING &&
        workload->state != WORKLOAD_HIDDEN)
        lookups_want_name(&workloads->lookups, workload->cgroup->found, true);
}

static void on_name(void *data, const char *path, ContainerName name, bool is_final) {
    Workloads *workloads = data;
    Workload *workload = table_get(&workloads->by_path, path, strlen(path));
    if (!workload)
        return;
    workload->lacks_name = !is_final;
    if (workload->subject.labels) {
        note_late_name(workloads, workload, name);
        keep_asking(workloads, workload);
        return;
    }
    Labels *labels = naming_labels(&workloads->tree, path, name);
    if (!labels) {
        lookups_want_name(&workloads->lookups, (FoundCgroup){.path = path}, false);
        return;
    }
    set_labels(workload, labels);
    keep_asking(workloads, workload);
    // Its final values are served only from now on.
    if (workload->state == WORKLOAD_LINGERING)
        enlist(workloads, workload, WORKLOAD_LINGERING);
    select_by_name(workloads, workload);
}

static Workload *create(Workloads *workloads, FoundCgroup cgroup) {
    Workload *workload = NULL;
    if (table_reserve(&workloads->by_path, 1) < 0 || !(workload = allocate(workloads, cgroup.path)))
        return NULL;
    Identity identity = naming_identity(&workloads->tree, cgroup.path);
    bool is_named_later = naming_needs_files(&workloads->tree, &identity);
    if (!is_named_later)
        workload->subject.labels = naming_labels(&workloads->tree, cgroup.path, (ContainerName){0});
    if (is_named_later ? lookups_want_name(&workloads->lookups, cgroup, false) < 0
                       : !workload->subject.labels) {
        free(workload);
        return NULL;
    }
    workload->is_container = identity.container_id[0];
    table_put(&workloads->by_path, workload->path, strlen(workload->path), workload);
    TAILQ_INSERT_TAIL(&workloads->lists[WORKLOAD_HIDDEN], workload, link);
    return workload;
}

static void take_selected(Workloads *workloads, Cgroup *cgroup) {
    Workload *workload = table_get(&workloads->by_path, cgroup->path, strlen(cgroup->path))
                             ?: create(workloads, cgroup->found);
    if (!workload) {
        index_defer(&workloads->index, cgroup);
        return;
    }
    cgroup->workload = workload;
    workload->cgroup = cgroup;
    bool has_its_place = workload->state == WORKLOAD_LINGERING &&
                         series_for(workloads, workload) <= workload->series;
    if (is_left_out(workloads, workloads->index.config, workload))
        move_to(workloads, workload, WORKLOAD_LEFT_OUT);
    else if (has_its_place)
        move_to(workloads, workload, WORKLOAD_LIVE);
    else
        seek_room(workloads, workload);
    keep_asking(workloads, workload);
}

static void on_selection(void *data, Cgroup *cgroup) {
    Workloads *workloads = data;
    Workload *workload = cgroup->workload;
    if (cgroup->is_selected) {
        take_selected(workloads, cgroup);
        return;
    }
    bool lingers = cgroup->state == CGROUP_REMOVED && workload->state == WORKLOAD_LIVE;
    if (workload->subject.labels)
        lookups_unwant_name(&workloads->lookups, workload->path);
    // It ends under the name that it was served by.
    workload->lacks_name |= workload->late_labels != NULL;
    labels_free(&workload->late_labels);
    move_to(workloads, workload, lingers ? WORKLOAD_LINGERING : WORKLOAD_HIDDEN);
    cgroup->workload = NULL;
}

static void warn_if_alone(const Workloads *workloads) {
    if (!workloads_are_in_sight(workloads))
        log_warn(POD_OUT_OF_SIGHT);
}

static void on_pod(void *data, const PodScan *scan) {
    Workloads *workloads = data;
    index_take_pod(&workloads->index, scan);
    if (!workloads->has_scanned_pod)
        warn_if_alone(workloads);
    workloads->has_scanned_pod = true;
}

// Returns when the next one is due.
static uint64_t end_lingering(Workloads *workloads, uint64_t now_ns) {
    uint64_t linger_ns = workloads->index.config->linger_ns;
    for (Workload *workload; (workload = first_in(workloads, WORKLOAD_LINGERING));) {
        if (workload->since_ns + linger_ns >= now_ns)
            return workload->since_ns + linger_ns;
        if (workload->subject.labels)
            move_to(workloads, workload, WORKLOAD_HIDDEN);
        else
            enlist(workloads, workload, WORKLOAD_LINGERING);
    }
    return UINT64_MAX;
}

static void report_limit(Workloads *workloads, LimitKind limit) {
    const WorkloadConfig *config = workloads->index.config;
    if (limit == workloads->reported_limit)
        return;
    workloads->reported_limit = limit;
    size_t waiting = 0;
    for (Workload *workload = first_in(workloads, WORKLOAD_WAITING); workload;
         workload = TAILQ_NEXT(workload, link)) {
        limits_hold(workloads->limits, &workload->held_by, limit);
        waiting++;
    }
    if (limit == LIMIT_CGROUPS)
        log_warn("%zu cgroups are not measured: max_cgroups is %" PRIu64
                 "; raise it in collectors.cgroup, or narrow 'include'",
                 waiting, config->max_cgroups);
    if (limit == LIMIT_SERIES)
        log_warn("%zu cgroups are not counted: max_series is %" PRIu64
                 "; raise it in collectors.cgroup, or count fewer events",
                 waiting, config->max_series);
}

static void report_problems(Workloads *workloads) {
    const CgroupIndex *index = &workloads->index;
    const char *root = workloads->tree.hierarchy.root;
    int error = index->walk_error ?: index->watch_error;
    if (error != workloads->reported_error && index->walk_error)
        log_warn("can't scan the cgroups under %s: %s; trying again", root, strerror(-error));
    else if (error != workloads->reported_error && error)
        log_warn("can't watch cgroups with inotify: %s; rescanning every second instead. Raise "
                 "fs.inotify.max_user_instances or max_user_watches",
                 strerror(-error));
    workloads->reported_error = error;

    const char *closed = workloads_closed_path(workloads);
    if (closed && !workloads->has_reported_closed)
        log_warn(CLOSED_DIRECTORY_FORMAT, root, closed);
    workloads->has_reported_closed = closed;
}

void workloads_update(Workloads *workloads, bool for_scrape) {
    CgroupIndex *index = &workloads->index;
    if (!index->config)
        return;
    const Observer *observer = NULL;
    LIST_FOREACH (observer, &workloads->observers, link)
        if (observer->announce)
            observer->announce(observer->data);

    uint64_t start_ns = monotonic_ns();
    bool may_walk = for_scrape || start_ns >= workloads->walk_pause_ns;
    bool has_walked = index_update(index, may_walk);
    uint64_t now_ns = monotonic_ns();
    if (has_walked)
        workloads->walk_pause_ns =
            now_ns + MAX(WALK_PAUSE_FACTOR * (now_ns - start_ns), POLL_NS / 2);

    if (now_ns >= workloads->renames_due_ns)
        workloads_take_late_names(workloads);
    uint64_t due_ns = MAX(end_lingering(workloads, now_ns), now_ns + POLL_NS);
    report_limit(workloads, admit_waiting(workloads));
    report_problems(workloads);
    if (for_scrape)
        lookups_hurry(&workloads->lookups);
    if (index_needs_polling(index) || first_in(workloads, WORKLOAD_WAITING) ||
        workloads->renames_due_ns)
        due_ns = now_ns + POLL_NS;
    workloads->watch.fd = index->inotify_fd;
    workloads->watch.due_ns = due_ns == UINT64_MAX ? 0 : due_ns;
}

uint64_t workloads_next_batch_ns(void) {
    return (monotonic_ns() / QUIET_NS + 1) * QUIET_NS;
}

static void on_watch(void *data) {
    Workloads *workloads = data;
    uint64_t version = workloads->index.changes;
    workloads_update(workloads, false);
    uint64_t now_ns = monotonic_ns();
    if (workloads->index.changes == version)
        return;
    // After a lone change inotify stays watched, so that the next cgroup is counted at once.
    bool is_burst = now_ns - workloads->changed_ns < 2 * QUIET_NS;
    workloads->changed_ns = now_ns;
    if (is_burst)
        workloads->watch = (Watch){
            .fd = -1, .due_ns = workloads_next_batch_ns(), .fire = on_watch, .data = workloads};
}

void workloads_announce(Workloads *workloads, FoundCgroup cgroup) {
    index_announce(&workloads->index, cgroup);
    update_by(workloads, workloads_next_batch_ns());
}

bool workloads_are_busy(const Workloads *workloads) {
    return lookups_are_busy(&workloads->lookups);
}

void workloads_distrust(Workloads *workloads) {
    workloads->index.needs_walk = true;
}

// The latest to come are the first to wait.
static void fit_into_limits(Workloads *workloads) {
    FOR_EACH_WORKLOAD (workload, workloads)
        set_series(workloads, workload, series_for(workloads, workload));
    for (LimitKind limit;
         (limit = make_room(workloads, 0, 0)) && first_in(workloads, WORKLOAD_LIVE);) {
        Workload *last = TAILQ_LAST(&workloads->lists[WORKLOAD_LIVE], WorkloadList);
        move_to(workloads, last, WORKLOAD_WAITING);
        limits_hold(workloads->limits, &last->held_by, limit);
    }
}

// Those that go make room for those that come.
static void select_all_by_name(Workloads *workloads) {
    static const WorkloadState states[] = {WORKLOAD_LIVE, WORKLOAD_WAITING, WORKLOAD_LEFT_OUT};
    for (size_t i = 0; i < ARRAY_SIZE(states); i++)
        FOR_EACH_SAFELY (workload, next, &workloads->lists[states[i]])
            select_by_name(workloads, workload);
}

void workloads_configure(Workloads *workloads, const WorkloadConfig *config) {
    workloads_take_late_names(workloads);
    bool holds_all = false;
    const Observer *observer = NULL;
    LIST_FOREACH (observer, &workloads->observers, link)
        holds_all |= observer->needs_all_cgroups;
    if (LIST_EMPTY(&workloads->observers))
        config = NULL;
    bool is_first = !workloads->index.config;

    FOR_EACH_SAFELY (workload, next, &workloads->lists[WORKLOAD_LINGERING]) {
        bool is_beside_us = text_after(workload->path, "/../");
        if (!config || !(is_beside_us || judge(workloads, config, workload->path).selected) ||
            is_left_out(workloads, config, workload))
            move_to(workloads, workload, WORKLOAD_HIDDEN);
    }
    workloads->is_configuring = config != NULL;
    index_select(&workloads->index, config, holds_all);
    if (!config) {
        workloads->watch = (Watch){.fd = -1, .fire = on_watch, .data = workloads};
        return;
    }
    select_all_by_name(workloads);
    fit_into_limits(workloads);
    workloads_update(workloads, true);
    workloads->is_configuring = false;

    if (is_first && workloads->index.selected_count == 0)
        log_warn("no cgroup under %s is selected yet; new ones are picked up as they appear, or "
                 "set collectors.cgroup.include, for example to [/]",
                 workloads->tree.hierarchy.root);
    if (is_first && workloads->tree.pod.view == POD_IN_HIERARCHY)
        warn_if_alone(workloads);
}

Workloads *workloads_open(const CgroupTree *tree, Loop *loop, Store *store, Limits *limits) {
    Workloads *workloads = malloc(sizeof *workloads);
    if (!workloads)
        return NULL;
    *workloads = (Workloads){
        .tree = *tree,
        .index = {.tree = &workloads->tree, .on_selection = on_selection, .data = workloads},
        .loop = loop,
        .store = store,
        .limits = limits,
        .version = 1,
        .watch = {.fd = -1, .fire = on_watch, .data = workloads}};
    lookups_open(&workloads->lookups, &workloads->tree, loop,
                 (LookupListener){.on_name = on_name, .on_pod = on_pod, .data = workloads});
    index_init(&workloads->index);
    for (WorkloadState state = 0; state < WORKLOAD_STATES; state++)
        TAILQ_INIT(&workloads->lists[state]);
    loop_add(loop, &workloads->watch);
    return workloads;
}

// Every observer has left, so no series is held, and each workload goes with its last.
void workloads_close(Workloads *workloads) {
    if (!workloads)
        return;
    workloads_configure(workloads, NULL);
    store_expire(workloads->store, 0);
    index_free(&workloads->index);
    lookups_close(&workloads->lookups);
    loop_remove(workloads->loop, &workloads->watch);
    table_free(&workloads->by_path);
    free(workloads);
}

void workloads_observe(Workloads *workloads, Observer *observer) {
    LIST_INSERT_HEAD(&workloads->observers, observer, link);
}

void workloads_leave(Observer *observer) {
    if (observer->link.le_prev)
        LIST_REMOVE(observer, link);
    observer->link.le_prev = NULL;
}

Workload *workloads_find(const Workloads *workloads, const char *path, size_t length) {
    Workload *workload = table_get(&workloads->by_path, path, length);
    return workload && workload->subject.is_served ? workload : NULL;
}

// Tries each prefix that ends before a slash; at last the root, which is that slash itself.
static Workload *find_innermost(const Workloads *workloads, const char *path, size_t longest) {
    size_t shortest = text_after(path, "/../") ? 2 : 1; // a container beside our root
    for (size_t length = longest; length >= shortest; length--) {
        bool is_whole = path[length] == '\0' || path[length] == '/' || length == 1;
        Workload *workload = is_whole ? workloads_find(workloads, path, length) : NULL;
        if (workload)
            return workload;
    }
    return NULL;
}

Workload *workloads_owner(const Workloads *workloads, Cgroup *cgroup) {
    if (cgroup->owner_version != workloads->version)
        cgroup->owner = find_innermost(workloads, cgroup->path, strlen(cgroup->path));
    cgroup->owner_version = workloads->version;
    return cgroup->owner;
}

Workload *workloads_parent(Workload *workload) {
    const Workloads *workloads = workload->workloads;
    if (workload->parent_version != workloads->version)
        workload->parent = find_innermost(workloads, workload->path, strlen(workload->path) - 1);
    workload->parent_version = workloads->version;
    return workload->parent;
}

const Labels *workloads_name_outsider(const Workloads *workloads, const Cgroup *cgroup,
                                      Labels **made) {
    if (workloads->tree.pod.view != POD_UNUSED)
        return NULL;
    if (cgroup->workload && cgroup->workload->subject.labels) // it is left out by its name
        return cgroup->workload->subject.labels;
    return *made = naming_labels(&workloads->tree, cgroup->path, (ContainerName){0});
}

bool workloads_take_series(Workloads *workloads, size_t count) {
    bool fits = workloads->series + count <= workloads->index.config->max_series;
    workloads->series += fits ? count : 0;
    return fits;
}

void workloads_give_series(Workloads *workloads, size_t count) {
    workloads->series -= count;
}

bool workloads_any_match(const Workloads *workloads, const Word *pattern) {
    Word copy = *pattern;
    WorkloadConfig alone = {.include = {.items = &copy, .count = 1, .given = true}};
    static const WorkloadState states[] = {WORKLOAD_LIVE, WORKLOAD_WAITING};
    for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
        const Workload *workload = NULL;
        TAILQ_FOREACH (workload, &workloads->lists[states[i]], link) {
            const Labels *labels = workload->subject.labels;
            if (config_is_name_pattern(pattern->text)
                    ? labels && selection_has_name(alone.include, labels)
                    : selection_judge(&alone, &workloads->index.parents, workload->path).selected)
                return true;
        }
    }
    return false;
}

const char *workloads_closed_path(const Workloads *workloads) {
    const Cgroup *closed = TAILQ_FIRST(&workloads->index.lists[CGROUP_CLOSED]);
    return closed ? closed->path : NULL;
}

bool workloads_are_in_sight(const Workloads *workloads) {
    const Pod *pod = &workloads->tree.pod;
    FOR_EACH_WORKLOAD (workload, workloads)
        if (!workload->is_pause && !text_equal(workload->path, pod->own_path))
            return true;
    return pod->view == POD_UNUSED;
}

void workload_add_note(Workload *workload, const Observer *observer, WorkloadNote *note) {
    *note = (WorkloadNote){.next = workload->notes, .observer = observer};
    workload->notes = note;
}

void *workload_note(const Workload *workload, const Observer *observer) {
    WorkloadNote *note = workload->notes;
    while (note && note->observer != observer)
        note = note->next;
    return note;
}

void *workload_take_note(Workload *workload, const Observer *observer) {
    WorkloadNote **place = &workload->notes;
    while (*place && (*place)->observer != observer)
        place = &(*place)->next;
    WorkloadNote *note = *place;
    if (note)
        *place = note->next;
    return note;
}
