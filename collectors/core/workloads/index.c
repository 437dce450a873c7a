#include "collectors/core/workloads/index.h"

#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

// Samples of a removed cgroup can wait in a ring for a second or so.
#define GRACE_NS (5 * NS_PER_SECOND)

// Watches come out of a quota that others share, so the wait for containers takes only so many.
enum { MAX_UNSELECTED = 1 << 18, MAX_WATCHES_FOR_CONTAINERS = 1024 };

static Cgroup *at_path(const CgroupIndex *index, const char *path) {
    return table_get(&index->by_path, path, strlen(path));
}

static Selection judge(const CgroupIndex *index, FoundCgroup cgroup) {
    // Globs don't apply to what is reached through its processes.
    if (!index->config || cgroup.via)
        return (Selection){.selected = index->config != NULL};
    return cgroup_tree_judge(index->tree, index->config, &index->parents, cgroup.path);
}

// Without the prefix, the paths in the kernel's announcements are of no use.
static bool needs_watch(const CgroupIndex *index, FoundCgroup cgroup) {
    return judge(index, cgroup).may_hold_selected ||
           (index->holds_all && !index->tree->hierarchy.knows_prefix && !cgroup.via);
}

static bool is_wanted(const CgroupIndex *index, FoundCgroup cgroup) {
    if (!cgroup_is_in_reach(&index->tree->hierarchy, cgroup.path))
        return false;
    Selection selection = judge(index, cgroup);
    return selection.selected || selection.may_hold_selected || text_equal(cgroup.path, "/") ||
           ((index->holds_all || selection.may_hold_containers) &&
            index->by_id.count < index->selected_count + MAX_UNSELECTED);
}

static void set_state(CgroupIndex *index, Cgroup *cgroup, CgroupState state) {
    TAILQ_REMOVE(&index->lists[cgroup->state], cgroup, link);
    cgroup->state = state;
    TAILQ_INSERT_TAIL(&index->lists[state], cgroup, link);
}

static void set_selected(CgroupIndex *index, Cgroup *cgroup, bool is_selected) {
    if (cgroup->is_selected == is_selected)
        return;
    cgroup->is_selected = is_selected;
    if (is_selected)
        index->selected_count++;
    else
        index->selected_count--;
    index->on_selection(index->data, cgroup);
}

static void unwatch(CgroupIndex *index, Cgroup *cgroup) {
    if (!cgroup->watch)
        return;
    inotify_rm_watch(index->inotify_fd, cgroup->watch);
    table_remove(&index->by_watch, &cgroup->watch, sizeof cgroup->watch);
    cgroup->watch = 0;
}

// Watching before listing leaves no moment in which a new cgroup is missed by both.
static void watch(CgroupIndex *index, Cgroup *cgroup) {
    char directory[PATH_MAX];
    if (cgroup->watch || cgroup_directory_of(&index->tree->hierarchy, cgroup->found, directory) < 0)
        return;
    if (index->inotify_fd < 0)
        index->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    int number = -1;
    if (index->inotify_fd >= 0 && table_reserve(&index->by_watch, 1) == 0)
        number = inotify_add_watch(index->inotify_fd, directory, IN_CREATE | IN_DELETE | IN_MOVE);
    if (number < 0 && errno != ENOENT && errno != ENODEV && errno != EACCES)
        index->watch_error = last_error();
    if (number < 0 || table_get(&index->by_watch, &number, sizeof number))
        return;
    cgroup->watch = number;
    table_put(&index->by_watch, &cgroup->watch, sizeof number, cgroup);
}

// Much cheaper than listing the directory's many files.
static bool has_children(const CgroupIndex *index, const Cgroup *cgroup) {
    char directory[PATH_MAX];
    struct stat status;
    return cgroup_directory_of(&index->tree->hierarchy, cgroup->found, directory) == 0 &&
           stat(directory, &status) == 0 && status.st_nlink != 2;
}

