// Whether a workload answers more slowly than usual, and whether a server is to blame.
//
// A long poll can't be told from a slow request. So latency is judged by its geometric mean, which
// a few long requests hardly move, and what long polls would explain as well is only a doubt.
#include "exporter/diagnosis/rules.h"

#define SLOWER 2.0        // the typical request, and a server's calls
#define LEAST_GROWTH 1e-3 // seconds
#define EXPLAINS 0.5      // of the growth, for a server to be blamed
#define POLL_SECONDS 0.1  // a shorter request is no long poll
#define STANDING_SECONDS 5.0
#define LEAST_HANGING 0.5 // requests at a time
#define LARGER 1.5        // in bytes, for requests to be of another kind
#define WORTH_MENTION 0.1 // of the exchanges, that are untimed

enum { LEAST_REQUESTS = 10 };

typedef enum {
    SPEED_UNKNOWN, // it serves too little that is timed
    SPEED_USUAL,
    SPEED_UNCLEAR,
    SPEED_SLOW,
    SPEED_HANGS,
} Verdict;

typedef struct {
    const Scene *scene;
    Speed now;
    Speed usual;
    Verdict verdict;
    double loss; // seconds a second
} Judgement;

// Requests at a time. Those that take long are in both figures.
static double busyness(Speed speed) {
    return fmax(speed.seconds, speed.hanging);
}

static bool has_polls(Speed usual) {
    return speed_mean(usual) >= POLL_SECONDS || speed_mean(usual) > 5 * usual.typical;
}

// Seconds a second. Long polls come and go by chance, and would swamp the growth of the mean.
static double loss_of(Speed now, Speed usual) {
    double slower = has_polls(usual) ? now.requests * (now.typical - usual.typical)
                                     : now.seconds - now.requests * speed_mean(usual);
    return fmax(slower, now.hanging - usual.hanging);
}

// When other traffic ebbs, long polls are what is left, and wait no more than before.
static bool has_only_gone_quiet(Speed now, Speed usual) {
    return has_polls(usual) && now.requests < usual.requests / 1.5 &&
           busyness(now) < 1.5 * busyness(usual);
}

// Whether the usual requests may go on as before, beside new and long ones.
static bool has_only_gained_polls(Speed now, Speed usual) {
    double more = now.requests - usual.requests;
    double each = (now.seconds - usual.seconds) / more;
    if (more <= 0 || each < POLL_SECONDS)
        return false;
    double expected = exp((usual.requests * log(usual.typical) + more * log(each)) / now.requests);
    return now.typical < 1.5 * expected;
}

static Verdict judge_speed(const Scene *scene, Speed now, Speed usual) {
    if (!(usual.requests >= LEAST_REQUEST_RATE) || isnan(now.requests) ||
        now.untimed > now.requests || usual.untimed > usual.requests)
        return SPEED_UNKNOWN;
    bool is_held = scene->held[CAUSE_SERVER] || scene->held[CAUSE_LATENCY];
    double slower = is_held ? 1.5 : SLOWER;
    bool more_hang = now.hanging >= 2 * usual.hanging + LEAST_HANGING;
    bool is_slower = now.typical >= slower * usual.typical &&
                     now.typical - usual.typical >= (slower - 1) * LEAST_GROWTH;
    // Pipelined requests count as one.
    double larger = now.bytes / now.requests / (usual.bytes / usual.requests);
    bool is_batch = larger >= LARGER && now.typical < slower * larger * usual.typical;
    if (is_slower && !is_batch && now.requests * scene->window->usage.seconds >= LEAST_REQUESTS &&
        !has_only_gone_quiet(now, usual) && !has_only_gained_polls(now, usual))
        return SPEED_SLOW;
    if (more_hang && now.requests < usual.requests / 2)
        return SPEED_HANGS;
    double tail = now.seconds - now.requests * fmax(SLOWER * speed_mean(usual), LEAST_GROWTH);
    return is_slower || more_hang || tail >= LEAST_LOSS ? SPEED_UNCLEAR : SPEED_USUAL;
}

// Nobody leaves a long poll unread, and its client is prepared to wait.
static bool surely_hangs(const Judgement *judgement) {
    const double *rates = judgement->scene->window->usage.rates;
    return rates[KIND_UNREAD] >= judgement->now.hanging / 2 || rates[KIND_UNANSWERED] > 0;
}

static bool waits_on_socket(const Finding *stuck) {
    return stuck->seconds > 0 &&
           (stuck->wait == WAIT_READ || stuck->wait == WAIT_SEND || stuck->wait == WAIT_POLL);
}

// Calls aren't tied to requests, and may be long polls themselves. So it takes a second sign.
static bool is_to_blame(const Judgement *judgement, const Track *server, double growth,
                        const Finding *stuck) {
    const Scene *scene = judgement->scene;
    double share = scene_leniency(scene, CAUSE_SERVER) * EXPLAINS;
    if (waits_on_socket(stuck) && growth >= share * stuck->seconds)
        return true;
    if (judgement->verdict == SPEED_USUAL)
        return false;
    // A pool of connections may keep the calls from explaining much.
    if (scene->is_troubled(server))
        return true;
    bool explains = growth >= share * judgement->loss;
    if (judgement->verdict != SPEED_HANGS)
        return judgement->verdict == SPEED_SLOW && explains;
    bool never_hung = judgement->usual.hanging < LEAST_LOSS && judgement->now.hanging >= 1.5;
    return explains && (never_hung || surely_hangs(judgement));
}

