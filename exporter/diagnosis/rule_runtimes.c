// Whether a language's runtime is the cause: it collects garbage, or threads wait for its lock.
// Both go by the marks that the runtime's module puts in the stacks, so they hold for any runtime.
#include "exporter/diagnosis/chance.h"
#include "exporter/diagnosis/rules.h"

#define GC_SHARE 0.2       // of the workload's CPU time
#define GC_GROWTH 2.0      // beyond what traffic and chance explain
#define GC_HEAVY_SHARE 0.4 // is a finding however long it has been so
#define GC_HEAVY_CPUS 0.2

#define GIL_WAIT 0.1       // seconds a second, if that is a change
#define GIL_HEAVY_WAIT 0.5 // in any case
#define GIL_GROWTH 3.0
#define GIL_HELD 0.5      // CPUs. With less, its holder lacks a CPU, which is another finding
#define HOLDER_SHARE 0.33 // of that, for a function to be named

enum { LEAST_SAMPLES = 20 };

static bool has_mark(const Sighting *sighting, const void *mark) {
    return sighting->place->mark == *(const Mark *)mark;
}

// All zeros if no sample has it.
static Tally tally_of_mark(const Window *window, Mark mark) {
    FOR_EACH (tally, window->tallies)
        if ((*tally)->function->mark == mark)
            return **tally;
    return (Tally){0};
}

static Finding judge_collector(const Scene *scene) {
    const Window *window = scene->window;
    const Baseline *baseline = scene->baseline;
    Tally tally = tally_of_mark(window, MARK_GC);
    if (tally.samples < LEAST_SAMPLES / 2.0)
        return (Finding){0};
    double leniency = scene_leniency(scene, CAUSE_GC);
    double deviations = scene->needs_proof ? 3 : 1;
    double share = tally.samples / window->samples;
    double least_share = share_bound(tally.samples, window->samples, -deviations);
    Finding finding = {.total = share * window->cpus, .share = share, .before = NAN};
    if (!(finding.total >= leniency * fmax(LEAST_LOSS, GC_SHARE * window->cpus)))
        return (Finding){0};

    if (baseline->running_seconds >= LEAST_BASELINE_SECONDS) {
        double usual = baseline_function(baseline, tally.function).samples;
        double usual_cpus = baseline_rate(baseline, USUAL_CPUS);
        double traffic = fmax(baseline_traffic(baseline, window), 1);
        double most_share = share_bound(usual, baseline->samples, deviations);
        finding.before = usual_cpus * usual / fmax(baseline->samples, 1);
        // More requests at each wake-up make all grow alike.
        finding.is_change =
            least_share * window->cpus >= GC_GROWTH * most_share * usual_cpus * traffic &&
            least_share * baseline->samples >= 1.25 * usual;
        if (finding.is_change)
            finding.seconds = finding.total - finding.before * traffic;
    }
    if (!finding.is_change && least_share >= leniency * GC_HEAVY_SHARE &&
        finding.total >= leniency * GC_HEAVY_CPUS)
        finding.seconds = finding.total;
    const Sighting *heaviest =
        window_heaviest(SIGHTINGS(window->running), has_mark, &(Mark){MARK_GC});
    finding_set_place(&finding, heaviest ? place_own_function(heaviest->place) : NULL, heaviest,
                      window->arena);
    return finding;
}

// The language's function that holds the lock in that sample, or NULL.
static const Function *holder_in(const Sighting *sighting) {
    const Place *place = sighting->place;
    size_t first = place_first_own(place);
    bool holds = place->has_language && place->mark == MARK_NONE && first < place->depth;
    return holds ? place->functions[first] : NULL;
}

static bool is_held_by(const Sighting *sighting, const void *function) {
    return holder_in(sighting) == function;
}

static double samples_held_by(const Window *window, const Function *function) {
    double samples = 0;
    FOR_EACH (sighting, window->running)
        samples += holder_in(sighting) == function ? sighting->samples : 0;
    return samples;
}

static void name_holder(const Scene *scene, double held_samples, Finding *finding) {
    const Window *window = scene->window;
    const Function *holder = NULL;
    double most = HOLDER_SHARE * held_samples;
    FOR_EACH (tally, window->tallies) {
        const Function *function = (*tally)->function;
        double preference = scene_preference(scene, CAUSE_GIL, function);
        double samples =
            (*tally)->innermost * preference > most ? samples_held_by(window, function) : 0;
        if (samples * preference > most) {
            most = samples * preference;
            holder = function;
            finding->share = samples / held_samples;
        }
    }
    if (holder)
        finding_set_place(finding, holder,
                          window_heaviest(SIGHTINGS(window->running), is_held_by, holder),
                          window->arena);
}

static Finding judge_lock(const Scene *scene) {
    const Window *window = scene->window;
    const Baseline *baseline = scene->baseline;
    Tally tally = tally_of_mark(window, MARK_GIL);
    if (!tally.function)
        return (Finding){0};
    double leniency = scene_leniency(scene, CAUSE_GIL);
    double waits = tally.slept / window->usage.seconds;
    Finding finding = {.seconds = waits, .total = waits, .before = NAN, .share = NAN};
    if (baseline->sleeping_seconds >= LEAST_BASELINE_SECONDS) {
        UsualFunction usual = baseline_function(baseline, tally.function);
        finding.before = usual.slept / baseline->sleeping_seconds;
        finding.is_change = waits >= GIL_GROWTH * finding.before;
        finding.is_routine = usual.peak_sleep >= 0.7 * waits && finding.is_change;
    }
    double wait_samples = 0;
    FOR_EACH (sighting, window->sleeping)
        wait_samples += sighting->place->mark == MARK_GIL ? sighting->samples : 0;
    double held_samples = 0;
    FOR_EACH (sighting, window->running)
        held_samples +=
            holder_in(sighting) || sighting->place->mark == MARK_GC ? sighting->samples : 0;
    if (waits < leniency * (finding.is_change ? GIL_WAIT : GIL_HEAVY_WAIT) ||
        (scene->needs_proof && wait_samples < LEAST_SAMPLES) ||
        !(window->cpus * held_samples / window->samples >= leniency * GIL_HELD))
        return (Finding){0};
    name_holder(scene, held_samples, &finding);
    return finding;
}

// Threads wait for the lock as a symptom of a collector or of an old function that has grown. Code
// that is new and holds the lock is told as that, since it may be another thread's work.
void rule_runtimes(const Scene *scene, Opinion *opinion) {
    Finding *function = &opinion->findings[CAUSE_FUNCTION];
    Finding collector = judge_collector(scene);
    Finding lock = judge_lock(scene);
    bool was_used = function->seconds > 0 && function->share_before >= 0.05;
    if (collector.seconds > 0)
        opinion->findings[CAUSE_GC] = collector;
    if (lock.seconds == 0 || collector.seconds > 0 || was_used)
        return;
    opinion->findings[CAUSE_GIL] = lock;
    if (lock.function)
        *function = (Finding){0};
}