// Watches the cgroup if what comes in it may matter. Returns whether it is worth listing.
static bool look_into(CgroupIndex *index, Cgroup *cgroup) {
    cgroup->needs_listing = false;
    if (needs_watch(index, cgroup->found)) {
        watch(index, cgroup);
        return true;
    }
    if (!judge(index, cgroup->found).may_hold_containers)
        return false;
    if (index->by_watch.count < MAX_WATCHES_FOR_CONTAINERS) {
        watch(index, cgroup);
    } else if (!index->has_run_out_of_watches) {
        index->has_run_out_of_watches = true;
        log_warn("over %d cgroups might get containers, so those from %s on aren't watched, and a "
                 "container that starts in one counts in its series; name such cgroups' children "
                 "in collectors.cgroup.include",
                 MAX_WATCHES_FOR_CONTAINERS, cgroup->path);
    }
    return has_children(index, cgroup);
}

// The workload around the container steps back first, so that the two never count together.
static void make_parents(CgroupIndex *index, const char *container) {
    for (const char *end = container; (end = strchr(end + 1, '/'));) {
        size_t length = (size_t)(end - container);
        Cgroup *above = table_get(&index->by_path, container, length);
        if (!above || table_get(&index->parents, container, length) ||
            !judge(index, above->found).may_hold_containers)
            continue;
        index->needs_walk |= table_put(&index->parents, above->path, length, above) < 0;
        set_selected(index, above, judge(index, above->found).selected);
        above->needs_listing = true;
        set_state(index, above, CGROUP_ANNOUNCED);
    }
}

static void select_if_due(CgroupIndex *index, Cgroup *cgroup) {
    Selection selection = judge(index, cgroup->found);
    if (selection.is_nested)
        make_parents(index, cgroup->path);
    if (selection.selected)
        set_selected(index, cgroup, true);
}

static void give_up_path(CgroupIndex *index, const Cgroup *cgroup) {
    table_remove(&index->by_path, cgroup->path, strlen(cgroup->path));
    table_remove(&index->parents, cgroup->path, strlen(cgroup->path));
}

// Older kernels keep the watch of a removed directory, out of a quota that others share. Its
// number stays in the table, for the events that are still queued.
static void retire(CgroupIndex *index, Cgroup *cgroup) {
    if (cgroup->watch)
        inotify_rm_watch(index->inotify_fd, cgroup->watch);
    give_up_path(index, cgroup);
    cgroup->seen_ns = monotonic_ns();
    set_state(index, cgroup, CGROUP_REMOVED);
    set_selected(index, cgroup, false);
}

static void forget(CgroupIndex *index, Cgroup *cgroup) {
    set_selected(index, cgroup, false);
    if (cgroup->state != CGROUP_REMOVED)
        give_up_path(index, cgroup);
    unwatch(index, cgroup);
    table_remove(&index->by_id, &cgroup->found.id, sizeof cgroup->found.id);
    TAILQ_REMOVE(&index->lists[cgroup->state], cgroup, link);
    free(cgroup);
}

static Cgroup *create(CgroupIndex *index, FoundCgroup found, CgroupState state) {
    size_t length = strlen(found.path);
    Cgroup *cgroup = NULL;
    if (table_reserve(&index->by_id, 1) < 0 || table_reserve(&index->by_path, 1) < 0 ||
        !(cgroup = calloc(1, sizeof *cgroup + length + 1))) {
        index->needs_walk = true;
        return NULL;
    }
    cgroup->found = (FoundCgroup){
        .path = memcpy(cgroup->path, found.path, length), .id = found.id, .via = found.via};
    cgroup->state = state;
    cgroup->seen_ns = monotonic_ns();
    TAILQ_INSERT_TAIL(&index->lists[state], cgroup, link);
    table_put(&index->by_id, &cgroup->found.id, sizeof found.id, cgroup);
    if (state == CGROUP_REMOVED)
        return cgroup;
    table_put(&index->by_path, cgroup->path, length, cgroup);
    select_if_due(index, cgroup);
    return cgroup;
}

