#include "exporter/diagnosis/judge.h"

#include <ctype.h>

#include "base/text.h"

// From the start of the interval in which a suspicion arose. It is longer than RECENT_SECONDS, so a
// short burst is out of sight by then.
#define CONFIRM_SECONDS 24.0
#define CONFIRM_SYMPTOM_SECONDS 44.0 // while something else may yet turn out to be the cause
#define CONFIRM_ROUTINE_SECONDS 59.0
#define LAPSE_SECONDS 11.0 // without being seen, for a suspicion
#define HOLD_SECONDS 19.0  // and for a finding
#define HOLD_RELAPSE_SECONDS 120.0
#define RELAPSE_SECONDS 600.0

#define START_SECONDS 30.0
#define YOUNG_SECONDS 300.0

static const Baseline no_baseline;

double track_settled(const Track *track) {
    return fmax(track->started != 0 ? track->started + START_SECONDS : 0, track->since);
}

static double now_of(const Timeline *timeline) {
    return timeline->intervals[timeline->open].start;
}

static void free_episode(Episode *episode) {
    free(episode->labels);
    free(episode->latest);
    free(episode->worst);
    free(episode);
}

static void forget_ended(Judge *judge, double before) {
    for (Episode *oldest; (oldest = TAILQ_FIRST(&judge->ended));) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it can't follow TAILQ_REMOVE
        if (judge->ended_count <= MAX_ENDED_FINDINGS && oldest->latest->until >= before)
            return;
        TAILQ_REMOVE(&judge->ended, oldest, link);
        judge->ended_count--;
        free_episode(oldest);
    }
}

static void end_episode(Judge *judge, const Track *track, Cause cause, double until) {
    Episode *episode = track->file->episodes[cause];
    track->file->episodes[cause] = NULL;
    if (episode && episode->confirmed == 0)
        free_episode(episode);
    else if (episode) {
        episode->latest->until = episode->worst->until = until;
        episode->worst->seen = episode->latest->seen;
        track->file->last_ends[cause] = (float)(until - track->since);
        TAILQ_REMOVE(&judge->open, episode, link);
        TAILQ_INSERT_TAIL(&judge->ended, episode, link);
        judge->ended_count++;
        if (judge->on_change)
            judge->on_change(judge->data, episode);
    }
}

static void close_case(void *data, Track *track) {
    Judge *judge = data;
    if (!track->file)
        return;
    for (Cause cause = 0; cause < CAUSES; cause++)
        end_episode(judge, track, cause,
                    track->ended != 0 ? track->ended : now_of(judge->timeline));
    baseline_clear(&track->file->baseline);
    free(track->file);
}

void judge_open(Judge *judge, Timeline *timeline) {
    *judge = (Judge){.timeline = timeline, .predecessors.limit = MAX_ENDED_TRACKS};
    TAILQ_INIT(&judge->open);
    TAILQ_INIT(&judge->ended);
    timeline->on_forget = close_case;
    timeline->data = judge;
}

void judge_close(Judge *judge) {
    forget_ended(judge, INFINITY);
    dict_clear(&judge->predecessors);
}

// Kubernetes ends a pod's name with random parts, which have no vowels: web-7d9c6b5f4-x2x9z.
static size_t stem_length(const char *pod) {
    size_t length = strlen(pod);
    for (int parts = 0; parts < 2; parts++) {
        size_t start = length;
        while (start > 0 && isalnum((unsigned char)pod[start - 1]) &&
               !strchr("aeiou", pod[start - 1]))
            start--;
        if (length - start < 5 || start < 2 || pod[start - 1] != '-')
            break;
        length = start - 1;
    }
    return length;
}

// A container gets a new path each time. False for a workload that keeps its path.
static bool service_of(const Track *track, Buffer *key) {
    const char *container = track->labels ? labels_value(track->labels, "container") : NULL;
    if (!container)
        return false;
    const char *pod = labels_value(track->labels, "pod") ?: "";
    buffer_printf(key, "%s/%.*s/%s", labels_value(track->labels, "namespace") ?: "",
                  (int)stem_length(pod), pod, container);
    return !key->failed;
}

