// What the diagnosis concludes from made-up requests and calls.
#include "support/made_up.h"
#include "support/test.h"

enum { SEEDS = 5 };

#define RUNS(frames, cpus)                                                                         \
    { .stack = (frames), .seconds = (cpus) }
#define LOOP(rate)                                                                                 \
    .activities = {{"main;loop;libc:epoll_wait", 1, "poll", rate}, RUNS("main;loop;handle", 0.02)}
#define EXCHANGES(...) .exchanges = {__VA_ARGS__}
#define SERVES(each_second, seconds)                                                               \
    { .rate = (each_second), .latency = (seconds) }
#define CALLS(path, each_second, seconds)                                                          \
    { .rate = (each_second), .latency = (seconds), .server = (path) }
#define FRONT(...)                                                                                 \
    { LOOP(100), EXCHANGES(__VA_ARGS__) }
#define HEALTHY FRONT(SERVES(100, 0.002), CALLS("/db", 100, 0.001))
#define IDLE(threads, rate)                                                                        \
    { "main;serve;wait_for_request;libc:recv", threads, "network", rate }

// A minute of one load, and then another. The server /db has no findings of its own.
typedef struct {
    const char *name;
    Load before;
    Load after;
    const char *findings; // their causes and culprits; NULL if there must never be one
    const char *words;    // a part of what is said in the end
} Story;

static const char *findings_of(const MadeUpNode *node, const Track *track) {
    const char *text = NULL;
    const Answer *answer = node_answer(node, track, 0);
    FOR_EACH (finding, answer->findings)
        text = TEXT("%s%s%s%s%s", text ?: "", text ? ", " : "", cause_names[(*finding)->cause],
                    (*finding)->culprit ? " " : "", (*finding)->culprit ?: "");
    return text;
}

static MadeUpNode *open_node(uint64_t seed) {
    MadeUpNode *node = node_open(seed);
    node->has_requests = true;
    return node;
}

static void tell(const Story *story, uint64_t seed) {
    MadeUpNode *node = open_node(seed);
    Track *track = node_add(node, "/service", NO_LABELS);
    node_add(node, "/db", NO_LABELS);
    node_add(node, "10.0.0.7:6379", NO_LABELS);
    node_run(node, track, &story->before, 60);
    const char *first = NULL;
    for (int seconds = 0; seconds < 90; seconds += 5) {
        node_run(node, track, &story->after, 5);
        first = first ?: findings_of(node, track);
    }
    const char *words = node_words(node, track);
    if (!text_equal(first, story->findings) || !text_equal(findings_of(node, track), first) ||
        !strstr(words, story->words))
        FAIL_TEST("%s: %s at first, not %s with '%s'; now:\n%s", story->name, first ?: "none",
                  story->findings ?: "none", story->words, words);
}

#define TELL_ALL(stories)                                                                          \
    for (size_t i = 0; i < ARRAY_SIZE(stories) * SEEDS; i++)                                       \
    tell(&(stories)[i / SEEDS], i + 1)