static Finding find_server(const Judgement *judgement, const Finding *stuck) {
    const Scene *scene = judgement->scene;
    const Window *window = scene->window;
    const Finding *held = scene->held[CAUSE_SERVER];
    Finding best = {0};
    double most = 0;
    Calls all = window_calls(window);
    FOR_EACH (calls, all) {
        ServerCalls before = baseline_calls(scene->baseline, calls->server);
        double usual = before.seconds / before.count;
        double expected = calls->count * usual;
        // A call that is always open, such as a watch, ends too rarely to be counted.
        if (!(usual < STANDING_SECONDS))
            expected = fmax(expected, before.seconds);
        double growth = calls->seconds - expected;
        double weight = held && held->culprit_id == calls->server->id ? 2 * growth : growth;
        // A server that is new can only be compared by what it does to the requests.
        if (isnan(usual) && judgement->verdict < SPEED_SLOW)
            continue;
        if (calls->server == window->track || weight <= most ||
            growth < scene_leniency(scene, CAUSE_SERVER) * LEAST_LOSS ||
            calls->seconds < (held ? 1.5 : SLOWER) * expected ||
            !is_to_blame(judgement, calls->server, growth, stuck))
            continue;
        most = weight;
        best = (Finding){.seconds = growth,
                         .total = calls->seconds,
                         .before = NAN,
                         .share = NAN,
                         .latency = calls->count > 0 ? calls->seconds / calls->count : NAN,
                         .latency_before = usual,
                         .is_change = true};
        finding_set_culprit(&best, calls->server, window->arena);
    }
    return best;
}

static bool is_explained(const Opinion *opinion) {
    for (Cause cause = 0; cause < CAUSES; cause++) {
        const Finding *finding = &opinion->findings[cause];
        if (finding->seconds > 0 && (finding->is_change || isnan(finding->before)))
            return true;
    }
    return false;
}

static Doubts untimed_traffic(const Window *window, Speed now) {
    double calls = 0;
    Calls all = window_calls(window);
    FOR_EACH (server, all)
        calls += server->count;
    double untimed_calls = window->usage.rates[KIND_UNTIMED_CALLS];
    bool serves =
        now.untimed + now.out_of_turn >= fmax(WORTH_MENTION * now.requests, LEAST_REQUEST_RATE);
    bool asks = untimed_calls >= fmax(WORTH_MENTION * calls, LEAST_REQUEST_RATE);
    return (serves ? DOUBT(UNTIMED_REQUESTS) : 0) | (asks ? DOUBT(UNTIMED_CALLS) : 0);
}

void rule_requests(const Scene *scene, Opinion *opinion) {
    Judgement judgement = {.scene = scene,
                           .now = speed_of(&scene->window->usage),
                           .usual = baseline_speed(scene->baseline)};
    Speed now = judgement.now;
    Speed usual = judgement.usual;
    if (isnan(now.requests))
        return;
    Verdict verdict = judgement.verdict = judge_speed(scene, now, usual);
    judgement.loss = loss_of(now, usual);
    opinion->doubts |= untimed_traffic(scene->window, now);
    const Doubts unseen_waits = DOUBT(GO) | DOUBT(EVENT_LOOP);
    // A health check is answered also while the real work hangs.
    bool works_as_usual =
        verdict == SPEED_USUAL && baseline_counts_requests(scene->baseline, scene->window);
    if (works_as_usual) // so no call, timed or not, holds its requests up
        opinion->doubts &= ~DOUBT(UNTIMED_CALLS);
    if (works_as_usual && !(opinion->doubts & DOUBT(UNTIMED_REQUESTS)))
        opinion->doubts &= ~unseen_waits;

    Finding *stuck = &opinion->findings[CAUSE_STUCK];
    Finding *server = &opinion->findings[CAUSE_SERVER];
    if (!isnan(usual.requests))
        *server = find_server(&judgement, stuck);
    if (server->seconds > 0)
        opinion->doubts &= ~(unseen_waits | DOUBT(MOVED));
    if (waits_on_socket(stuck) && server->seconds >= EXPLAINS * stuck->seconds) {
        server->function = stuck->function;
        server->stack = stuck->stack;
        stuck->seconds = 0;
    }
    if (verdict < SPEED_UNCLEAR || is_explained(opinion))
        return;
    bool is_sure = verdict == SPEED_SLOW || (verdict == SPEED_HANGS && surely_hangs(&judgement));
    if (!is_sure || judgement.loss < scene_leniency(scene, CAUSE_LATENCY) * LEAST_LOSS) {
        opinion->doubts |= DOUBT(LONG_REQUESTS);
        return;
    }
    opinion->findings[CAUSE_LATENCY] =
        (Finding){.seconds = judgement.loss,
                  .total = busyness(now),
                  .before = busyness(usual),
                  .share = NAN,
                  .latency = verdict == SPEED_SLOW ? now.typical : NAN,
                  .latency_before = usual.typical,
                  .is_change = true};
}