static void bequeath(Judge *judge, const Track *track) {
    CLEANUP(buffer_free) Buffer key = {0};
    if (track->file->baseline.seconds < LEAST_BASELINE_SECONDS || !service_of(track, &key))
        return;
    uint32_t *id = dict_put(&judge->predecessors, key.data, key.length, sizeof *id);
    if (id)
        *id = track->id;
}

// In a rolling update the predecessor ends only after its successor has started.
static void inherit(Judge *judge, const Track *track) {
    CLEANUP(buffer_free) Buffer key = {0};
    if (dict_count(&judge->predecessors) == 0 || !service_of(track, &key))
        return;
    uint32_t *id = dict_get(&judge->predecessors, key.data, key.length);
    Track *predecessor = id ? timeline_track(judge->timeline, *id) : NULL;
    dict_remove(&judge->predecessors, id);
    if (!predecessor || predecessor->ended == 0)
        return;
    SWAP(track->file->baseline, predecessor->file->baseline);
    track->file->life = -1;
    track->file->has_inherited = true;
}

static bool has_grown(const Window *window) {
    const Track *track = window->track;
    double usual = track->file ? baseline_rate(&track->file->baseline, USUAL_CPUS) : NAN;
    if (!track->file || isnan(usual))
        return track->started != 0;
    bool is_young =
        track->started != 0 && now_of(window->timeline) - track->started < YOUNG_SECONDS;
    return (is_young && track->file->life == track->started) || window->cpus > 2 * usual;
}

static bool is_troubled(const Track *track) {
    for (Cause cause = 0; cause < CAUSES && track->file; cause++) {
        const Episode *episode = track->file->episodes[cause];
        if (episode && episode->latest->is_change && !episode->latest->is_fading)
            return true;
    }
    return false;
}

// Against another life's baseline, the start of this one is left out.
static double comparable_from(const Track *track) {
    return track->file->life == track->started ? 0 : track_settled(track);
}

static Opinion ask_rules(const Judge *judge, const Track *track, Span span, bool needs_proof,
                         Arena *arena) {
    const Timeline *timeline = judge->timeline;
    const Case *file = track->file;
    CLEANUP(window_close) Window window = window_open(timeline, track, span, arena);
    bool is_comparable = timeline->intervals[span.first].end > comparable_from(track) &&
                         timeline->intervals[span.first].end > file->baseline.until;
    Scene scene = {.window = &window,
                   .baseline = is_comparable ? &file->baseline : &no_baseline,
                   .is_young =
                       track->started != 0 && now_of(timeline) - track->started < YOUNG_SECONDS,
                   .needs_proof = needs_proof,
                   .has_grown = has_grown,
                   .is_troubled = is_troubled};
    for (Cause cause = 0; cause < CAUSES; cause++)
        if (file->episodes[cause] && file->episodes[cause]->confirmed != 0)
            scene.held[cause] = file->episodes[cause]->latest;
    Opinion opinion = rules_opinion(&scene);
    const Baseline *past = scene.baseline;
    bool lacks_past = (window.has_running && past->running_seconds < LEAST_BASELINE_SECONDS) ||
                      (window.has_sleeping && past->sleeping_seconds < LEAST_BASELINE_SECONDS);
    bool is_starting =
        track->started != 0 && now_of(timeline) < track_settled(track) + RECENT_SECONDS;
    if (lacks_past && !(opinion.doubts & DOUBT(NO_THREADS)))
        opinion.doubts |= is_starting ? DOUBT(STARTING) : DOUBT(TOO_EARLY);
    return opinion;
}

