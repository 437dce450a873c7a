#include "exporter/diagnosis/stall_recorder.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collectors/core/workloads/resources.h"
#include "exporter/diagnosis/disk_recorder.h"

// The cgroups of a workload that loses this much a second are read; of the worst, if there are
// more.
#define WATCHED_LOSS 0.01
enum { MAX_WATCHED = 32, PAUSE_FACTOR = 100 };

// Growth takes two readings, and the cause must be known before its symptoms have lasted.
#define SECOND_LOOK_NS (2 * NS_PER_SECOND)

#define AT_IO_LIMIT 0.85

// While memory that they share is short, the size of each workload is read now and then.
#define CENSUS_SECONDS 30.0
enum { MAX_CENSUS = 1024 };
#define GROWN_SECONDS 120.0
#define LEAST_HOLDING 0.1 // of that memory, for one that has just grown
#define MOST_HOLDING 0.5  // of a limit, for any other

typedef struct {
    uint32_t track_id;
    const char *path;
    double time;
    Resources resources;
} Look;

typedef VECTOR(Look) Looks;

typedef struct {
    Job job;
    StallRecorder *owner;
    const CgroupTree *tree;
    Arena arena;
    Looks watched;
    Looks census; // only their sizes
    NodeMemory node;
} Survey;

typedef struct {
    uint32_t track_id;
    double loss;
    double time; // of the last reading, or 0
    Resources resources;
    NodeMemory node;
    bool shares_shortage;
    double census_time;
    uint32_t holder_id;
    float holder_share;
} Watched;

static void run_survey(Job *job) {
    Survey *survey = (Survey *)job;
    survey->node = resources_read_node(survey->tree->paths);
    FOR_EACH (look, survey->watched) {
        look->resources = resources_read(survey->tree, look->path);
        look->time = monotonic_seconds();
    }
    FOR_EACH (look, survey->census)
        look->resources = resources_read_size(survey->tree, look->path);
}

// The innermost one that was met between the readings, or NULL.
static const MemoryLimit *limit_met(const Resources *before, const Resources *now) {
    for (size_t i = 0; i < MIN(before->memory_limit_count, now->memory_limit_count); i++) {
        const MemoryLimit *limit = &now->memory_limits[i];
        if (limit->levels_up == before->memory_limits[i].levels_up &&
            (limit->hits > before->memory_limits[i].hits || limit->is_full))
            return limit;
    }
    return NULL;
}

static ReachedIoLimit io_limit_reached(const Resources *before, const Resources *now,
                                       double seconds) {
    for (size_t i = 0; i < MIN(before->io_limit_count, now->io_limit_count); i++) {
        const IoLimit *old = &before->io_limits[i];
        const IoLimit *limit = &now->io_limits[i];
        if (old->disk == limit->disk && old->is_for_writes == limit->is_for_writes &&
            old->rate == limit->rate &&
            limit->used - old->used >= AT_IO_LIMIT * limit->rate * seconds)
            return (ReachedIoLimit){.rate = (float)limit->rate,
                                    .is_for_writes = limit->is_for_writes,
                                    .is_in_bytes = limit->is_in_bytes};
    }
    return (ReachedIoLimit){0};
}

// Sizes aren't known from before the shortage. So growth shows in a start, or in a burst of faults
// that can account for the size.
static bool has_just_grown(const Timeline *timeline, const Track *track, double bytes) {
    Span lately = timeline_before(timeline, timeline->open + 1, GROWN_SECONDS);
    if (track->started >= timeline->intervals[lately.first].start)
        return true;
    double faults = timeline_sum(timeline, track, lately, KIND_FAULTS);
    double before = timeline_sum(
        timeline, track, timeline_before(timeline, lately.first, GROWN_SECONDS), KIND_FAULTS);
    return lately.first > 0 && faults * getpagesize() >= bytes / 2 && faults >= 3 * before;
}

// `limit` is NULL for the node's memory.
static void find_holder(const Survey *survey, const Look *victim, const MemoryLimit *limit,
                        Watched *watched) {
    const Timeline *timeline = survey->owner->recorder->timeline;
    uint32_t former_id = watched->holder_id;
    watched->holder_id = 0;
    watched->holder_share = 0;
    watched->census_time = victim->time;
    FOR_EACH (other, survey->census) {
        const Resources *theirs = &other->resources;
        const Track *track = timeline_track(timeline, other->track_id);
        double share = theirs->memory_bytes / (limit ? limit->bytes : survey->node.bytes);
        if (!track || theirs->is_shared || share < fmax(LEAST_HOLDING, watched->holder_share) ||
            cgroup_lies_within(victim->path, other->path) ||
            cgroup_lies_within(other->path, victim->path) ||
            (limit && !resources_share_limit(&victim->resources, limit, theirs)))
            continue;
        if (track->id == former_id || (limit && share >= MOST_HOLDING) ||
            has_just_grown(timeline, track, theirs->memory_bytes)) {
            watched->holder_id = track->id;
            watched->holder_share = (float)share;
        }
    }
}