// Takes in a cgroup that is there now. NULL if the index has no use for it.
static Cgroup *take_present(CgroupIndex *index, FoundCgroup found) {
    Cgroup *cgroup = at_path(index, found.path);
    if (cgroup && cgroup->found.id == found.id) {
        cgroup->found.via = found.via;
        select_if_due(index, cgroup);
        cgroup->seen_ns = monotonic_ns();
        return cgroup;
    }
    if (cgroup)
        retire(index, cgroup);

    // Cgroup v1 can rename.
    Cgroup *same_id = index_find(index, found.id);
    if (same_id && same_id->state != CGROUP_REMOVED)
        retire(index, same_id);
    if (same_id)
        forget(index, same_id);
    return is_wanted(index, found) ? create(index, found, CGROUP_PRESENT) : NULL;
}

static void note_closed(CgroupIndex *index, const char *path) {
    Cgroup *cgroup = at_path(index, path);
    if (cgroup && cgroup->state != CGROUP_CLOSED && judge(index, cgroup->found).may_hold_selected)
        set_state(index, cgroup, CGROUP_CLOSED);
}

// Returns whether to look inside.
static bool visit(CgroupIndex *index, FoundCgroup found) {
    Cgroup *cgroup = take_present(index, found);
    return cgroup && (look_into(index, cgroup) || index->holds_all);
}

static int list_children(CgroupIndex *index, const char *path, Arena *arena, FoundCgroups *queue) {
    int result = cgroup_list(arena, &index->tree->hierarchy, path, queue);
    if (result == -EACCES)
        note_closed(index, path);
    return result == -EACCES ? 0 : result;
}

static int walk_below(CgroupIndex *index, const char *path) {
    CLEANUP(arena_free) Arena arena = {0};
    FoundCgroups queue = {0};
    int result = list_children(index, path, &arena, &queue);
    for (size_t i = 0; result == 0 && i < queue.count; i++)
        if (visit(index, queue.items[i]))
            result = list_children(index, queue.items[i].path, &arena, &queue);
    index->needs_walk |= result < 0;
    index->walk_error = result ?: index->walk_error;
    return result;
}

// Looks at one path, and brings the index in line with what is there. -EACCES if it may not.
static int check_path(CgroupIndex *index, const char *path) {
    Cgroup *known = at_path(index, path);
    FoundCgroup found = {.path = path};
    if (!known && !is_wanted(index, found))
        return 0;
    char directory[PATH_MAX];
    struct stat status;
    TRY(cgroup_directory_of(&index->tree->hierarchy, found, directory));
    int result = stat(directory, &status) == 0 ? 0 : last_error();
    if (result == 0) {
        found.id = status.st_ino;
        Cgroup *cgroup = take_present(index, found);
        if (cgroup && (!cgroup->watch || cgroup->needs_listing) && look_into(index, cgroup))
            walk_below(index, cgroup->path);
    } else if (result == -EACCES) {
        path_format(directory, "%.*s", (int)MAX(strrchr(path, '/') - path, 1), path);
        note_closed(index, directory);
    } else if (known && (result == -ENOENT || result == -ENODEV)) {
        retire(index, known);
    }
    return result;
}

// What a walk didn't see is gone, or lies in a directory that is closed. A check will tell.
static void walk_all(CgroupIndex *index) {
    uint64_t start_ns = monotonic_ns();
    index->needs_walk = false;
    index->walk_error = index->watch_error = 0;
    FoundCgroup root = {.path = "/", .id = index->tree->hierarchy.root_id};
    if (visit(index, root) && walk_below(index, "/") < 0)
        return;
    FOR_EACH_SAFELY (cgroup, next, &index->lists[CGROUP_PRESENT])
        if (cgroup->seen_ns < start_ns && !cgroup->found.via)
            set_state(index, cgroup, CGROUP_ANNOUNCED);
}