Opinion judge_alone(const Timeline *timeline, const Track *track, Span span, Arena *arena) {
    CLEANUP(window_close) Window window = window_open(timeline, track, span, arena);
    Opinion opinion = rules_opinion(&(Scene){.window = &window,
                                             .baseline = &no_baseline,
                                             .needs_proof = true,
                                             .has_grown = has_grown,
                                             .is_troubled = is_troubled});
    for (Cause cause = 0; cause < CAUSES; cause++) {
        opinion.findings[cause].since = fmax(timeline->intervals[span.first].start, track->since);
        opinion.findings[cause].seen =
            track->ended != 0 ? track->ended : timeline->intervals[span.end - 1].end;
        opinion.findings[cause].until = track->ended;
    }
    return opinion;
}

// It keeps the old figures when memory runs out.
static void update(Episode *episode, Finding finding, double now) {
    finding.since = episode->latest->since;
    finding.seen = now;
    Finding *copy = finding_copy(&finding);
    if (!copy)
        return;
    free(episode->latest);
    episode->latest = copy;
    if (episode->confirmed == 0 || finding.seconds <= episode->worst->seconds ||
        !(copy = finding_copy(copy)))
        return;
    free(episode->worst);
    episode->worst = copy;
}

// NULL when memory runs out.
static Episode *suspect(const Track *track, Finding finding, double since, double now) {
    finding.since = since;
    finding.seen = now;
    Episode *episode = calloc(1, sizeof *episode);
    if (!episode || !(episode->latest = finding_copy(&finding))) {
        free(episode);
        return NULL;
    }
    episode->track_id = track->id;
    return track->file->episodes[finding.cause] = episode;
}

static void confirm(Judge *judge, const Track *track, Episode *episode, double now) {
    labels_free(&episode->labels);
    if (!track->labels || !(episode->labels = labels_copy(track->labels)) ||
        !(episode->worst = finding_copy(episode->latest)))
        return;
    double last_end = track->file->last_ends[episode->latest->cause];
    episode->is_relapse = last_end > 0 && now - track->since - last_end < RELAPSE_SECONDS;
    episode->confirmed = now;
    TAILQ_INSERT_TAIL(&judge->open, episode, link);
    if (judge->on_change)
        judge->on_change(judge->data, episode);
}

static bool is_about_its_function(Cause cause) {
    return cause == CAUSE_FUNCTION || cause == CAUSE_STUCK || cause == CAUSE_GIL;
}

// A finding that names another culprit is another finding. So is one that names another function,
// unless that is only an illustration.
static bool is_same_finding(const Finding *held, const Finding *found) {
    return text_equal(held->culprit, found->culprit) &&
           (!is_about_its_function(held->cause) || text_equal(held->function, found->function));
}

static void take_proof(Judge *judge, const Track *track, Finding proved) {
    double now = now_of(judge->timeline);
    Episode *episode = track->file->episodes[proved.cause];
    if (episode->confirmed != 0 && !is_same_finding(episode->latest, &proved)) {
        bool is_relapse = episode->is_relapse;
        end_episode(judge, track, proved.cause, now);
        if (!(episode = suspect(track, proved, now - RECENT_SECONDS, now)))
            return;
        confirm(judge, track, episode, now);
        episode->is_relapse = is_relapse;
        return;
    }
    // The function is a label of the series, which must not change.
    if (episode->confirmed != 0 && !is_about_its_function(proved.cause)) {
        proved.function = episode->latest->function;
        proved.stack = episode->latest->stack;
    }
    update(episode, proved, now);
    if (episode->confirmed == 0)
        confirm(judge, track, episode, now);
}

static bool has_lasted(const Case *file, const Finding *finding, double now) {
    const Episode *function = file->episodes[CAUSE_FUNCTION];
    double usual_cpus =
        file->baseline.running_seconds > 0 ? baseline_rate(&file->baseline, USUAL_CPUS) : NAN;
    bool costs_more = finding->cpus > 1.5 * fmax(finding->traffic, 1) * usual_cpus;
    bool may_be_symptom =
        finding->cause != CAUSE_FUNCTION && !finding_is_paging(finding) && (function || costs_more);
    double needed = CONFIRM_SECONDS;
    if ((may_be_symptom && !(function && function->confirmed != 0)) ||
        finding->cause == CAUSE_LATENCY)
        needed = CONFIRM_SYMPTOM_SECONDS;
    if (finding->is_routine)
        needed = CONFIRM_ROUTINE_SECONDS;
    return now - finding->since >= needed;
}

