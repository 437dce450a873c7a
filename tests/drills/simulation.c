// The diagnosis's error rates, on seeded workloads: how often it alarms about healthy ones, and how
// large a regression must be for it to be found.
#include "support/made_up.h"
#include "support/test.h"

enum { WORKLOADS = 1000, HEALTHY_HOURS = 3, PLANTED = 200, FUNCTIONS = 5 };
enum { STEADY, NOISY, PERIODIC, RISING, FALLING, ON_AND_OFF, SHAPES };

static const char *const functions[FUNCTIONS] = {
    "main;serve;handle;parse", "main;serve;handle;query;plan", "main;serve;handle;query;scan",
    "main;serve;handle;render", "main;serve;reply;libc:send"};

typedef struct {
    Track *track;
    Load load; // at the usual traffic
    int shape;
    double period;
    double drift; // of the cost of its work, as with the clock rate and the caches
    double timers;
    double background; // CPUs
} Service;

static Service services[WORKLOADS];

static double between(MadeUpNode *node, double low, double high) {
    return low * pow(high / low, node_uniform(node));
}

// `share` is that of the first function, or 0 for any.
static Service make_service(MadeUpNode *node, int number, double cpus, double share) {
    Service service = {.track = node_add(node, TEXT("/%d", number), NO_LABELS),
                       .shape = number % SHAPES,
                       .period = between(node, 20, 3600)};
    double requests = between(node, 20, 5000);
    service.timers = number % 3 ? requests * between(node, 0.01, 1) : 0;
    service.background = number % 4 ? cpus * between(node, 0.01, 1) : 0;
    Activity *activities = service.load.activities;
    activities[0] = (Activity){.stack = "main;serve;wait;libc:pthread_cond_wait",
                               .seconds = ceil(20 * cpus) + 2,
                               .reason = "futex",
                               .wakes = requests};
    double weights[FUNCTIONS];
    double sum = 0;
    for (size_t i = 0; i < FUNCTIONS; i++)
        sum += weights[i] = share && i == 0 ? 0 : between(node, 1, 30);
    for (size_t i = 0; i < FUNCTIONS; i++)
        activities[1 + i] =
            (Activity){.stack = functions[i], .seconds = cpus * (1 - share) * weights[i] / sum};
    activities[1].seconds += cpus * share;
    activities[1 + FUNCTIONS] = (Activity){.stack = "main;serve;handle;ask;libc:recv",
                                           .seconds = cpus * between(node, 0.1, 2),
                                           .reason = "network",
                                           .wakes = requests};
    activities[2 + FUNCTIONS] =
        (Activity){.stack = "main;serve;handle;count;libc:pthread_mutex_lock",
                   .seconds = cpus * between(node, 0.001, 0.2),
                   .reason = "futex",
                   .wakes = requests / 20};
    return service;
}

static double traffic_of(MadeUpNode *node, const Service *service, double seconds) {
    double progress = seconds / (HEALTHY_HOURS * 3600);
    double factors[SHAPES] = {[STEADY] = 1,
                              [NOISY] = exp(0.4 * node_normal(node)),
                              [PERIODIC] = exp(sin(2 * M_PI * seconds / service->period)),
                              [RISING] = 0.5 * pow(10, progress),
                              [FALLING] = 5 * pow(0.1, progress),
                              [ON_AND_OFF] =
                                  fmod(seconds, service->period) < service->period / 2 ? 3 : 0.3};
    return factors[service->shape] * exp(0.05 * node_normal(node));
}

static void feed(MadeUpNode *node, Service *service, double traffic) {
    Load load = load_scaled(&service->load, traffic);
    service->drift = 0.95 * service->drift + 0.03 * node_normal(node);
    for (Activity *activity = load.activities + 1; activity->stack; activity++)
        activity->seconds *= exp(service->drift + 0.1 * node_normal(node));
    load.activities[3 + FUNCTIONS] = (Activity){.stack = "libc:start_thread;tick;libc:nanosleep",
                                                .seconds = 1,
                                                .reason = "sleep",
                                                .wakes = service->timers};
    load.activities[4 + FUNCTIONS] =
        (Activity){.stack = "libc:start_thread;tick;expire", .seconds = service->background};
    node_feed(node, service->track, &load);
}

