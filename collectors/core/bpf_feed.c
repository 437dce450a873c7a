#include "collectors/core/bpf_feed.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/log.h"

// Workers take the set and the loop gives it back, hence the lock.
static pthread_mutex_t set_lock = PTHREAD_MUTEX_INITIALIZER;
static CgroupSet shared_set;
static size_t set_users;

static LIST_HEAD(, BpfFeed) running_feeds;

static int remember(BpfFeed *feed, CgroupRecord *record, uint64_t id) {
    TRY(table_reserve(&feed->by_id, 1));
    record->id = id;
    return table_put(&feed->by_id, &record->id, sizeof record->id, record);
}

static void close_record(BpfFeed *feed, CgroupRecord *record) {
    if (record->id)
        table_remove(&feed->by_id, &record->id, sizeof record->id);
    feed->handlers->close(feed->owner, record);
}

static void close_after_drain(BpfFeed *feed, CgroupRecord *record) {
    record->next_ended = feed->ended;
    feed->ended = record;
}

// A later cgroup of the same path was found first. This one's counts belong to the workload too.
static CgroupRecord *add_earlier_life(BpfFeed *feed, Workload *workload, uint64_t id,
                                      double born_seconds) {
    CgroupRecord *record = feed->handlers->open(feed->owner, workload, born_seconds);
    if (!record)
        return NULL;
    remember(feed, record, id);
    close_after_drain(feed, record);
    return record;
}

static void on_birth(UNUSED void *data, uint64_t id, const char *path, uint64_t born_ns) {
    Workloads *workloads = LIST_FIRST(&running_feeds)->owner->context->workloads;
    workloads_announce(workloads, (FoundCgroup){.path = path, .id = id});
    Workload *workload = workloads_find(workloads, path, strlen(path));
    bool is_live = workload && workload->state == WORKLOAD_LIVE && workload->cgroup->found.id == id;
    if (!is_live)
        cgroup_set_remove(&shared_set, id);

    double born_seconds = unix_time_seconds_at(born_ns);
    BpfFeed *feed = NULL;
    LIST_FOREACH (feed, &running_feeds, link) {
        CgroupRecord *record = feed_find(feed, id);
        if (!record && workload && !is_live)
            record = add_earlier_life(feed, workload, id, born_seconds);
        if (record)
            feed->handlers->set_birth(record, born_seconds);
    }
}

void feed_announce(UNUSED void *ignored) {
    if (!LIST_EMPTY(&running_feeds))
        cgroup_set_listen(&shared_set);
}

// A new cgroup is being counted already, so those that follow it can wait and share a wake-up.
static void on_births(void *data) {
    BpfFeed *feed = data;
    bool were_any = cgroup_set_listen(feed->set);
    feed->births.fd = were_any ? -1 : feed->set->announcements_fd;
    feed->births.due_ns = were_any ? workloads_next_batch_ns() : 0;
}

int feed_prepare(BpfFeed *feed, const Preparation *preparation, Error *error) {
    int result = 0;
    pthread_mutex_lock(&set_lock);
    if (set_users == 0) {
        result = cgroup_set_open(&shared_set, &preparation->tree->hierarchy,
                                 cpuset_count(&preparation->online), error);
        shared_set.on_birth = on_birth;
    }
    if (result == 0) {
        set_users++;
        feed->set = &shared_set;
    } else {
        cgroup_set_close(&shared_set);
    }
    pthread_mutex_unlock(&set_lock);
    return result;
}

void feed_close(BpfFeed *feed) {
    if (!feed->set)
        return;
    feed->set = NULL;
    pthread_mutex_lock(&set_lock);
    if (--set_users == 0)
        cgroup_set_close(&shared_set);
    pthread_mutex_unlock(&set_lock);
}

static void report_drops(BpfFeed *feed) {
    uint64_t dropped = CGROUP_MAP_TAKE(feed->map, dropped);
    Context *context = feed->owner->context;
    context->limits.kinds[LIMIT_BPF_MAP].dropped += dropped;
    if (dropped == 0 || feed->has_reported_drops)
        return;
    feed->has_reported_drops = true;
    log_warn("%s collector: cgroups came faster than BPF can pass them on, so some of "
             "their counts are missing; give the exporter more CPU, or narrow 'include'",
             feed->owner->type->section.name);
}

static void close_records(BpfFeed *feed, CgroupRecord *first) {
    for (CgroupRecord *record = first, *next; record; record = next) {
        next = record->next_ended;
        close_record(feed, record);
    }
}

// A record that ends during the drain may still get rows, so it waits for the next.
int feed_drain(BpfFeed *feed) {
    feed_announce(NULL);
    CgroupRecord *ended = feed->ended;
    feed->ended = NULL;
    if (feed->before_drain)
        feed->before_drain(feed->owner);
    int result = cgroup_map_drain(feed->map);
    if (result < 0)
        feed->owner->read_errors++;
    close_records(feed, ended);
    report_drops(feed);
    return result;
}

void feed_refresh(BpfFeed *feed) {
    if (feed->ended)
        feed_drain(feed);
}

static void on_wake(void *data) {
    BpfFeed *feed = data;
    if (cgroup_map_serve(feed->map))
        feed_drain(feed);
}

void feed_start(BpfFeed *feed, Instance *owner, const FeedHandlers *handlers, CgroupMap *map) {
    feed->owner = owner;
    feed->handlers = handlers;
    feed->map = map;
    feed->births = (Watch){.fd = feed->set->announcements_fd, .fire = on_births, .data = feed};
    feed->wake = (Watch){.fd = map->wake_fd, .fire = on_wake, .data = feed};
    loop_add(owner->context->loop, &feed->births);
    loop_add(owner->context->loop, &feed->wake);
    LIST_INSERT_HEAD(&running_feeds, feed, link);
}

void feed_stop(BpfFeed *feed) {
    if (!feed->map)
        return;
    feed_drain(feed);
    close_records(feed, feed->ended);
    feed->ended = NULL;
    feed->map = NULL;
    table_free(&feed->by_id);
    loop_remove(feed->owner->context->loop, &feed->births);
    loop_remove(feed->owner->context->loop, &feed->wake);
    LIST_REMOVE(feed, link);
}

// Many cgroups may come in a row, so the CPUs catch up only once the loop turns.
static void catch_up_soon(void) {
    BpfFeed *feed = NULL;
    LIST_FOREACH (feed, &running_feeds, link) {
        cgroup_map_note_new_cgroup(feed->map);
        feed->wake.due_ns = monotonic_ns();
    }
}

int feed_add(BpfFeed *feed, CgroupRecord *record) {
    if (record->id)
        return 0;
    const Workload *workload = record->workload;
    uint64_t id = workload->cgroup->found.id;
    const Workloads *workloads = workload->workloads;
    Selection selection = cgroup_tree_judge(&workloads->tree, &config_of(feed->owner)->workloads,
                                            &workloads->index.parents, workload->path);
    int is_new = cgroup_set_add(feed->set, id, workload->path, !selection.may_hold_selected);
    TRY(is_new);
    if (is_new)
        catch_up_soon();
    // A cgroup that was left out for a moment has an ended record, which keeps what it has so far.
    CgroupRecord *ended = feed_find(feed, id);
    if (ended) {
        table_remove(&feed->by_id, &id, sizeof id);
        ended->id = 0;
    }
    return remember(feed, record, id);
}

void feed_end(BpfFeed *feed, CgroupRecord *record, bool can_wait) {
    cgroup_set_remove(feed->set, record->workload->cgroup->found.id);
    if (can_wait && record->id)
        close_after_drain(feed, record);
    else
        close_record(feed, record);
}