// For a cause that the rules see in the last seconds.
static void pursue(Judge *judge, const Track *track, Finding seen, Arena *arena) {
    const Timeline *timeline = judge->timeline;
    double now = now_of(timeline);
    Episode *episode = track->file->episodes[seen.cause];
    if (!episode) {
        suspect(track, seen, fmax(timeline->intervals[timeline->open - 1].start, track->since),
                now);
        return;
    }
    episode->latest->seen = now;
    episode->latest->is_fading = false;
    if (episode->confirmed == 0)
        update(episode, seen, now);
    if (episode->confirmed == 0 && !has_lasted(track->file, episode->latest, now))
        return;
    double seconds = fmin(now - episode->latest->since, MINUTE_SECONDS);
    Span span = timeline_before(timeline, timeline->open, fmax(seconds, RECENT_SECONDS));
    Finding proved = ask_rules(judge, track, span, true, arena).findings[seen.cause];
    if (proved.seconds > 0)
        take_proof(judge, track, proved);
}

// That nothing explains its latency is untrue as soon as something does.
static bool is_superseded(const Case *file, Cause cause) {
    for (Cause other = 0; other < CAUSE_LATENCY && cause == CAUSE_LATENCY; other++) {
        const Episode *episode = file->episodes[other];
        if (episode && episode->confirmed != 0 && episode->latest->is_change)
            return true;
    }
    return false;
}

static void let_lapse(Judge *judge, const Track *track, Cause cause) {
    const Episode *episode = track->file->episodes[cause];
    if (!episode)
        return;
    double now = now_of(judge->timeline);
    double hold = episode->is_relapse ? HOLD_RELAPSE_SECONDS : HOLD_SECONDS;
    episode->latest->is_fading = true;
    if (now - episode->latest->seen > (episode->confirmed != 0 ? hold : LAPSE_SECONDS) ||
        is_superseded(track->file, cause))
        end_episode(judge, track, cause, now);
}

// A workload that loads, or compiles itself, does so at a cost that says nothing of its work later.
static bool has_settled_down(const Baseline *baseline, const Window *window) {
    return baseline->age < YOUNG_SECONDS && baseline_cost(baseline, window) < 1 / 3.0 &&
           window->cpus < 0.7 * baseline_rate(baseline, USUAL_CPUS) &&
           baseline_rate(baseline, USUAL_CPUS) > LEAST_LOSS;
}

static void learn_interval(const Judge *judge, const Track *track, size_t index, Arena *arena) {
    Case *file = track->file;
    const Interval *interval = &judge->timeline->intervals[index];
    if (file->baseline.seconds == 0)
        file->life = track->started;
    if (interval->start < fmax(fmax(track->started, track->since) - 1, file->tainted) ||
        interval->end <= comparable_from(track))
        return;
    CLEANUP(window_close)
    Window window = window_open(judge->timeline, track, (Span){index, index + 1}, arena);
    if (window_is_empty(&window))
        return;
    if (file->life == track->started && !file->has_inherited &&
        has_settled_down(&file->baseline, &window))
        baseline_clear(&file->baseline);
    // A short past in which it had little to do would dilute the one that counts.
    if (file->baseline.age < YOUNG_SECONDS && baseline_traffic(&file->baseline, &window) > 1.5)
        baseline_shrink(&file->baseline, 2 * LEAST_BASELINE_SECONDS);
    baseline_learn(&file->baseline, &window);
}