static void take_event(CgroupIndex *index, const struct inotify_event *event) {
    index->changes++;
    index->needs_walk |= event->mask & (IN_Q_OVERFLOW | IN_MOVE);
    const Cgroup *parent = table_get(&index->by_watch, &event->wd, sizeof event->wd);
    char path[PATH_MAX];
    if (!parent || !(event->mask & IN_ISDIR) || event->len == 0 ||
        path_format(path, "%s/%s", parent->path[1] ? parent->path : "", event->name) < 0)
        return;
    int result = check_path(index, path);
    Cgroup *cgroup = at_path(index, path);
    if (cgroup && event->mask & IN_CREATE)
        cgroup->awaits_inotify = false;
    else if (cgroup && result == -EACCES && !cgroup->awaits_inotify)
        retire(index, cgroup);
}

static void take_events(CgroupIndex *index) {
    _Alignas(struct inotify_event) char events[16384];
    ssize_t length = 0;
    while (index->inotify_fd >= 0 &&
           (length = read(index->inotify_fd, events, sizeof events)) > 0) {
        for (const char *next = events; next < events + length;) {
            const struct inotify_event *event = (const void *)next;
            take_event(index, event);
            next += sizeof *event + event->len;
        }
    }
}

// Checks the first cgroup of a list, which then is the last of those present.
static void check_first(CgroupIndex *index, CgroupState state) {
    Cgroup *cgroup = TAILQ_FIRST(&index->lists[state]);
    char path[PATH_MAX];
    if (!cgroup)
        return;
    set_state(index, cgroup, CGROUP_PRESENT);
    if (!cgroup->found.via && path_format(path, "%s", cgroup->path) == 0)
        check_path(index, path);
}

static void retry_closed(CgroupIndex *index) {
    FOR_EACH_SAFELY (cgroup, next, &index->lists[CGROUP_CLOSED]) {
        // Through ".", since a directory that can be listed may still not be searched.
        if (file_try("%s%s/.", index->tree->hierarchy.root, cgroup->path) == -EACCES)
            continue;
        set_state(index, cgroup, CGROUP_PRESENT);
        index->needs_walk = true;
    }
}

// Inside a container that sees only its own cgroup, that cgroup is the workload.
static bool may_select_root(const CgroupIndex *index, const Cgroup *root) {
    return index->tree->hierarchy.is_partial && index->selected_count == root->is_selected &&
           config_includes(index->config, "workloads") && !selection_excludes(index->config, "/");
}

static void judge_root(CgroupIndex *index) {
    Cgroup *root = at_path(index, "/");
    if (!root || judge(index, root->found).selected)
        return;
    char first_pid[2];
    set_selected(index, root,
                 may_select_root(index, root) &&
                     file_read_value(first_pid, 1, "%s/cgroup.procs",
                                     index->tree->hierarchy.root) == -EFBIG);
}

// Comes right after the events have been taken, since some may name these.
static void forget_removed(CgroupIndex *index) {
    uint64_t now_ns = monotonic_ns();
    FOR_EACH_SAFELY (cgroup, next, &index->lists[CGROUP_REMOVED]) {
        if (index->holds_all && now_ns - cgroup->seen_ns < GRACE_NS)
            return;
        forget(index, cgroup);
    }
}

bool index_update(CgroupIndex *index, bool may_walk) {
    take_events(index);
    forget_removed(index);
    retry_closed(index);
    bool walks = may_walk && (index->needs_walk || index->watch_error);
    if (walks)
        walk_all(index);
    while (!TAILQ_EMPTY(&index->lists[CGROUP_ANNOUNCED]))
        check_first(index, CGROUP_ANNOUNCED);
    for (; index->checks_owed > 0; index->checks_owed--)
        check_first(index, CGROUP_PRESENT);
    judge_root(index);

    return walks;
}

