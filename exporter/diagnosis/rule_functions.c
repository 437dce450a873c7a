// Whether a function takes more of the CPU for the same work. There are two measures of work, and
// more traffic raises both: the requests, or else the wake-ups; and the time in all other
// functions.
//
// Samples give only shares. Each figure is such a share of the exact counter.
#include "exporter/diagnosis/chance.h"
#include "exporter/diagnosis/rules.h"

#define LEAST_SHARE 0.2 // of the workload's CPU time, that the growth must be
#define GROWTH 1.25     // of the function, beyond what traffic and chance explain
#define ODDS 3.0        // of the function against all others
#define COSTLIER 2.5    // the workload's CPU time for each request or wake-up
#define MORE_TRAFFIC 3.0
#define HOT_SPOT 0.75 // of the samples, in the function itself
#define EXPLAINS 0.67 // of the growth, for a callee to be named in its caller's place
#define FAMILIAR 0.1  // of the baseline's samples or wakings
#define SATURATED 0.9 // CPUs

enum { FEW_SAMPLES = 10 };

// The surprise that is enough for a suspicion, or where the exact counters have the proof.
#define LITTLE_SURPRISE 4.6

typedef struct {
    const Scene *scene;
    const Window *window;
    const Baseline *baseline;
    double usual_cpus;
    double traffic;
    double cost;
    double deviations;    // that are allowed for chance
    bool has_work;        // it usually wakes often enough for that to be a measure
    bool counts_requests; // so `traffic` is exact
} Comparison;

static double usual_share(const Comparison *comparison, const UsualFunction *usual) {
    return comparison->baseline->samples > 0 ? usual->samples / comparison->baseline->samples : 0;
}

// In CPUs.
static double growth_of(const Comparison *comparison, const Tally *tally) {
    UsualFunction usual = baseline_function(comparison->baseline, tally->function);
    const Window *window = comparison->window;
    return window->cpus * tally->samples / window->samples -
           comparison->usual_cpus * usual_share(comparison, &usual) * fmax(comparison->traffic, 1);
}

// Timers wake it too, and a busy thread takes several requests at each wake-up. So requests may
// have risen by more than the wake-ups did.
static double most_traffic(const Comparison *comparison) {
    double traffic = fmax(comparison->traffic, 1);
    return comparison->counts_requests ? traffic : traffic * fmin(traffic, MORE_TRAFFIC);
}

static bool has_outgrown_traffic(const Comparison *comparison, const Tally *tally,
                                 const UsualFunction *usual) {
    const Window *window = comparison->window;
    double least = share_bound(tally->samples, window->samples, -comparison->deviations);
    double most =
        share_bound(usual->samples, comparison->baseline->samples, comparison->deviations);
    return least * window->cpus >=
           GROWTH * most * comparison->usual_cpus * most_traffic(comparison);
}

// The surprise, or 0 if the odds have risen too little.
static double rise_of_share(const Comparison *comparison, const Tally *tally,
                            const UsualFunction *usual) {
    double count = comparison->window->samples;
    double count_before = comparison->baseline->samples;
    double odds = (tally->samples + 0.5) / (count - tally->samples + 0.5);
    double odds_before = (usual->samples + 0.5) / (count_before - usual->samples + 0.5);
    if (odds < fmax(scene_leniency(comparison->scene, CAUSE_FUNCTION) * ODDS, 2) * odds_before)
        return 0;
    return surprise_of_rise(tally->samples, count, usual->samples, count_before);
}

static double innermost_samples(const Window *window, uint64_t id) {
    FOR_EACH (tally, window->tallies)
        if ((*tally)->function->id == id)
            return (*tally)->innermost;
    return 0;
}

// Beside a slower function the others still run, each as often as it does. If the one that has lost
// most is gone, a function has just been renamed, or the workload has gone on to other work.
static bool old_work_goes_on(const Comparison *comparison, const Tally *tally,
                             const UsualFunction *grown) {
    const Window *window = comparison->window;
    const Baseline *baseline = comparison->baseline;
    const UsualFunction *loser = NULL;
    double most = 0;
    FOR_EACH (usual, baseline->functions) {
        if (usual->innermost / baseline->samples <= most)
            continue;
        double lost = usual->innermost / baseline->samples -
                      innermost_samples(window, usual->id) / window->samples;
        if (lost > most) {
            most = lost;
            loser = usual;
        }
    }
    double rest = window->samples - tally->samples;
    if (!loser || loser->role == ROLE_OPAQUE || rest < 2)
        return false;
    double expected = rest * loser->innermost / (baseline->samples - grown->samples);
    return expected < 2 || innermost_samples(window, loser->id) >= fmin(expected, rest) / 4;
}