// What is suspected waits outside the baseline, and is dropped once its samples are about to go. A
// change is accepted after some minutes without proof, and after a day with it.
static void learn(const Judge *judge, const Track *track, Span recent, Arena *arena) {
    const Timeline *timeline = judge->timeline;
    Case *file = track->file;
    double now = now_of(timeline);
    double limit = timeline->intervals[recent.first].start;
    if (file->puzzled == timeline->intervals[timeline->open - 1].start)
        return; // until it is clear whether that lasts
    for (Cause cause = 0; cause < CAUSES; cause++) {
        const Episode *episode = file->episodes[cause];
        if (!episode || !episode->latest->is_change || now - episode->latest->since > KEPT_SECONDS)
            continue;
        double age = now - episode->latest->since;
        if (episode->confirmed != 0 ||
            (age > MINUTE_SECONDS - RECENT_SECONDS && age < YOUNG_SECONDS))
            file->tainted = fmax(file->tainted, episode->latest->seen);
        else if (age < YOUNG_SECONDS)
            limit = fmin(limit, episode->latest->since - RECENT_SECONDS);
    }
    for (size_t i = timeline_index_at(timeline, file->settled); i < recent.first; i++) {
        if (timeline->intervals[i].end > limit)
            break;
        learn_interval(judge, track, i, arena);
        file->settled = timeline->intervals[i].end;
    }
}

// A change that no rule explains stays out of the baseline too, though not for long. One that came
// with more traffic is most likely due to that.
static void note_puzzle(Case *file, const Opinion *opinion, double now) {
    bool is_puzzling =
        opinion->doubts & (DOUBT(COSTLIER) | DOUBT(COSTLIER_REQUESTS) | DOUBT(OTHER_WORK) |
                           DOUBT(MOVED) | DOUBT(LONG_REQUESTS)) &&
        opinion->findings[CAUSE_FUNCTION].traffic <= 1.5;
    if (!is_puzzling)
        file->puzzled = 0;
    else if (file->puzzled == 0)
        file->puzzled = now;
    if (is_puzzling && now > file->puzzled && now - file->puzzled < YOUNG_SECONDS)
        file->tainted = now;
}

static void set_doubts(Track *track, Doubts doubts) {
    if (doubts != track->file->doubts)
        timeline_add(track, KIND_FORMER_DOUBTS, track->file->doubts);
    track->file->doubts = doubts;
}

static void judge_track(Judge *judge, Track *track, Span recent) {
    CLEANUP(arena_free) Arena arena = {0};
    Case *file = track->file;
    double now = now_of(judge->timeline);
    if (!file->has_inherited && track->started != 0 && now - track->started < YOUNG_SECONDS)
        inherit(judge, track);
    learn(judge, track, recent, &arena);
    Opinion opinion = ask_rules(judge, track, recent, false, &arena);
    if (arena.failed)
        return;
    for (Cause cause = 0; cause < CAUSES; cause++) {
        if (opinion.findings[cause].seconds > 0)
            pursue(judge, track, opinion.findings[cause], &arena);
        else
            let_lapse(judge, track, cause);
        const Episode *episode = file->episodes[cause];
        if (episode && episode->confirmed == 0 && episode->latest->seen == now)
            opinion.doubts |= DOUBT(UNCONFIRMED);
    }
    if (now - track->since < RECENT_SECONDS - 1 && !(opinion.doubts & DOUBT(STARTING)))
        opinion.doubts |= DOUBT(TOO_EARLY);
    note_puzzle(file, &opinion, now);
    set_doubts(track, opinion.doubts);
}

static void close_life(Judge *judge, const Track *track) {
    for (Cause cause = 0; cause < CAUSES; cause++)
        end_episode(judge, track, cause, track->ended);
    if (track->file->settled >= track->ended)
        return;
    track->file->settled = track->ended;
    bequeath(judge, track);
}

void judge_all(Judge *judge) {
    const Timeline *timeline = judge->timeline;
    Span recent = timeline_before(timeline, timeline->open, RECENT_SECONDS);
    FOR_EACH_TRACK(track, timeline) {
        if (track->ended != 0 && track->file)
            close_life(judge, track);
        if (track->ended != 0)
            continue;
        if (!track->file && (track->file = calloc(1, sizeof(Case))))
            track->file->doubts = DOUBT(TOO_EARLY);
        if (track->file)
            judge_track(judge, track, recent);
    }
    forget_ended(judge, now_of(timeline) - KEPT_SECONDS);
}
