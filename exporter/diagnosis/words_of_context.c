// The sentences around the findings: how fast a workload answers, what couldn't be judged, and the
// rest.
#include "base/text.h"
#include "exporter/diagnosis/words.h"

// For the context: traffic has changed by this factor, and costs the same within that one.
#define OTHER_TRAFFIC 2.0
#define SAME_COST 1.5

#define MANY_UNANSWERED 0.1 // of the requests

static const char *words_of_rate(const Wording *wording, double rate) {
    return SAY("%.*f", rate > 0 && rate < 10 ? 1 : 0, rate);
}

// Where a few long requests make the mean, it would hide what the others take.
static bool is_skewed(Speed speed) {
    return speed_mean(speed) > 3 * speed.typical;
}

static bool is_same_rate(double now, double before) {
    return now < SAME_SPEED * before && before < SAME_SPEED * now;
}

const char *words_of_speed(const Wording *wording, const Answer *answer) {
    Speed now = answer->speed;
    Speed usual = answer->usual_speed;
    bool has_past = usual.requests >= LEAST_REQUEST_RATE;
    if (answer->ended != 0 || !(now.requests >= LEAST_REQUEST_RATE || has_past) ||
        isnan(now.requests) || now.untimed > now.requests)
        return NULL;
    const char *waiting = "";
    if (now.hanging >= 0.5 && now.hanging > 2 * now.seconds)
        waiting = SAY(" Requests that have long waited for an answer: %.0f.", fmax(now.hanging, 1));
    if (now.requests == 0)
        return SAY("It answers no requests, down from %s a second.%s",
                   words_of_rate(wording, usual.requests), waiting);
    const char *latency =
        words_of_latencies(wording, speed_mean(now), has_past ? speed_mean(usual) : NAN);
    if (is_skewed(now) || (has_past && is_skewed(usual)))
        latency = SAY("typically %s, and %s on average",
                      words_of_latencies(wording, now.typical, has_past ? usual.typical : NAN),
                      words_of_latency(wording, speed_mean(now)));
    const char *rate = words_of_rate(wording, now.requests);
    if (now.unanswered >= MANY_UNANSWERED * now.requests)
        return SAY("Of its %s requests a second, %s end without an answer. All in all they take "
                   "%s.%s",
                   rate, words_of_rate(wording, now.unanswered), latency, waiting);
    if (!has_past)
        return SAY("It answers in %s, at %s requests a second.%s", latency, rate, waiting);
    // The baseline soon follows a change of traffic, but stands still during an incident.
    double before = answer->earlier_requests;
    if (!(before >= LEAST_REQUEST_RATE) || is_same_rate(now.requests, before))
        before = usual.requests;
    if (is_same_rate(now.requests, before))
        return SAY("It answers in %s, at the same rate of %s requests a second.%s", latency, rate,
                   waiting);
    return SAY("It answers in %s, at %s requests a second, %s from %s.%s", latency, rate,
               now.requests > before ? "up" : "down", words_of_rate(wording, before), waiting);
}