static bool share_has_risen(const Comparison *comparison, const Tally *tally,
                            const UsualFunction *usual) {
    double needed = comparison->scene->needs_proof
                        ? surprise_needed((double)comparison->window->tallies.count)
                        : LITTLE_SURPRISE;
    if (rise_of_share(comparison, tally, usual) < needed)
        return false;
    bool costs_more = comparison->has_work && comparison->cost >= 1.5;
    return costs_more || old_work_goes_on(comparison, tally, usual);
}

// A request that finds the thread busy causes no wake-up. Once it is saturated, they tell nothing.
static bool work_costs_more(const Comparison *comparison) {
    double cpus = comparison->window->cpus;
    double hidden = cpus < SATURATED ? (1 - fmin(comparison->usual_cpus, cpus)) / (1 - cpus) : 1;
    double needed = fmax(scene_leniency(comparison->scene, CAUSE_FUNCTION) * COSTLIER, 1.5);
    if (comparison->counts_requests)
        return comparison->has_work && comparison->cost >= needed;
    return comparison->has_work && comparison->traffic <= MORE_TRAFFIC &&
           comparison->cost >= needed * hidden * fmax(comparison->traffic, 1);
}

// A light workload has too few samples in its baseline for a test of shares, and a function that
// had most of the time can't gain much. The counters then prove the growth, and samples only place
// it.
static bool explains_the_cost(const Comparison *comparison, const Tally *tally,
                              const UsualFunction *usual) {
    const Window *window = comparison->window;
    const Baseline *baseline = comparison->baseline;
    double rest =
        share_bound(window->samples - tally->samples, window->samples, -comparison->deviations);
    double usual_rest = share_bound(baseline->samples - usual->samples, baseline->samples, 1);
    if (!work_costs_more(comparison) || tally->samples < window->samples / 2)
        return false;
    bool has_risen = rise_of_share(comparison, tally, usual) >= LITTLE_SURPRISE;
    bool was_unknown = usual->samples < FEW_SAMPLES;
    // If the rest has grown too, so may the work, unless it wakes as often as before.
    if (rest * window->cpus > 2 * usual_rest * comparison->usual_cpus)
        return (comparison->counts_requests || comparison->traffic >= 0.7) &&
               (has_risen || (was_unknown && tally->samples >= EXPLAINS * window->samples));
    // With the same mix of functions below it, each wake-up may just bring more work.
    double own = tally->function->role == ROLE_OPAQUE ? tally->samples : tally->innermost;
    return has_risen || own >= HOT_SPOT * window->samples || was_unknown;
}

// Threads wait for their work in it, and it leaves that work to others.
static bool is_dispatcher(const Comparison *comparison, const Tally *tally) {
    const Baseline *baseline = comparison->baseline;
    UsualFunction usual = baseline_function(baseline, tally->function);
    bool sleeps = usual.slept > LEAST_LOSS * baseline->sleeping_seconds;
    bool has_all = usual.samples > 0.98 * baseline->samples && baseline->samples >= 5 * FEW_SAMPLES;
    return (sleeps || has_all) && tally->innermost < tally->samples / 2;
}

static bool has_grown(const Comparison *comparison, const Tally *tally) {
    const Window *window = comparison->window;
    double least = scene_leniency(comparison->scene, CAUSE_FUNCTION) *
                   fmax(LEAST_LOSS, LEAST_SHARE * window->cpus);
    if (tally->function->mark || tally->samples < FEW_SAMPLES ||
        growth_of(comparison, tally) < least)
        return false;
    UsualFunction usual = baseline_function(comparison->baseline, tally->function);
    if (tally->function->role != ROLE_OPAQUE && is_dispatcher(comparison, tally))
        return false;
    // After a restart, what is new may be its loading.
    if (comparison->scene->is_young && usual_share(comparison, &usual) < 0.01 &&
        comparison->traffic < 0.05)
        return false;
    return has_outgrown_traffic(comparison, tally, &usual) &&
           (share_has_risen(comparison, tally, &usual) ||
            explains_the_cost(comparison, tally, &usual));
}

static bool is_better_name(const Tally *tally, const Tally *best) {
    if (tally->function->role != best->function->role)
        return tally->function->role > best->function->role;
    return tally->running_depth / tally->samples < best->running_depth / best->samples;
}

