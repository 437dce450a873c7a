#include "support/made_up.h"

#include "collectors/helper/frame.h"
#include "collectors/linux/bpf/reasons.h"
#include "support/test.h"

#define CPU_HZ 19.0
#define SWEEP_HZ 20.0
#define OPENED 1000.0

static MadeUpNode the_node;

static void close_node(UNUSED void *data) {
    MadeUpNode *node = &the_node;
    if (!node->interval)
        return;
    timeline_close(&node->timeline);
    judge_close(&node->judge);
    functions_forget(&node->functions, INFINITY);
    dict_clear(&node->places);
    arena_free(&node->arena);
    buffer_free(&node->sightings);
    *node = (MadeUpNode){0};
}

static void count_change(void *node, const Episode *episode) {
    ((MadeUpNode *)node)->begun += episode->latest->until == 0;
}

MadeUpNode *node_open(uint64_t seed) {
    MadeUpNode *node = &the_node;
    if (!node->interval)
        test_defer(close_node, NULL);
    close_node(NULL);
    *node = (MadeUpNode){.seed = seed, .interval = 5, .has_profiles = true};
    timeline_open(&node->timeline, OPENED);
    judge_open(&node->judge, &node->timeline);
    node->judge.on_change = count_change;
    node->judge.data = node;
    return node;
}

double node_now(const MadeUpNode *node) {
    return node->timeline.intervals[node->timeline.open].start;
}

Track *node_add(MadeUpNode *node, const char *path, LabelList labels) {
    Track *track = timeline_add_track(&node->timeline, path, node_now(node));
    Label pairs[8] = {{"cgroup", path}};
    size_t count = 1;
    FOR_EACH (label, labels)
        pairs[count++] = *label;
    REQUIRE(track && (track->labels = labels_new((LabelList){pairs, count})));
    track->started = node_now(node) > OPENED ? node_now(node) : 0;
    return track;
}

double node_uniform(MadeUpNode *node) {
    return ((double)(test_random(&node->seed) % 1000000007) + 0.5) / 1000000007;
}

double node_normal(MadeUpNode *node) {
    return sqrt(-2 * log(node_uniform(node))) * cos(2 * M_PI * node_uniform(node));
}

static double poisson(MadeUpNode *node, double mean) {
    if (mean > 30)
        return fmax(round(mean + sqrt(mean) * node_normal(node)), 0);
    double count = 0;
    double limit = exp(-mean);
    double product = node_uniform(node);
    while (product > limit) {
        product *= node_uniform(node);
        count++;
    }
    return count;
}

static const Frame *make_frame(MadeUpNode *node, const char *text) {
    const char *in_libc = text_after(text, "libc:");
    const char *in_kernel = text_after(text, "kernel:");
    const char *generated = text_after(text, "jit:");
    Frame place = {.is_kernel = in_kernel != NULL, .segment_end = !generated && text[0] != '['};
    CLEANUP(buffer_free) Buffer bytes = {0};
    const char *in_python = text_after(text, "py:");
    const char *file = place.segment_end ? "/bin/app" : "[jit]";
    if (in_python)
        frame_write(&bytes, &(Frame){0}, in_python, "/app.py", "");
    else
        frame_write(&bytes, &place, in_libc ?: in_kernel ?: generated ?: text, in_libc ? "/lib/libc.so.6" : file, "");
    void *frame = arena_alloc(&node->arena, bytes.length);
    REQUIRE(frame && !bytes.failed);
    return memcpy(frame, bytes.data, bytes.length);
}

static BlockedReason reason_of(const Activity *activity) {
    BlockedReason reason = 0;
    while (!text_equal(reason_names[reason], activity->reason))
        reason++;
    return reason;
}

static const Place *place_for(MadeUpNode *node, const Activity *activity) {
    const char *key[] = {activity->stack, activity->reason};
    const Place **place = dict_get(&node->places, key, sizeof key);
    if (place)
        return *place;
    size_t count = count_occurrences(activity->stack, ";") + 1;
    Stack *stack = arena_alloc(&node->arena, sizeof *stack + count * sizeof(Frame *));
    REQUIRE(stack && (place = dict_put(&node->places, key, sizeof key, sizeof(Place *))));
    stack->count = count;
    for (const char *rest = activity->stack; count > 0; rest += strcspn(rest, ";") + 1)
        stack->frames[--count] =
            make_frame(node, arena_text(&node->arena, rest, strcspn(rest, ";")));
    const char *reason = activity->reason ? reason_names[reason_of(activity)] : NULL;
    return *place = place_of(&node->functions, stack, reason, 1, &node->arena);
}

static void feed_activity(MadeUpNode *node, Track *track, const Activity *activity) {
    double seconds = activity->seconds * node->interval;
    double wakes = activity->wakes * node->interval;
    timeline_add(track, activity->reason ? KIND_BLOCKED + reason_of(activity) : KIND_CPU, seconds);
    timeline_add(track, KIND_WAKEUPS, wakes);
    timeline_add(track, KIND_TIMER_WAKEUPS, text_equal(activity->reason, "sleep") ? wakes : 0);
    Sighting sighting = {.track_id = track->id, .place = place_for(node, activity)};
    if (activity->reason) {
        // Threads that sleep all the time are found by every sweep.
        double whole = floor(activity->seconds) * node->interval;
        sighting.samples =
            (uint32_t)(whole * SWEEP_HZ + poisson(node, (seconds - whole) * SWEEP_HZ));
        sighting.seconds = (float)(sighting.samples / SWEEP_HZ);
        sighting.wakings = (uint32_t)fmin(sighting.samples, poisson(node, wakes));
    } else {
        sighting.samples = (uint32_t)poisson(node, seconds * CPU_HZ);
        sighting.seconds = (float)(sighting.samples / CPU_HZ);
    }
    if (sighting.samples > 0 && node->has_profiles)
        buffer_add(&node->sightings, &sighting, sizeof sighting);
}