static const char *const doubt_words[DOUBTS] = {
    [DOUBT_TOO_EARLY] = "It is too early to tell whether its functions or sleeps have changed: "
                        "there is no calm past to compare with yet.",
    [DOUBT_STARTING] = "It has just started, so it is too early to tell whether its functions or "
                       "sleeps have changed.",
    [DOUBT_NO_PAST] = "Whether a function has grown or threads have moved takes a past to compare "
                      "with. Leave the exporter running, and ask /why.",
    [DOUBT_NO_THREADS] = "It has no threads.",
    [DOUBT_WAITS_UNMEASURED] = "Whether it waits isn't measured: that takes --collector.scheduler. "
                               "If that is on, the command doctor says what it lacks.",
    [DOUBT_BLOCKED_UNMEASURED] =
        "Whether it is blocked isn't measured: set collectors.scheduler.blocked: true.",
    [DOUBT_FUNCTIONS_UNMEASURED] = "Whether a function has grown or threads are stuck isn't known: "
                                   "that takes --collector.profile, and its first samples.",
    [DOUBT_SLEEPS_UNMEASURED] = "Whether threads are stuck isn't known: that takes sweeps of the "
                                "off_cpu profile. If this lasts, the command doctor says why.",
    [DOUBT_UNCONFIRMED] = "Something may have changed in the last seconds. It is too early to "
                          "tell; ask again in half a minute.",
    [DOUBT_COSTLIER] = "It takes much more CPU for each wake-up, and no one function explains "
                       "that. It may just take more requests at each.",
    [DOUBT_COSTLIER_REQUESTS] =
        "It takes much more CPU for each request, and no one function explains that.",
    [DOUBT_OTHER_WORK] =
        "It runs more than usual, on work that can't be compared with what it did before.",
    [DOUBT_MOVED] = "Threads sleep in a new place, and may be idle or stuck there. Compare the "
                    "off_cpu flame graph with the window before.",
    [DOUBT_TRUNCATED] =
        "Many of its stacks are truncated, so its functions and sleeps can't all be told apart.",
    [DOUBT_INTERPRETER] = "It runs in an interpreter or in code without names, so its own "
                          "functions can't be told apart.",
    [DOUBT_GO] = "It is a Go program: a goroutine that waits for a lock, a channel or the network "
                 "blocks no thread, so such waits go unseen.",
    [DOUBT_EVENT_LOOP] = "It waits in poll or epoll, as an event loop does. A request that waits "
                         "there for a lock or a server blocks no thread, and goes unseen.",
    [DOUBT_LONG_REQUESTS] = "Some of its requests take longer than usual, or have no answer yet. "
                            "They may be slow, or be long polls or batches.",
    [DOUBT_UNTIMED_REQUESTS] =
        "Timing leaves out some of what it serves, such as HTTP/2, gRPC, streams or short TLS "
        "connections. Whether that is slow isn't known.",
    [DOUBT_UNTIMED_CALLS] = "Timing leaves out some of its calls, such as HTTP/2, gRPC, streams or "
                            "short TLS connections. It may wait for those servers.",
    [DOUBT_DISK_UNTRACED] = "Who else uses its disk isn't known: no request of its own was seen. "
                            "It may be a network file system; or see the log.",
    [DOUBT_MEMORY_UNREAD] = "Whether it pages against a limit isn't known: its memory cgroup has "
                            "yet to be read, or is out of sight.",
    [DOUBT_OOM_KILL] = "What it has lost with the process that was killed isn't measured.",
    [DOUBT_FORGOTTEN] = "Of that time only findings are kept.",
};

const char *words_of_doubt(Doubt doubt) {
    return doubt_words[doubt];
}

Sentences words_of_doubts(const Wording *wording, const Answer *answer) {
    Sentences sentences = {0};
    FOR_EACH (suspicion, answer->suspicions)
        ARENA_APPEND(wording->arena, sentences,
                     SAY("%s That is only since %s, so it is too early to tell whether it lasts.",
                         words_of_cause(wording, *suspicion),
                         words_of_clock(wording, (*suspicion)->since)));
    Doubts doubts = answer->doubts;
    if (answer->suspicions.count > 0 || answer->findings.count > 0)
        doubts &= ~DOUBT(UNCONFIRMED);
    Doubts need_timing = isnan(answer->speed.requests) ? DOUBT(GO) | DOUBT(EVENT_LOOP) : 0;
    for (Doubt doubt = 0; doubt < DOUBTS; doubt++) {
        if (!(doubts >> doubt & 1))
            continue;
        const char *text = doubt_words[doubt];
        if (need_timing >> doubt & 1)
            text = SAY("%s Only timed requests (--collector.requests) can rule that out.", text);
        ARENA_APPEND(wording->arena, sentences, text);
    }
    return sentences;
}