// A function's callers grow with it. The innermost one that has most of the growth says the most.
static const Tally *most_specific(const Comparison *comparison, const Tally *grown) {
    double growth = growth_of(comparison, grown);
    const Tally *best = grown;
    FOR_EACH (entry, comparison->window->tallies) {
        const Tally *tally = *entry;
        double preference = scene_preference(comparison->scene, CAUSE_FUNCTION, tally->function);
        if (tally->function->mark || tally->samples == 0 ||
            growth_of(comparison, tally) * preference < EXPLAINS * growth ||
            is_dispatcher(comparison, tally))
            continue;
        if (preference > 1)
            return tally;
        if (is_better_name(tally, best))
            best = tally;
    }
    return best;
}

static bool has_function(const Sighting *sighting, const void *function) {
    for (size_t i = 0; i < sighting->place->depth; i++)
        if (sighting->place->functions[i] == function)
            return true;
    return false;
}

// Whether the stack belongs to threads that did the workload's usual work. Another is a job in the
// background, which slows nothing unless the CPUs run short.
static bool is_on_usual_path(const Comparison *comparison, const Place *place) {
    const Baseline *baseline = comparison->baseline;
    bool is_known = false;
    for (size_t i = 0; i < place->depth; i++) {
        const Function *function = place->functions[i];
        UsualFunction usual = baseline_function(baseline, function);
        if (function->role == ROLE_LIBRARY || function->is_thread_start)
            continue;
        is_known |= usual.samples > FAMILIAR * baseline->samples ||
                    usual.wakings > FAMILIAR * baseline->wakings;
    }
    return is_known || place->is_truncated || baseline->samples < FEW_SAMPLES;
}

static Finding describe(const Comparison *comparison, const Tally *tally,
                        const Sighting *heaviest) {
    const Window *window = comparison->window;
    UsualFunction usual = baseline_function(comparison->baseline, tally->function);
    double share = tally->samples / window->samples;
    bool knows_share = comparison->baseline->samples >= FEW_SAMPLES;
    Finding finding = {.seconds = growth_of(comparison, tally),
                       .total = share * window->cpus,
                       .share = share,
                       .share_before = knows_share ? usual_share(comparison, &usual) : NAN,
                       .is_change = true,
                       .is_routine = usual.peak_share >= 0.7 * share &&
                                     usual_share(comparison, &usual) < usual.peak_share / 2};
    finding.before = comparison->usual_cpus * (knows_share ? finding.share_before : 1);
    bool is_named = tally->function->role >= ROLE_LIBRARY;
    finding_set_place(&finding, is_named ? tally->function : NULL, heaviest, window->arena);
    return finding;
}

static Doubts doubts_without_finding(const Comparison *comparison) {
    const Window *window = comparison->window;
    if (window->cpus - comparison->usual_cpus < LEAST_LOSS || comparison->cost < COSTLIER)
        return 0;
    if (!comparison->has_work)
        return DOUBT(OTHER_WORK);
    return comparison->counts_requests ? DOUBT(COSTLIER_REQUESTS) : DOUBT(COSTLIER);
}

void rule_functions(const Scene *scene, Opinion *opinion) {
    const Window *window = scene->window;
    const Baseline *baseline = scene->baseline;
    Comparison comparison = {.scene = scene,
                             .window = window,
                             .baseline = baseline,
                             .usual_cpus = baseline_rate(baseline, USUAL_CPUS),
                             .traffic = baseline_traffic(baseline, window),
                             .cost = baseline_cost(baseline, window),
                             .counts_requests = baseline_counts_requests(baseline, window),
                             .deviations = scene->needs_proof ? 3 : 1};
    comparison.has_work =
        baseline_rate(baseline, USUAL_WAKEUPS) >= 2 && comparison.usual_cpus >= 1e-3;
    if (baseline->running_seconds < LEAST_BASELINE_SECONDS || !(comparison.cost >= 0.7))
        return;
    const Tally *grown = NULL;
    FOR_EACH (tally, window->tallies)
        if (has_grown(&comparison, *tally) &&
            (!grown || growth_of(&comparison, *tally) > growth_of(&comparison, grown)))
            grown = *tally;
    const Tally *named = grown ? most_specific(&comparison, grown) : NULL;
    const Sighting *heaviest =
        named ? window_heaviest(SIGHTINGS(window->running), has_function, named->function) : NULL;
    const Finding *findings = opinion->findings;
    bool lacks_cpus = findings[CAUSE_OWN_THREADS].seconds + findings[CAUSE_THROTTLED].seconds > 0;
    if (heaviest && (lacks_cpus || is_on_usual_path(&comparison, heaviest->place)))
        opinion->findings[CAUSE_FUNCTION] = describe(&comparison, named, heaviest);
    else
        opinion->doubts |= heaviest ? DOUBT(OTHER_WORK) : doubts_without_finding(&comparison);
}