static const Story incidents[] = {
    {.name = "its server slows down",
     HEALTHY,
     FRONT(SERVES(100, 0.021), CALLS("/db", 100, 0.02)),
     "server /db",
     "It answers in 21 ms, up from 2.0 ms, at the same rate"},
    {.name = "one on another node does",
     FRONT(SERVES(100, 0.002), CALLS("/db", 100, 0.001), CALLS("10.0.0.7:6379", 200, 0.0002)),
     FRONT(SERVES(100, 0.022), CALLS("/db", 100, 0.001), CALLS("10.0.0.7:6379", 200, 0.01)),
     "server 10.0.0.7:6379",
     "Its calls take 10 ms, up from 0.20 ms"},
    {.name = "two of five routes time out",
     HEALTHY,
     FRONT(SERVES(60, 0.002), SERVES(40, 2), CALLS("/db", 60, 0.001), CALLS("/db", 40, 2)),
     "server /db",
     "on average"},
    {.name = "its server hangs, and so do all clients",
     HEALTHY,
     FRONT({.hanging = 4}, {.server = "/db", .hanging = 4}),
     "server /db",
     "It answers no requests, down from"},
    {.name = "beside long polls that make the mean",
     FRONT(SERVES(100, 0.002), {.rate = 0.5, .latency = 20, .hanging = 10}),
     FRONT(SERVES(100, 0.021), {.rate = 0.5, .latency = 20, .hanging = 10}),
     "latency",
     "It answers in typically 2"},
    {.name = "its calls are as fast as ever",
     HEALTHY,
     FRONT(SERVES(100, 0.021), CALLS("/db", 100, 0.001)),
     "latency",
     "typically take 21 ms, up from 2.0 ms, and no wait"},
    {.name = "and there are just more of them",
     HEALTHY,
     FRONT(SERVES(100, 0.021), CALLS("/db", 2000, 0.001)),
     "latency",
     "typically take 21 ms"},
    {.name = "a call that is always open is no reason",
     FRONT(SERVES(100, 0.002), {.server = "/db", .hanging = 1}),
     FRONT(SERVES(100, 0.012), {.server = "/db", .hanging = 1}),
     "latency",
     "typically take 12 ms"},
    {.name = "its calls can't be timed",
     FRONT(SERVES(100, 0.002), {.rate = 50, .server = "/db", .is_untimed = true}),
     FRONT(SERVES(100, 0.021), {.rate = 50, .server = "/db", .is_untimed = true}),
     "latency",
     "It may wait for those servers"},
    {.name = "it doesn't read its requests",
     HEALTHY,
     FRONT({.hanging = 4, .is_unread = true}),
     "latency",
     "Its requests hang"},
    {.name = "its clients give up",
     HEALTHY,
     FRONT({.rate = 0.4, .latency = 10, .hanging = 4, .is_unanswered = true}),
     "latency",
     "no wait, function or server"},
    {.name = "and are not said to be answered",
     HEALTHY,
     FRONT({.rate = 100, .latency = 1, .hanging = 50, .is_unanswered = true}),
     "latency",
     "end without an answer"},
    {.name = "a cause of its own explains it",
     HEALTHY,
     {LOOP(100), EXCHANGES(SERVES(100, 0.021), CALLS("/db", 100, 0.001)), .throttled = 0.6},
     "throttled",
     "It answers in 21 ms"},
    {.name = "threads that only wait for a server aren't stuck",
     {.activities = {IDLE(4, 100),
                     {"main;serve;handle;ask_db;libc:recv", 0.1, "network", 100},
                     RUNS("main;serve;handle", 0.05)},
      EXCHANGES(SERVES(100, 0.002), CALLS("/db", 100, 0.001))},
     {.activities = {IDLE(1.1, 100),
                     {"main;serve;handle;ask_db;libc:recv", 3, "network", 100},
                     RUNS("main;serve;handle", 0.05)},
      EXCHANGES(SERVES(100, 0.031), CALLS("/db", 100, 0.03))},
     "server /db",
     "Its calls in ask_db take 30 ms"},
    {.name = "a slower function saturates its thread, at the same rate of requests",
     {.activities = {IDLE(0.9, 100), RUNS("main;serve;parse", 0.09), RUNS("main;serve;log", 0.01)},
      EXCHANGES(SERVES(100, 0.001))},
     {.activities = {RUNS("main;serve;parse", 0.99), RUNS("main;serve;log", 0.01)},
      EXCHANGES(SERVES(100, 0.05))},
     "function",
     "a query's plan.\n"},
};

TEST(a_slow_workload_is_told_of_its_server_or_that_nothing_explains_it) {
    TELL_ALL(incidents);
}

static const Story controls[] = {
    {.name = "an event loop that answers as ever is calm",
     HEALTHY,
     HEALTHY,
     NULL,
     "Nothing stands out"},
    {.name = "five times the traffic",
     HEALTHY,
     FRONT(SERVES(500, 0.0027), CALLS("/db", 500, 0.0015)),
     NULL,
     "Nothing stands out"},
    {.name = "health checks say nothing of its other work",
     FRONT(SERVES(1, 0.002)),
     FRONT(SERVES(1, 0.002)),
     NULL,
     "as an event loop does"},
    {.name = "no traffic", HEALTHY, {LOOP(0)}, NULL, "Nothing stands out"},
    {.name = "ten times the requests saturate its one function, and wake it no more",
     {.activities = {IDLE(0.9, 100), RUNS("main;serve;parse", 0.1)}, EXCHANGES(SERVES(100, 0.001))},
     {.activities = {RUNS("main;serve;parse", 1)}, EXCHANGES(SERVES(1000, 0.0015))},
     NULL,
     "It has more work, at the same cost for each."},
    {.name = "a long poll begins, through to its server",
     HEALTHY,
     FRONT(SERVES(100, 0.002), {.hanging = 1}, CALLS("/db", 100, 0.001),
           {.server = "/db", .hanging = 1}),
     NULL,
     "or be long polls"},
    {.name = "many short ones do",
     FRONT(SERVES(50, 0.002)),
     FRONT(SERVES(50, 0.002), SERVES(30, 0.3)),
     NULL,
     "or be long polls"},
    {.name = "only the long polls are left",
     FRONT(SERVES(100, 0.002), {.rate = 2, .latency = 5, .hanging = 10}),
     FRONT({.rate = 2, .latency = 5, .hanging = 10}),
     NULL,
     "or be long polls"},
    {.name = "a queue's consumers get less work",
     FRONT(SERVES(20, 0.2)),
     FRONT({.rate = 2, .latency = 2, .hanging = 4}),
     NULL,
     "or be long polls"},
    {.name = "or none", FRONT(SERVES(200, 0.02)), FRONT({.hanging = 4}), NULL, "or be long polls"},
    {.name = "such a consumer",
     FRONT(CALLS("/db", 200, 0.02)),
     FRONT({.server = "/db", .hanging = 4}),
     NULL,
     "event loop"},
    {.name = "clients begin to pipeline",
     FRONT(SERVES(160, 0.002)),
     FRONT({.rate = 10, .latency = 0.032, .bytes = 1600}),
     NULL,
     "or batches"},
    {.name = "a slow server that the requests don't wait for",
     HEALTHY,
     FRONT(SERVES(100, 0.002), CALLS("/db", 100, 0.02)),
     NULL,
     "Nothing stands out"},
    {.name = "most of what it serves is untimed",
     FRONT(SERVES(2, 0.002), {.rate = 100, .is_untimed = true}),
     FRONT(SERVES(2, 0.2), {.rate = 100, .is_untimed = true}),
     NULL,
     "Timing leaves out some of what it serves"},
};