// NULL unless it has changed.
static const char *words_of_traffic(const Wording *wording, const Answer *answer) {
    bool is_timed = answer->earlier_requests >= LEAST_REQUEST_RATE &&
                    answer->speed.untimed <= answer->speed.requests;
    double now = is_timed ? answer->speed.requests : answer->wakeups;
    double before = is_timed ? answer->earlier_requests : answer->earlier_wakeups;
    double factor = (now + 1) / (before + 1);
    if (fabs(now - before) < 5 || !(factor >= OTHER_TRAFFIC || factor <= 1 / OTHER_TRAFFIC))
        return NULL;
    const char *wakes = SAY("wakes %.0f times a second, %s from %.0f", fmax(now, 0),
                            factor > 1 ? "up" : "down", before);
    double cost = answer->cpus / answer->earlier_cpus / factor;
    bool is_suspected = answer->findings.count > 0 || answer->doubts & DOUBT(UNCONFIRMED);
    // words_of_speed tells the rate of requests.
    if (is_suspected || factor < 1 || !(cost <= SAME_COST))
        return is_timed ? NULL : SAY("It %s.", wakes);
    return SAY("It has more work, at %s cost for each%s.",
               cost < 1 / SAME_COST ? "a lower" : "the same",
               is_timed ? "" : SAY(": it %s", wakes));
}

// NULL if it has none with that cause.
static const char *names_of_victims(const Wording *wording, const Answer *answer, Cause cause) {
    CLEANUP(buffer_free) Buffer names = {0};
    FOR_EACH (victim, answer->victims)
        if (victim->cause == cause)
            buffer_add_item(&names, victim->name);
    wording->arena->failed |= names.failed;
    return names.length > 0 ? SAY("%s", buffer_string(&names)) : NULL;
}

static void add_victims(const Wording *wording, const Answer *answer, Sentences *sentences) {
    static const char *const goods[CAUSES] = {
        [CAUSE_NEIGHBOUR] = "the CPU", [CAUSE_MEMORY] = "memory", [CAUSE_DISK] = "the disk"};
    for (Cause cause = 0; cause < CAUSES; cause++) {
        const char *names = goods[cause] ? names_of_victims(wording, answer, cause) : NULL;
        if (names)
            ARENA_APPEND(
                wording->arena, *sentences,
                SAY("It is the cause of others' waits: it takes %s from %s.", goods[cause], names));
    }
    const char *callers = names_of_victims(wording, answer, CAUSE_SERVER);
    if (callers)
        ARENA_APPEND(wording->arena, *sentences, SAY("Others wait for its answers: %s.", callers));
}

Sentences words_of_context(const Wording *wording, const Answer *answer) {
    Sentences sentences = {0};
    Arena *arena = wording->arena;
    add_victims(wording, answer, &sentences);
    if (answer->has_later_figures)
        ARENA_APPEND(arena, sentences, "A finding that still holds has its latest figures.");
    if (answer->oom_kill != 0)
        ARENA_APPEND(arena, sentences,
                     SAY("The kernel killed a process of it for lack of memory at %s.",
                         words_of_clock(wording, answer->oom_kill)));
    if (answer->ended != 0)
        ARENA_APPEND(arena, sentences,
                     SAY("It ended at %s.", words_of_clock(wording, answer->ended)));
    // One that takes the CPU from others waits for them too, which is no finding.
    bool is_calm = answer->state == ANSWER_CALM && answer->victims.count == 0;
    if (is_calm)
        ARENA_APPEND(arena, sentences,
                     "Nothing stands out in its waits, its functions or its sleeps.");
    if (is_calm && answer->baseline_seconds > 0)
        ARENA_APPEND(arena, sentences,
                     SAY("That is against %s of its own past.",
                         words_of_duration(arena, answer->baseline_seconds)));
    if (answer->started != 0 && answer->ended == 0)
        ARENA_APPEND(arena, sentences,
                     SAY("It started at %s.", words_of_clock(wording, answer->started)));
    const char *traffic = words_of_traffic(wording, answer);
    if (traffic)
        ARENA_APPEND(arena, sentences, traffic);
    if (!isnan(answer->cpus) && !(answer->doubts & DOUBT(NO_THREADS)))
        ARENA_APPEND(
            arena, sentences,
            SAY(answer->ended != 0 ? "In its last minute it used %s CPUs." : "It uses %s CPUs.",
                AMOUNT(answer->cpus)));
    return sentences;
}