// None in 3,000 hours says, with 95% confidence, that the rate is under one in 1,000.
TEST(healthy_workloads_get_no_finding_in_3000_hours) {
    MadeUpNode *node = node_open(2027);
    for (int i = 0; i < WORKLOADS; i++)
        services[i] = make_service(node, i, between(node, 0.003, 2), 0);
    size_t calm = 0;
    size_t judged = 0;
    for (int seconds = 0; seconds < HEALTHY_HOURS * 3600; seconds += 5) {
        for (Service *service = services; service < services + WORKLOADS; service++) {
            feed(node, service, traffic_of(node, service, seconds));
            calm += service->track->file && service->track->file->doubts == 0;
            judged++;
        }
        size_t begun = node->begun;
        node_step(node);
        const Episode *last = TAILQ_LAST(&node->judge.open, Episodes);
        if (node->begun > begun && begun < 20)
            print_message("at %d s, shape %d: %s", seconds, services[last->track_id - 1].shape,
                          node_words(node, services[last->track_id - 1].track));
    }
    print_message("%zu findings; calm in %.1f%% of the judgements\n", node->begun,
                  100.0 * (double)calm / (double)judged);
    assert_int_equal(node->begun, 0);
    assert_between((double)calm / (double)judged, 0.9, 1);
}

typedef struct {
    double cpus;
    double share;    // of the function, before
    double slowdown; // of that function; or 0
    double stuck;    // seconds a second on the mutex
    double least_found;
} Plant;

// The share of the workloads whose first finding, within 90 s, is the right one.
static double share_found(const Plant *plant) {
    MadeUpNode *node = node_open(7);
    for (int i = 0; i < PLANTED; i++) {
        services[i] = make_service(node, i, plant->cpus, plant->share);
        services[i].shape = i % 2 ? STEADY : NOISY;
    }
    const char *expected = plant->slowdown ? "parse" : "count";
    bool has_answer[PLANTED] = {0};
    int found = 0;
    for (int seconds = 0; seconds < 300 + 90; seconds += 5) {
        for (Service *service = services; service < services + PLANTED; service++) {
            Activity *activities = service->load.activities;
            if (seconds == 300) {
                activities[1].seconds *= plant->slowdown ?: 1;
                activities[2 + FUNCTIONS].seconds += plant->stuck;
            }
            feed(node, service, traffic_of(node, service, seconds));
        }
        node_step(node);
        for (int i = 0; i < PLANTED && seconds >= 300; i++) {
            const Answer *answer = has_answer[i] ? NULL : node_answer(node, services[i].track, 0);
            if (!answer || answer->findings.count == 0)
                continue;
            has_answer[i] = true;
            found += text_equal(answer->findings.items[0]->function, expected);
        }
    }
    return (double)found / PLANTED;
}

TEST(planted_regressions_are_found_within_90_seconds) {
    static const Plant plants[] = {
        {.cpus = 1, .share = 0.1, .slowdown = 10, .least_found = 0.95},
        {.cpus = 1, .share = 0.3, .slowdown = 5, .least_found = 0.95},
        {.cpus = 0.2, .share = 0.3, .slowdown = 5, .least_found = 0.9},
        {.cpus = 0.2, .share = 0.02, .slowdown = 50, .least_found = 0.95},
        {.cpus = 0.02, .share = 0.3, .slowdown = 20, .least_found = 0.95},
        {.cpus = 0.005, .share = 0.8, .slowdown = 30, .least_found = 0.9},
        {.cpus = 0.2, .share = 0.3, .stuck = 0.5, .least_found = 0.95},
    };
    bool is_enough = true;
    for (const Plant *plant = plants; plant < plants + ARRAY_SIZE(plants); plant++) {
        double found = share_found(plant);
        print_message("%g CPUs, a function with %.0f%% takes %g times as long, %g s/s more on a "
                      "mutex: %.0f%% found\n",
                      plant->cpus, 100 * plant->share, plant->slowdown ?: 1, plant->stuck,
                      100 * found);
        is_enough &= found >= plant->least_found;
    }
    assert_true(is_enough);
}

int main(void) {
    return RUN_CASES(CASE(healthy_workloads_get_no_finding_in_3000_hours),
                     CASE(planted_regressions_are_found_within_90_seconds));
}
