#include "exporter/diagnosis/answer.h"

#include "base/nearest.h"
#include "base/text.h"
#include "collectors/core/workloads/naming.h"

#define LATELY_SECONDS 300.0

enum { MAX_WORDS = 8, MAX_VICTIMS = 5, MAX_EARLIER = 10, MAX_HOPS = 4 };

const char *const answer_state_names[ANSWER_STATES] = {[ANSWER_FINDINGS] = "findings",
                                                       [ANSWER_UNKNOWN] = "unknown",
                                                       [ANSWER_CALM] = "calm",
                                                       [ANSWER_ENDED] = "ended"};

const char *name_of(const Labels *labels, Arena *arena) {
    CLEANUP(buffer_free) Buffer text = {0};
    const char *name = naming_short_name(labels, &text);
    arena->failed |= !name;
    return name ? arena_text(arena, name, text.length) : "";
}

void query_add_words(Query *query, const char *utf8, Arena *arena) {
    const char *spaces = " \t\r\n";
    for (const char *rest = utf8;
         *(rest += strspn(rest, spaces)) && query->words.count < MAX_WORDS;) {
        size_t length = strcspn(rest, spaces);
        ARENA_APPEND(arena, query->words, arena_text(arena, rest, length));
        rest += length;
    }
}

static bool is_asked_for(const Query *query, const Labels *labels, Arena *arena) {
    FOR_EACH (label, query->labels)
        if (!text_equal(labels_value(labels, label->name), label->value))
            return false;
    const char *name = query->words.count > 0 ? name_of(labels, arena) : "";
    FOR_EACH (word, query->words)
        if (!strcasestr(name, *word) && !strcasestr(labels_value(labels, "cgroup"), *word))
            return false;
    return true;
}

const char *query_nearest_name(const Judge *judge, const Query *query, Arena *arena) {
    const Label *label =
        query->labels.count > 0 ? &query->labels.items[query->labels.count - 1] : NULL;
    Nearest nearest = {.typed = label ? label->value : query->words.items[0]};
    FOR_EACH_TRACK(track, judge->timeline) {
        if (!track->labels || track->is_outsider)
            continue;
        const char *name =
            label ? labels_value(track->labels, label->name) : name_of(track->labels, arena);
        if (name && strlen(name) < sizeof nearest.name)
            nearest_offer(&nearest, name);
    }
    return nearest.name[0] ? arena_printf(arena, "%s", nearest.name) : NULL;
}

typedef struct {
    const Judge *judge;
    const Query *query;
    Arena *arena;
    double time;
    size_t end; // of the intervals up to that time
    Table by_track;
    Table first_findings; // by track, also of the workloads that aren't asked for
    Answers answers;
} Inquiry;

// NULL when memory runs out.
static Answer *add_answer(Inquiry *inquiry, const Labels *labels, const uint32_t *track_id) {
    Answer *answer = arena_alloc(inquiry->arena, sizeof *answer);
    if (!answer || table_put(&inquiry->by_track, track_id, sizeof *track_id, answer) < 0) {
        inquiry->arena->failed = true;
        return NULL;
    }
    *answer = (Answer){.labels = labels,
                       .name = name_of(labels, inquiry->arena),
                       .root_id = *track_id,
                       .speed.requests = NAN,
                       .usual_speed.requests = NAN,
                       .cpus = NAN,
                       .wakeups = NAN,
                       .earlier_cpus = NAN,
                       .earlier_requests = NAN,
                       .earlier_wakeups = NAN};
    ARENA_APPEND(inquiry->arena, inquiry->answers.answers, answer);
    return answer;
}

static Doubts doubts_then(const Inquiry *inquiry, const Track *track) {
    const Timeline *timeline = inquiry->judge->timeline;
    if (!track->file)
        return DOUBT(TOO_EARLY) | inquiry->query->unmeasured;
    if (!inquiry->answers.is_past)
        return track->file->doubts;
    if (inquiry->time < fmax(timeline->intervals[0].start, track->since))
        return DOUBT(FORGOTTEN);
    Span later = {.first = inquiry->end + 1, .end = timeline->open + 1};
    double former = timeline_first(timeline, track, later, KIND_FORMER_DOUBTS);
    return isnan(former) ? track->file->doubts : (Doubts)former;
}

