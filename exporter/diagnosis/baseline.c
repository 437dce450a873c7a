#include "exporter/diagnosis/baseline.h"

#include "exporter/diagnosis/chance.h"

#define HALVING_SECONDS 3600.0
#define LEAST_CPUS 1e-4

// Requests are the measure of work if there are so many a second, nearly all are timed, and they
// aren't just the health checks of a program whose work is another.
#define LEAST_WORK_RATE 2.0
#define MOST_UNTIMED 0.1
#define MOST_WAKEUPS_PER_REQUEST 30.0

#define MOSTLY_TIMERS 0.75

// Of the first with at least that id.
static size_t index_of(const Baseline *baseline, uint64_t id) {
    size_t first = 0;
    for (size_t end = baseline->functions.count; first < end;) {
        size_t middle = (first + end) / 2;
        if (baseline->functions.items[middle].id < id)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

UsualFunction baseline_function(const Baseline *baseline, const Function *function) {
    size_t index = index_of(baseline, function->id);
    if (index < baseline->functions.count && baseline->functions.items[index].id == function->id)
        return baseline->functions.items[index];
    return (UsualFunction){0};
}

// Sleeps weigh more, since a place that is forgotten would look new.
static double weight_of(const UsualFunction *usual) {
    return usual->samples + 100 * usual->slept;
}

// Several at once, so that the next ones find room.
static void drop_lightest(Baseline *baseline) {
    double lightest = INFINITY;
    FOR_EACH (usual, baseline->functions)
        lightest = fmin(lightest, weight_of(usual));
    size_t kept = 0;
    FOR_EACH (usual, baseline->functions)
        if (weight_of(usual) > 1.5 * lightest)
            baseline->functions.items[kept++] = *usual;
    baseline->functions.count = kept;
}

// NULL when memory runs out.
static UsualFunction *find_or_add(Baseline *baseline, const Function *function) {
    size_t index = index_of(baseline, function->id);
    if (index < baseline->functions.count && baseline->functions.items[index].id == function->id)
        return &baseline->functions.items[index];
    if (baseline->functions.count == MAX_BASELINE_FUNCTIONS) {
        drop_lightest(baseline);
        index = index_of(baseline, function->id);
    }
    size_t count = baseline->functions.count;
    UsualFunction *items = reallocarray(baseline->functions.items, count + 1, sizeof *items);
    if (!items)
        return NULL;
    baseline->functions.items = items;
    baseline->functions.count++;
    memmove(items + index + 1, items + index, (count - index) * sizeof *items);
    items[index] = (UsualFunction){.id = function->id, .role = function->role};
    return &items[index];
}

static void learn_function(Baseline *baseline, const Window *window, const Tally *tally) {
    UsualFunction *usual = find_or_add(baseline, tally->function);
    if (!usual)
        return;
    usual->samples += (float)tally->samples;
    usual->innermost += (float)tally->innermost;
    usual->slept += (float)tally->slept;
    usual->wakings += (float)tally->wakings;
    usual->sleeping_depth += (float)tally->sleeping_depth;
    usual->idleness += (float)tally->idleness;
    usual->peak_share =
        fmaxf(usual->peak_share, (float)share_bound(tally->samples, window->samples, -2));
    usual->peak_sleep = fmaxf(usual->peak_sleep, (float)(tally->slept / window->usage.seconds));
}

// A long poll has time, and hardly any calls.
static double weight_of_server(const UsualServer *usual) {
    return usual->calls + usual->seconds;
}

// A new server takes the place of the lightest.
static void learn_server(Baseline *baseline, const ServerCalls *calls, double seconds) {
    UsualServer *usual = &baseline->servers[0];
    for (size_t i = 1; i < MAX_BASELINE_SERVERS && usual->id != calls->server->id; i++)
        if (baseline->servers[i].id == calls->server->id ||
            weight_of_server(&baseline->servers[i]) < weight_of_server(usual))
            usual = &baseline->servers[i];
    if (usual->id != calls->server->id)
        *usual = (UsualServer){.id = calls->server->id};
    usual->calls += (float)(calls->count * seconds);
    usual->seconds += (float)(calls->seconds * seconds);
}

void baseline_shrink(Baseline *baseline, double seconds) {
    float factor = (float)fmin(seconds / baseline->seconds, 1);
    double *sums[] = {&baseline->seconds, &baseline->running_seconds, &baseline->sleeping_seconds,
                      &baseline->samples, &baseline->wakings,         &baseline->poll_wakings};
    for (size_t i = 0; i < ARRAY_SIZE(sums); i++)
        *sums[i] *= factor;
    for (UsualRate rate = 0; rate < USUAL_RATES; rate++) {
        baseline->sums[rate] *= factor;
        baseline->measured_seconds[rate] *= factor;
    }
    for (size_t i = 0; i < MAX_BASELINE_SERVERS; i++) {
        baseline->servers[i].calls *= factor;
        baseline->servers[i].seconds *= factor;
    }
    FOR_EACH (usual, baseline->functions) {
        float *parts[] = {&usual->samples,    &usual->innermost,      &usual->slept,
                          &usual->wakings,    &usual->sleeping_depth, &usual->idleness,
                          &usual->peak_share, &usual->peak_sleep};
        for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
            *parts[i] *= factor;
    }
}

void baseline_learn(Baseline *baseline, const Window *window) {
    const double *of = window->usage.rates;
    const double rates[USUAL_RATES] = {[USUAL_CPUS] = window->cpus,
                                       [USUAL_WAKEUPS] = window->wakeups,
                                       [USUAL_TIMER_WAKEUPS] = of[KIND_TIMER_WAKEUPS],
                                       [USUAL_LONG_WAITS] = of[KIND_LONG_WAITS],
                                       [USUAL_THROTTLED] = of[KIND_THROTTLED],
                                       [USUAL_DISK] = window_disk_seconds(window),
                                       [USUAL_IO] = window->disk_use.of[USE_OWN_IO],
                                       [USUAL_MEMORY] = of[KIND_BLOCKED + BLOCKED_MEMORY],
                                       [USUAL_LOCK] = of[KIND_BLOCKED + BLOCKED_LOCK],
                                       [USUAL_REQUESTS] = of[KIND_REQUESTS],
                                       [USUAL_REQUEST_SECONDS] = of[KIND_REQUEST_SECONDS],
                                       [USUAL_REQUEST_LOGS] = of[KIND_REQUEST_LOGS],
                                       [USUAL_REQUEST_BYTES] = of[KIND_REQUEST_BYTES],
                                       [USUAL_HANGING] = of[KIND_HANGING],
                                       [USUAL_UNTIMED] = of[KIND_UNTIMED_REQUESTS],
                                       [USUAL_OUT_OF_TURN] = of[KIND_OUT_OF_TURN]};
    double seconds = window->usage.seconds;
    if (baseline->seconds >= HALVING_SECONDS)
        baseline_shrink(baseline, HALVING_SECONDS / 2);
    baseline->seconds += seconds;
    baseline->age += seconds;
    baseline->until = window->timeline->intervals[window->span.end - 1].end;
    for (UsualRate rate = 0; rate < USUAL_RATES; rate++) {
        if (isnan(rates[rate]))
            continue;
        baseline->sums[rate] += (float)(rates[rate] * seconds);
        baseline->measured_seconds[rate] += (float)seconds;
    }
    baseline->running_seconds += window->has_running ? seconds : 0;
    baseline->sleeping_seconds += window->has_sleeping ? seconds : 0;
    baseline->samples += window->samples;
    baseline->wakings += window->wakings;
    FOR_EACH (sighting, window->sleeping)
        baseline->poll_wakings += sighting->place->wait == WAIT_POLL ? sighting->wakings : 0;
    FOR_EACH (tally, window->tallies)
        learn_function(baseline, window, *tally);
    Calls all = window_calls(window);
    FOR_EACH (calls, all)
        learn_server(baseline, calls, seconds);
}

void baseline_clear(Baseline *baseline) {
    free(baseline->functions.items);
    *baseline = (Baseline){0};
}

double baseline_rate(const Baseline *baseline, UsualRate rate) {
    double seconds = baseline->measured_seconds[rate];
    return seconds >= LEAST_BASELINE_SECONDS ? baseline->sums[rate] / seconds : NAN;
}

Speed baseline_speed(const Baseline *baseline) {
    double requests = baseline_rate(baseline, USUAL_REQUESTS);
    return (Speed){.requests = requests,
                   .seconds = baseline_rate(baseline, USUAL_REQUEST_SECONDS),
                   .typical = exp(baseline_rate(baseline, USUAL_REQUEST_LOGS) / requests),
                   .bytes = baseline_rate(baseline, USUAL_REQUEST_BYTES),
                   .hanging = baseline_rate(baseline, USUAL_HANGING),
                   .untimed = baseline_rate(baseline, USUAL_UNTIMED),
                   .out_of_turn = baseline_rate(baseline, USUAL_OUT_OF_TURN)};
}

ServerCalls baseline_calls(const Baseline *baseline, const Track *server) {
    double seconds = baseline->measured_seconds[USUAL_REQUESTS];
    for (const UsualServer *usual = baseline->servers;
         usual < baseline->servers + MAX_BASELINE_SERVERS; usual++)
        if (usual->id == server->id && seconds > 0)
            return (ServerCalls){.server = server,
                                 .count = usual->calls >= 1 ? usual->calls / seconds : NAN,
                                 .seconds = usual->seconds / seconds};
    return (ServerCalls){.server = server, .count = NAN};
}

static bool is_mostly_timed(Speed speed) {
    return speed.untimed + speed.out_of_turn <= MOST_UNTIMED * speed.requests;
}

bool baseline_counts_requests(const Baseline *baseline, const Window *window) {
    Speed usual = baseline_speed(baseline);
    return usual.requests >= LEAST_WORK_RATE && is_mostly_timed(usual) &&
           is_mostly_timed(speed_of(&window->usage)) &&
           !(baseline_rate(baseline, USUAL_WAKEUPS) > MOST_WAKEUPS_PER_REQUEST * usual.requests);
}

// Pipelined requests count as one, so their bytes count too.
static double traffic_by_requests(Speed now, Speed usual) {
    double traffic = (now.requests + 1) / (usual.requests + 1);
    return usual.bytes > 0 ? fmax(traffic, now.bytes / usual.bytes) : traffic;
}

// Timers are left out, as Go's monitor wakes the more often the busier the program is. Only where
// they are most of its wake-ups do they pace the work.
static double traffic_by_wakeups(const Baseline *baseline, const Window *window) {
    double now = window->wakeups;
    double usual = baseline_rate(baseline, USUAL_WAKEUPS);
    double timers = window->usage.rates[KIND_TIMER_WAKEUPS];
    double usual_timers = baseline_rate(baseline, USUAL_TIMER_WAKEUPS);
    if (usual_timers < MOSTLY_TIMERS * usual && !isnan(timers)) {
        now = fmax(now - timers, 0);
        usual -= usual_timers;
    }
    double traffic = (now + 1) / (usual + 1);
    return isnan(traffic) ? 1 : traffic;
}

double baseline_traffic(const Baseline *baseline, const Window *window) {
    if (baseline_counts_requests(baseline, window))
        return traffic_by_requests(speed_of(&window->usage), baseline_speed(baseline));
    return traffic_by_wakeups(baseline, window);
}

double baseline_cost(const Baseline *baseline, const Window *window) {
    double growth =
        (window->cpus + LEAST_CPUS) / (baseline_rate(baseline, USUAL_CPUS) + LEAST_CPUS);
    return growth / baseline_traffic(baseline, window);
}