void index_defer(CgroupIndex *index, Cgroup *cgroup) {
    cgroup->is_selected = false;
    index->selected_count--;
    index->needs_walk = true;
}

bool index_needs_polling(const CgroupIndex *index) {
    const Cgroup *root = at_path(index, "/");
    return index->config &&
           (index->needs_walk || index->watch_error || !TAILQ_EMPTY(&index->lists[CGROUP_CLOSED]) ||
            !TAILQ_EMPTY(&index->lists[CGROUP_REMOVED]) || (root && may_select_root(index, root)));
}

void index_announce(CgroupIndex *index, FoundCgroup found) {
    // A perf record has this where the kernel had no memory for the path.
    if (text_equal(found.path, "//enomem")) {
        index->needs_walk = true;
        return;
    }
    if (index_find(index, found.id) || !is_wanted(index, found))
        return;
    // Ids only rise, so a lower one is a life that has ended.
    Cgroup *known = at_path(index, found.path);
    if (known && known->found.id > found.id) {
        create(index, found, CGROUP_REMOVED);
        return;
    }
    if (known)
        retire(index, known);
    Cgroup *cgroup = create(index, found, CGROUP_ANNOUNCED);
    if (cgroup)
        cgroup->awaits_inotify = true;

    // Nothing tells when one ends in a directory without a watch, so each pays for two checks.
    index->checks_owed += index->holds_all ? 2 : 0;
}

void index_take_pod(CgroupIndex *index, const PodScan *scan) {
    uint64_t start_ns = monotonic_ns();
    FOR_EACH (found, scan->cgroups)
        take_present(index, *found);
    FOR_EACH_SAFELY (cgroup, next, &index->lists[CGROUP_PRESENT])
        if (cgroup->found.via && cgroup->seen_ns < start_ns)
            retire(index, cgroup);
}

static bool are_same_patterns(WordList a, WordList b) {
    for (size_t i = 0; i < a.count && i < b.count; i++)
        if (!text_equal(a.items[i].text, b.items[i].text))
            return false;
    return a.count == b.count;
}

void index_select(CgroupIndex *index, const WorkloadConfig *config, bool holds_all) {
    const WorkloadConfig *before = index->config;
    bool is_same = before && config && holds_all == index->holds_all &&
                   are_same_patterns(before->include, config->include) &&
                   are_same_patterns(before->exclude, config->exclude);
    index->config = config;
    index->holds_all = holds_all;
    if (is_same)
        return;
    index->needs_walk = true;
    while (!TAILQ_EMPTY(&index->lists[CGROUP_CLOSED]))
        set_state(index, TAILQ_FIRST(&index->lists[CGROUP_CLOSED]), CGROUP_PRESENT);
    for (CgroupState state = CGROUP_PRESENT; state <= CGROUP_ANNOUNCED; state++) {
        FOR_EACH_SAFELY (cgroup, next, &index->lists[state]) {
            if (!needs_watch(index, cgroup->found) &&
                !judge(index, cgroup->found).may_hold_containers)
                unwatch(index, cgroup);
            bool is_root_by_default = text_equal(cgroup->path, "/") && config &&
                                      cgroup->is_selected && may_select_root(index, cgroup);
            set_selected(index, cgroup, judge(index, cgroup->found).selected || is_root_by_default);
            if (!is_wanted(index, cgroup->found))
                forget(index, cgroup);
        }
    }
}

void index_init(CgroupIndex *index) {
    for (CgroupState state = 0; state < CGROUP_STATES; state++)
        TAILQ_INIT(&index->lists[state]);
    index->inotify_fd = -1;
}

void index_free(CgroupIndex *index) {
    for (CgroupState state = 0; state < CGROUP_STATES; state++)
        FOR_EACH_SAFELY (cgroup, next, &index->lists[state])
            forget(index, cgroup);
    table_free(&index->by_id);
    table_free(&index->by_path);
    table_free(&index->by_watch);
    table_free(&index->parents);
    close_fd(&index->inotify_fd);
}