static void find_shortage(const Survey *survey, const Look *look, Watched *watched,
                          Paging *paging) {
    const Resources *now = &look->resources;
    const MemoryLimit *limit = limit_met(&watched->resources, now);
    if (limit) {
        // A pod's limit with a single container in it is as good as that container's own.
        bool is_own = limit->levels_up == 0 || now->memory_bytes >= 0.9 * limit->bytes;
        paging->shortage = is_own && !now->is_shared ? STALL_OWN_LIMIT : STALL_SHARED_LIMIT;
        paging->short_bytes = (float)limit->bytes;
    } else if (survey->node.shortages > watched->node.shortages) {
        paging->shortage = STALL_NODE_SHORT;
        paging->short_bytes = (float)survey->node.bytes;
    }
    watched->shares_shortage =
        paging->shortage == STALL_SHARED_LIMIT || paging->shortage == STALL_NODE_SHORT;
    if (!watched->shares_shortage)
        return;
    if (survey->census.count > 0)
        find_holder(survey, look, limit, watched);
    paging->holder_id = watched->holder_id;
    paging->holder_share = watched->holder_share;
}

static Paging paging_of(const Survey *survey, const Look *look, Watched *watched) {
    const Resources *before = &watched->resources;
    const Resources *now = &look->resources;
    double seconds = look->time - watched->time;
    Paging paging = {.from = watched->time,
                     .until = look->time,
                     .io_limit = io_limit_reached(before, now, seconds)};
    // It may have been moved, or made anew.
    if (!before->has_memory || !now->has_memory || now->refaults < before->refaults ||
        now->major_faults < before->major_faults ||
        !text_equal(before->memory_directory, now->memory_directory))
        return paging;
    paging.has_memory = true;
    paging.is_shared = now->is_shared;
    paging.refaulted_bytes = (float)((now->refaults - before->refaults) * getpagesize() / seconds);
    paging.swapped_bytes = (float)((now->swap_ins - before->swap_ins) * getpagesize() / seconds);
    paging.major_faults = (float)((now->major_faults - before->major_faults) / seconds);
    find_shortage(survey, look, watched, &paging);
    return paging;
}

static void take_look(const Survey *survey, Look *look) {
    StallRecorder *self = survey->owner;
    Watched *watched = dict_get(&self->watched, &look->track_id, sizeof look->track_id);
    Track *track = timeline_track(self->recorder->timeline, look->track_id);
    if (!watched || !track)
        return;
    if (watched->time != 0)
        stalls_add_paging(&track->stalls, paging_of(survey, look, watched));
    if (watched->time == 0 || (watched->shares_shortage && watched->census_time == 0))
        self->second_look.due_ns = monotonic_ns() + SECOND_LOOK_NS;
    watched->time = look->time;
    watched->node = survey->node;
    SWAP(watched->resources, look->resources);
}

static void finish_survey(Job *job) {
    Survey *survey = (Survey *)job;
    FOR_EACH (look, survey->watched) {
        if (!job->is_abandoned)
            take_look(survey, look);
        free(look->resources.memory_directory);
    }
    FOR_EACH (look, survey->census)
        free(look->resources.memory_directory);
    arena_free(&survey->arena);
    free(survey);
}

static void add_look(Survey *survey, Looks *looks, const Track *track) {
    if (track && track->ended == 0 && looks->count < MAX_CENSUS)
        ARENA_APPEND(
            &survey->arena, *looks,
            (Look){.track_id = track->id, .path = arena_printf(&survey->arena, "%s", track->path)});
}

static void start_survey(StallRecorder *self) {
    const Timeline *timeline = self->recorder->timeline;
    Survey *survey = dict_count(&self->watched) > 0 ? malloc(sizeof *survey) : NULL;
    if (!survey)
        return;
    *survey = (Survey){.job = {.run = run_survey, .done = finish_survey},
                       .owner = self,
                       .tree = &self->recorder->runner->context.workloads->tree};
    bool needs_census = self->is_for_command;
    for (const Watched *each = dict_oldest(&self->watched); each; each = dict_next(each)) {
        add_look(survey, &survey->watched, timeline_track(timeline, each->track_id));
        needs_census |= each->shares_shortage && each->time - each->census_time > CENSUS_SECONDS;
    }
    FOR_EACH_TRACK(track, timeline) {
        if (needs_census)
            add_look(survey, &survey->census, track);
    }
    survey->job.is_abandoned = survey->arena.failed;
    self->second_look.due_ns = 0;
    chore_start(&self->chore, &survey->job);
}