// The intervals of its last seconds.
static Span last_span(const Inquiry *inquiry, const Answer *answer, double seconds) {
    const Timeline *timeline = inquiry->judge->timeline;
    size_t end = inquiry->end;
    while (answer->ended != 0 && end > 0 && timeline->intervals[end - 1].start >= answer->ended)
        end--;
    return timeline_before(timeline, end, seconds);
}

static void add_context(const Inquiry *inquiry, Answer *answer) {
    const Timeline *timeline = inquiry->judge->timeline;
    const Track *track = answer->track;
    Span span = last_span(inquiry, answer, answer->ended != 0 ? MINUTE_SECONDS : RECENT_SECONDS);
    if (track->started != 0 && inquiry->time >= track->started &&
        inquiry->time - track->started < LATELY_SECONDS)
        answer->started = track->started;
    if (span.end == 0)
        return;
    Usage usage = timeline_usage(timeline, track, span);
    answer->cpus = usage.rates[KIND_CPU];
    answer->wakeups = usage.rates[KIND_WAKEUPS];
    answer->speed = speed_of(&usage);
    if (!track->file || answer->ended != 0)
        return;
    size_t first =
        timeline_index_at(timeline, fmax(inquiry->time - LATELY_SECONDS, track_settled(track)));
    Span earlier = {.first = first, .end = first + span.end - span.first};
    if (earlier.end <= span.first) {
        usage = timeline_usage(timeline, track, earlier);
        answer->earlier_cpus = usage.rates[KIND_CPU];
        answer->earlier_wakeups = usage.rates[KIND_WAKEUPS];
        answer->earlier_requests = usage.rates[KIND_REQUESTS];
    }
    if (inquiry->answers.is_past)
        return;
    answer->baseline_seconds = track->file->baseline.seconds;
    answer->usual_speed = baseline_speed(&track->file->baseline);
    for (Cause cause = CAUSE_THROTTLED; cause < CAUSES; cause++) {
        const Episode *episode = track->file->episodes[cause];
        if (episode && episode->confirmed == 0 && episode->latest->seen == inquiry->time &&
            cause != CAUSE_STUCK && cause != CAUSE_LATENCY)
            ARENA_APPEND(inquiry->arena, answer->suspicions, episode->latest);
    }
}

// For the command, and for the last minute of one that ended before any finding was confirmed.
static void judge_at_once(const Inquiry *inquiry, Answer *answer) {
    const Timeline *timeline = inquiry->judge->timeline;
    Span span = last_span(inquiry, answer, MINUTE_SECONDS);
    if (span.end == 0)
        return;
    Opinion opinion = judge_alone(timeline, answer->track, span, inquiry->arena);
    if (answer->ended == 0)
        answer->doubts = opinion.doubts | (opinion.doubts & DOUBT(NO_THREADS) ? 0 : DOUBT(NO_PAST));
    for (Cause cause = 0; cause < CAUSES; cause++) {
        Finding *copy =
            opinion.findings[cause].seconds > 0 ? arena_alloc(inquiry->arena, sizeof *copy) : NULL;
        if (!copy)
            continue;
        *copy = opinion.findings[cause];
        ARENA_APPEND(inquiry->arena, answer->findings, copy);
    }
}

static void add_tracks(Inquiry *inquiry) {
    FOR_EACH_TRACK(track, inquiry->judge->timeline) {
        bool is_there =
            !inquiry->answers.is_past || track->started == 0 || track->since <= inquiry->time;
        if (!track->labels || track->is_outsider || !is_there ||
            !is_asked_for(inquiry->query, track->labels, inquiry->arena))
            continue;
        Answer *answer = add_answer(inquiry, track->labels, &track->id);
        if (!answer)
            return;
        answer->track = track;
        bool has_ended =
            track->ended != 0 && (!inquiry->answers.is_past || track->ended <= inquiry->time);
        answer->ended = has_ended ? track->ended : 0;
        answer->doubts = has_ended ? 0 : doubts_then(inquiry, track);
    }
}

static void add_victim(Inquiry *inquiry, const Finding *finding, const Labels *victim) {
    Answer *culprit =
        table_get(&inquiry->by_track, &finding->culprit_id, sizeof finding->culprit_id);
    if (culprit && culprit->victims.count < MAX_VICTIMS)
        ARENA_APPEND(inquiry->arena, culprit->victims,
                     (Named){.name = name_of(victim, inquiry->arena),
                             .cgroup = labels_value(victim, "cgroup"),
                             .cause = finding->cause});
}