static void feed_exchanges(MadeUpNode *node, Track *track, const Exchanges *exchanges) {
    double count = poisson(node, exchanges->rate * node->interval);
    double hanging = exchanges->hanging * node->interval;
    if (exchanges->is_untimed) {
        timeline_add(track, exchanges->server ? KIND_UNTIMED_CALLS : KIND_UNTIMED_REQUESTS, count);
    } else if (exchanges->server) {
        const Track *server = timeline_find(&node->timeline, exchanges->server);
        REQUIRE(server);
        timeline_add(track, KIND_CALLS + server->id, count);
        timeline_add(track, KIND_CALL_SECONDS + server->id, count * exchanges->latency + hanging);
    } else {
        timeline_add(track, KIND_REQUESTS, count);
        timeline_add(track, KIND_REQUEST_SECONDS, count * exchanges->latency);
        timeline_add(track, KIND_REQUEST_LOGS, count > 0 ? count * log(exchanges->latency) : 0);
        timeline_add(track, KIND_REQUEST_BYTES, count * (exchanges->bytes ?: 100));
        timeline_add(track, KIND_UNANSWERED, exchanges->is_unanswered ? count : 0);
        timeline_add(track, KIND_HANGING, hanging);
        timeline_add(track, KIND_UNREAD, exchanges->is_unread ? hanging : 0);
    }
}

void node_feed(MadeUpNode *node, Track *track, const Load *load) {
    for (size_t i = 0; i < MAX_ACTIVITIES && load->activities[i].stack; i++)
        feed_activity(node, track, &load->activities[i]);
    for (size_t i = 0; i < ARRAY_SIZE(load->exchanges) && node->has_requests; i++)
        feed_exchanges(node, track, &load->exchanges[i]);
    double waiting =
        (load->behind_self + load->behind_system + load->behind_others) * node->interval;
    timeline_add(track, KIND_WAITING, waiting);
    timeline_add(track, KIND_LONG_WAITS, load->has_short_waits ? waiting / 20 : waiting);
    timeline_add(track, KIND_BEHIND_SELF, load->behind_self * node->interval);
    timeline_add(track, KIND_BEHIND_SYSTEM, load->behind_system * node->interval);
    timeline_add(track, KIND_THROTTLED, load->throttled * node->interval);
    const Track *culprit = load->culprit ? timeline_find(&node->timeline, load->culprit) : NULL;
    if (culprit)
        timeline_add(track, KIND_DELAY + culprit->id, load->behind_others * node->interval);
}

void node_step(MadeUpNode *node) {
    Interval *interval = &node->timeline.intervals[node->timeline.open];
    interval->end = interval->start + node->interval;
    interval->measured = KIND_BIT(KIND_CPU) | ~(KIND_BIT(COUNTER_KINDS) - 1);
    if (!node->has_requests)
        interval->measured &= ~(KIND_BIT(KIND_UNTIMED_CALLS + 1) - KIND_BIT(KIND_REQUESTS));
    interval->node = (CpuTimes){.busy_seconds = 1 - node->steal, .stolen_seconds = node->steal};
    interval->has_running = interval->has_sleeping = node->has_profiles;
    Buffer *sightings = &node->sightings;
    if (sightings->length > 0) {
        interval->sightings.items = arena_alloc(&interval->arena, sightings->length);
        REQUIRE(interval->sightings.items && !sightings->failed);
        memcpy(interval->sightings.items, sightings->data, sightings->length);
        interval->sightings.count = sightings->length / sizeof(Sighting);
    }
    sightings->length = 0;
    timeline_end_interval(&node->timeline);
    judge_all(&node->judge);
}

void node_run(MadeUpNode *node, Track *track, const Load *load, double seconds) {
    for (double end = node_now(node) + seconds; node_now(node) < end; node_step(node))
        node_feed(node, track, load);
}

const Answer *node_answer(const MadeUpNode *node, const Track *track, double at) {
    Query query = {.labels = LABELS({"cgroup", track->path}), .at = at};
    Answers answers = answers_for(&node->judge, &query, &test_arena);
    REQUIRE(answers.answers.count == 1);
    return answers.answers.items[0];
}

const char *node_words(const MadeUpNode *node, const Track *track) {
    const Answer *answer = node_answer(node, track, 0);
    Wording wording = {.arena = &test_arena};
    const char *speed = words_of_speed(&wording, answer);
    const char *text = speed ? TEXT("%s\n", speed) : "";
    FOR_EACH (finding, answer->findings)
        text = TEXT("%s%s %s\n", text, words_of_finding(&wording, *finding),
                    words_of_next_step(&wording, *finding));
    Sentences parts[] = {words_of_context(&wording, answer), words_of_doubts(&wording, answer)};
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        FOR_EACH (sentence, parts[i])
            text = TEXT("%s%s\n", text, *sentence);
    return text;
}

Load load_scaled(const Load *load, double factor) {
    Load scaled = *load;
    Activity *idle = NULL;
    double added = 0;
    for (Activity *activity = scaled.activities; activity->stack; activity++) {
        activity->wakes *= factor;
        if (activity->reason && !idle) {
            idle = activity;
            continue;
        }
        added += activity->seconds * (factor - 1);
        activity->seconds *= factor;
    }
    if (idle)
        idle->seconds = fmax(idle->seconds - added, 0);
    return scaled;
}