static void start_if_due(void *data) {
    StallRecorder *self = data;
    if (chore_is_due(&self->chore))
        start_survey(self);
}

static void stop_watching(StallRecorder *self, Watched *watched) {
    free(watched->resources.memory_directory);
    dict_remove(&self->watched, watched);
}

// In the open interval, a second.
static double loss_of(const Timeline *timeline, const Track *track) {
    const Interval *interval = &timeline->intervals[timeline->open];
    Span open = {.first = timeline->open, .end = timeline->open + 1};
    DiskUse use = stalls_use(&track->stalls, interval->start, interval->end, 1);
    double blocked = timeline_sum(timeline, track, open, KIND_BLOCKED + BLOCKED_DISK) +
                     timeline_sum(timeline, track, open, KIND_BLOCKED + BLOCKED_MEMORY);
    return (fmax(blocked, use.of[USE_ASYNC]) + use.of[USE_RECLAIM]) /
           (interval->end - interval->start);
}

static void choose_watched(StallRecorder *self) {
    const Timeline *timeline = self->recorder->timeline;
    for (Watched *each = dict_oldest(&self->watched), *next; each; each = next) {
        next = dict_next(each);
        const Track *track = timeline_track(timeline, each->track_id);
        each->loss = track && track->ended == 0 ? loss_of(timeline, track) : 0;
        if (!(each->loss >= WATCHED_LOSS / 2))
            stop_watching(self, each);
    }
    FOR_EACH_TRACK(track, timeline) {
        double loss = track->ended != 0 ? 0 : loss_of(timeline, track);
        if (!(loss >= WATCHED_LOSS) || dict_get(&self->watched, &track->id, sizeof track->id))
            continue;
        Watched *least = dict_oldest(&self->watched);
        for (Watched *each = least; each; each = dict_next(each))
            least = each->loss < least->loss ? each : least;
        if (least && dict_count(&self->watched) == MAX_WATCHED) {
            if (loss < 2 * least->loss)
                continue;
            stop_watching(self, least);
        }
        Watched *watched = dict_put(&self->watched, &track->id, sizeof track->id, sizeof *watched);
        if (watched)
            *watched = (Watched){.track_id = track->id, .loss = loss};
    }
}

static void discard_row(UNUSED void *data, UNUSED StallKey key, UNUSED const StallRow *row) {
}

void stall_recorder_open(StallRecorder *self, Recorder *recorder) {
    *self = (StallRecorder){.recorder = recorder,
                            .drained = recorder->taken,
                            .chore.pause_factor = PAUSE_FACTOR,
                            .second_look = {.fd = -1, .fire = start_if_due, .data = self}};
    const Context *context = &recorder->runner->context;
    loop_add(context->loop, &self->second_look);
    if (context->stall_counter) // it has counted since it was loaded
        stall_counter_drain(context->stall_counter, discard_row, NULL);
}

void stall_recorder_close(StallRecorder *self) {
    loop_remove(self->recorder->runner->context.loop, &self->second_look);
    chore_abandon(&self->chore);
    for (Watched *oldest; (oldest = dict_oldest(&self->watched));)
        stop_watching(self, oldest);
    dict_clear(&self->watched);
}

static void record_disks(StallRecorder *self, StallCounter *counter) {
    double seconds = self->recorder->taken - self->drained;
    if (disk_recorder_take(self->recorder, counter, seconds) < MAX_STALL_ROWS ||
        self->has_overflowed)
        return;
    self->has_overflowed = true;
    log_warn("more than %d pairs of a cgroup and a disk were in use at once, so findings may miss "
             "the I/O or the OOM kill of the others",
             MAX_STALL_ROWS);
}

void stall_recorder_take(StallRecorder *self) {
    const Context *context = &self->recorder->runner->context;
    if (!context->workloads)
        return;
    if (context->stall_counter)
        record_disks(self, context->stall_counter);
    self->drained = self->recorder->taken;
    choose_watched(self);
    start_if_due(self);
}

static void await_survey(const StallRecorder *self) {
    while (job_is_awaited(self->chore.job))
        loop_turn(self->recorder->runner->context.loop);
}

void stall_recorder_take_now(StallRecorder *self) {
    self->is_for_command = true;
    self->chore.due_ns = 0;
    stall_recorder_take(self);
    await_survey(self);
    self->second_look.due_ns = 0;
}