// A cause comes before what it can bring about, unless that is far larger.
static double weight_of(const Finding *finding) {
    if (finding->cause == CAUSE_FUNCTION || finding_is_paging(finding))
        return 100 * (finding->seconds + finding->symptoms);
    if (finding->cause == CAUSE_LATENCY)
        return 0;
    if (finding->cause == CAUSE_SERVER)
        return 2 * finding->seconds;
    if (finding->cause >= CAUSE_SYSTEM)
        return finding->seconds / 4;
    double weight = finding->cause == CAUSE_STUCK ? finding->seconds : 10 * finding->seconds;
    // One that was there all along hardly explains what is new.
    return finding->is_change || isnan(finding->before) ? weight : weight / 20;
}

static void note_finding(Inquiry *inquiry, const Episode *episode) {
    const Finding *finding = episode->latest->until != 0 ? episode->worst : episode->latest;
    const uint32_t *id = &episode->track_id;
    const Finding *first = table_get(&inquiry->first_findings, id, sizeof *id);
    if (first && weight_of(first) >= weight_of(finding))
        return;
    table_remove(&inquiry->first_findings, id, sizeof *id);
    inquiry->arena->failed |=
        table_put(&inquiry->first_findings, id, sizeof *id, (void *)finding) < 0;
}

static void add_episode(Inquiry *inquiry, const Episode *episode) {
    const Finding *finding = episode->latest;
    Answers *answers = &inquiry->answers;
    Answer *answer = table_get(&inquiry->by_track, &episode->track_id, sizeof episode->track_id);
    double begun = answers->is_past ? finding->since : episode->confirmed;
    bool holds = begun <= inquiry->time &&
                 (finding->until == 0 || (answers->is_past && inquiry->time < finding->until));
    if (holds) {
        add_victim(inquiry, finding, episode->labels);
        note_finding(inquiry, episode);
    }
    if (!answer && !is_asked_for(inquiry->query, episode->labels, inquiry->arena))
        return;
    bool held_at_its_end = answer && answer->ended != 0 && finding->until >= answer->ended;
    if (holds || held_at_its_end) {
        answer = answer ?: add_answer(inquiry, episode->labels, &episode->track_id);
        if (!answer)
            return;
        ARENA_APPEND(inquiry->arena, answer->findings,
                     finding->until != 0 ? episode->worst : finding);
        answer->has_later_figures |=
            finding->until == 0 && finding->seen > inquiry->time + MINUTE_SECONDS;
    } else if (finding->until != 0 && finding->until <= inquiry->time &&
               answers->earlier.count < MAX_EARLIER) {
        ARENA_APPEND(inquiry->arena, answers->earlier, episode);
    }
}

static int heaviest_first(const void *first, const void *second) {
    const Finding *a = *(const Finding *const *)first;
    const Finding *b = *(const Finding *const *)second;
    if (weight_of(a) != weight_of(b))
        return weight_of(a) < weight_of(b) ? 1 : -1;
    return (int)a->cause - (int)b->cause;
}

// Puts a copy in the place of a `server` finding, which leads on to the findings of the servers
// behind. Services can wait for each other in a circle, so none is passed twice.
static void follow_servers(Inquiry *inquiry, Answer *answer, const Finding **link) {
    uint32_t passed[MAX_HOPS + 1] = {answer->root_id};
    size_t hops = 0;
    bool is_first = link == answer->findings.items;
    while (hops < MAX_HOPS && (*link)->cause == CAUSE_SERVER) {
        uint32_t id = (*link)->culprit_id;
        const Finding *next = table_get(&inquiry->first_findings, &id, sizeof id);
        for (size_t i = 0; i <= hops; i++)
            next = passed[i] == id ? NULL : next;
        Finding *copy = next ? arena_alloc(inquiry->arena, sizeof *copy) : NULL;
        if (!copy)
            break;
        *copy = **link;
        copy->next = next;
        *link = copy;
        link = &copy->next;
        passed[++hops] = id;
    }
    if (is_first) {
        answer->root_id = passed[hops];
        answer->hops = hops;
    }
}