TEST(traffic_long_polls_and_batches_are_no_finding) {
    TELL_ALL(controls);
}

TEST(a_finding_about_another_server_has_its_own_function) {
    static const char *const servers[] = {"/db", "/cache"};
    static const char *const stacks[] = {"main;serve;handle;ask_db;libc:recv",
                                         "main;serve;handle;ask_cache;libc:recv"};
    MadeUpNode *node = open_node(1);
    Track *track = node_add(node, "/service", NO_LABELS);
    for (int i = 0; i < 2; i++)
        node_add(node, servers[i], NO_LABELS);
    for (int slow = -1; slow < 2; slow++) {
        Load load = {.activities = {IDLE(slow < 0 ? 4 : 1.1, 100), RUNS("main;serve;handle", 0.05)},
                     EXCHANGES(SERVES(100, slow < 0 ? 0.003 : 0.032))};
        for (int i = 0; i < 2; i++) {
            double latency = i == slow ? 0.03 : 0.001;
            load.activities[2 + i] = (Activity){stacks[i], 100 * latency, "network", 100};
            load.exchanges[1 + i] = (Exchanges)CALLS(servers[i], 100, latency);
        }
        node_run(node, track, &load, 120);
    }
    assert_string_equal(findings_of(node, track), "server /cache");
    assert_lacks(node_words(node, track), "ask_db");
}

enum { CHAIN = 6 };

// Each calls the next. The last is blocked on the disk, or calls the first.
static MadeUpNode *break_chain(Track **tracks, bool is_circle) {
    MadeUpNode *node = open_node(1);
    for (int i = 0; i < CHAIN; i++)
        tracks[i] = node_add(node, TEXT("/%c", 'a' + i), NO_LABELS);
    Track *other = node_add(node, "/other", NO_LABELS);
    for (int seconds = 0; seconds < 120; seconds += 5) {
        double latency = seconds < 60 ? 0.002 : 0.03;
        for (int i = 0; i < CHAIN; i++) {
            Load load =
                FRONT(SERVES(100, latency), CALLS(tracks[(i + 1) % CHAIN]->path, 100, latency));
            if (i == CHAIN - 1 && !is_circle) {
                load.exchanges[1] = (Exchanges){0};
                load.activities[2] = (Activity){.stack = "main;loop;save;libc:fsync",
                                                .seconds = seconds < 60 ? 0 : 0.2,
                                                .reason = "disk"};
            }
            node_feed(node, tracks[i], &load);
        }
        node_feed(node, other, &(Load){.activities = {RUNS("main;work", 0.02)}, .throttled = 0.5});
        node_step(node);
    }
    return node;
}

TEST(servers_are_followed_for_four_hops_and_the_root_cause_comes_first) {
    Track *tracks[CHAIN];
    MadeUpNode *node = break_chain(tracks, false);
    assert_contains(node_words(node, tracks[3]),
                    "It waits for /e, which waits for /f, which is blocked on the disk. Its calls");
    assert_contains(node_words(node, tracks[1]), "Start with /f,");
    assert_contains(node_words(node, tracks[0]),
                    "which waits for /e, which waits for /f. Its calls");
    assert_contains(node_words(node, tracks[5]), "Others wait for its answers: /e.");
    Answers answers = answers_for(&node->judge, &(Query){0}, &test_arena);
    const char *order = "";
    FOR_EACH (answer, answers.answers)
        order = TEXT("%s%s", order, (*answer)->name);
    assert_string_equal(order, "/f/e/d/c/a/b/other"); // both of those two are four hops from theirs
}

TEST(services_that_wait_in_a_circle_end_the_chain) {
    Track *tracks[CHAIN];
    MadeUpNode *node = break_chain(tracks, true);
    assert_contains(node_words(node, tracks[0]), "which waits for /f. Its calls");
}

int main(void) {
    return RUN_CASES(CASE(a_slow_workload_is_told_of_its_server_or_that_nothing_explains_it),
                     CASE(traffic_long_polls_and_batches_are_no_finding),
                     CASE(a_finding_about_another_server_has_its_own_function),
                     CASE(servers_are_followed_for_four_hops_and_the_root_cause_comes_first),
                     CASE(services_that_wait_in_a_circle_end_the_chain));
}