static void conclude(Inquiry *inquiry, Answer *answer) {
    bool is_wanted = query_selects(inquiry->query);
    if (inquiry->query->is_alone ||
        (answer->ended != 0 && is_wanted && answer->findings.count == 0))
        judge_at_once(inquiry, answer);
    if (answer->track && (is_wanted || answer->findings.count > 0))
        add_context(inquiry, answer);
    if (answer->findings.count > 0) {
        qsort(answer->findings.items, answer->findings.count, sizeof(Finding *), heaviest_first);
        for (size_t i = answer->findings.count; i-- > 0 && answer->ended == 0;)
            follow_servers(inquiry, answer, &answer->findings.items[i]);
        const Finding *first = answer->findings.items[0];
        answer->severity = (first->seconds + first->symptoms) / (fmax(first->cpus, 0) + LEAST_LOSS);
        // One that has more threads than CPUs comes after those that it delays.
        if (first->cause == CAUSE_OWN_THREADS)
            answer->severity /= 1000;
    }
    double oom_kill = answer->track ? answer->track->stalls.oom_kill : 0;
    if (oom_kill != 0 && oom_kill <= inquiry->time && inquiry->time - oom_kill < LATELY_SECONDS) {
        answer->oom_kill = oom_kill;
        answer->doubts |= answer->ended != 0 ? 0 : DOUBT(OOM_KILL);
    }
    if (answer->ended != 0)
        answer->state = ANSWER_ENDED;
    else if (answer->findings.count > 0)
        answer->state = ANSWER_FINDINGS;
    else
        answer->state = answer->doubts ? ANSWER_UNKNOWN : ANSWER_CALM;
    inquiry->answers.counts[answer->state]++;
    for (Doubt doubt = 0; doubt < DOUBTS && answer->state == ANSWER_UNKNOWN; doubt++)
        inquiry->answers.doubt_counts[doubt] += answer->doubts >> doubt & 1;
}

// A root cause and its victims all count as the worst of them, and so stand together.
static void rank_chains(const Inquiry *inquiry) {
    for (int pass = 0; pass < 2; pass++) {
        FOR_EACH (entry, inquiry->answers.answers) {
            Answer *victim = *entry;
            Answer *root = table_get(&inquiry->by_track, &victim->root_id, sizeof victim->root_id);
            if (root)
                root->severity = victim->severity = fmax(root->severity, victim->severity);
        }
    }
}

static int worst_first(const void *first, const void *second) {
    const Answer *a = *(Answer *const *)first;
    const Answer *b = *(Answer *const *)second;
    if (a->state != b->state)
        return (int)a->state - (int)b->state;
    if (a->ended != b->ended)
        return a->ended < b->ended ? 1 : -1;
    if (a->severity != b->severity)
        return a->severity < b->severity ? 1 : -1;
    if (a->hops != b->hops)
        return a->hops < b->hops ? -1 : 1;
    return strcmp(a->name, b->name);
}

// The command's findings are in no episode.
static void find_victims_at_once(Inquiry *inquiry) {
    FOR_EACH (answer, inquiry->answers.answers)
        FOR_EACH (finding, (*answer)->findings)
            add_victim(inquiry, *finding, (*answer)->labels);
}

Answers answers_for(const Judge *judge, const Query *query, Arena *arena) {
    const Timeline *timeline = judge->timeline;
    double now = timeline->intervals[timeline->open].start;
    Inquiry inquiry = {
        .judge = judge, .query = query, .arena = arena, .time = now, .end = timeline->open};
    Answers *answers = &inquiry.answers;
    answers->is_past = query->at != 0 && query->at < now;
    if (answers->is_past)
        inquiry.time = query->at;
    while (inquiry.end > 0 && timeline->intervals[inquiry.end - 1].end > inquiry.time)
        inquiry.end--;
    Span minute = timeline_before(timeline, inquiry.end, MINUTE_SECONDS);
    answers->until = inquiry.time;
    answers->from = minute.end > 0 ? timeline->intervals[minute.first].start : inquiry.time;

    add_tracks(&inquiry);
    const Episode *episode = NULL;
    TAILQ_FOREACH (episode, &judge->open, link)
        add_episode(&inquiry, episode);
    TAILQ_FOREACH_REVERSE(episode, &judge->ended, Episodes, link)
    add_episode(&inquiry, episode);
    FOR_EACH (answer, answers->answers)
        conclude(&inquiry, *answer);
    if (query->is_alone)
        find_victims_at_once(&inquiry);
    rank_chains(&inquiry);
    table_free(&inquiry.by_track);
    table_free(&inquiry.first_findings);
    if (answers->answers.items)
        qsort(answers->answers.items, answers->answers.count, sizeof(Answer *), worst_first);
    return *answers;
}
