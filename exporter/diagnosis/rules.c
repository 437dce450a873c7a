#include "exporter/diagnosis/rules.h"

#include "base/text.h"
#include "collectors/core/workloads/naming.h"

// A blind spot is mentioned if it has this share of the samples, or of the wakings.
#define BLIND_SHARE 0.25
#define BUSY_CPUS 0.05

double scene_preference(const Scene *scene, Cause cause, const Function *function) {
    const Finding *held = scene->held[cause];
    return held && text_equal(held->function, function->name) ? 2 : 1;
}

void finding_set_culprit(Finding *finding, const Track *culprit, Arena *arena) {
    CLEANUP(buffer_free) Buffer text = {0};
    finding->culprit_id = culprit->id;
    finding->culprit = arena_printf(arena, "%s", naming_short_name(culprit->labels, &text) ?: "");
    bool is_address = culprit->path[0] != '/';
    finding->culprit_cgroup = is_address ? NULL : labels_value(culprit->labels, "cgroup");
}

void finding_set_place(Finding *finding, const Function *function, const Sighting *sighting,
                       Arena *arena) {
    finding->function = function ? text_as_utf8(arena, function->name) : NULL;
    finding->stack = sighting ? text_as_utf8(arena, place_fold(sighting->place, arena)) : NULL;
}

const Function *place_own_function(const Place *place) {
    size_t first = place_first_own(place);
    for (size_t i = first; i < place->depth; i++)
        if (place->functions[i]->role == ROLE_OWN && !place_is_trampoline(place, i))
            return place->functions[i];
    bool is_stripped = first < place->depth && place->functions[first]->role == ROLE_STRIPPED;
    return is_stripped ? place->functions[first] : NULL;
}

bool scene_stands_out(const Scene *scene, Cause cause, double lost, double share) {
    double cpus = isnan(scene->window->cpus) ? 0 : scene->window->cpus;
    return lost >= scene_leniency(scene, cause) * fmax(LEAST_LOSS, share * cpus);
}

Finding scene_loss(const Scene *scene, double seconds, double total, UsualRate usual) {
    double before = baseline_rate(scene->baseline, usual);
    return (Finding){.seconds = seconds,
                     .total = total,
                     .before = before,
                     .share = seconds / total,
                     .is_change = total >= WAIT_GROWTH * before};
}

static bool has_reason(const Sighting *sighting, const void *reason) {
    return sighting->place->reason == *(const BlockedReason *)reason;
}

void finding_set_blocked_place(Finding *finding, const Window *window, BlockedReason reason) {
    const Sighting *heaviest = window_heaviest(SIGHTINGS(window->sleeping), has_reason, &reason);
    if (heaviest)
        finding_set_place(finding, place_own_function(heaviest->place), heaviest, window->arena);
}

static Doubts unmeasured(const Window *window) {
    const double *rates = window->usage.rates;
    Doubts doubts = 0;
    if (isnan(rates[KIND_WAITING]))
        doubts |= DOUBT(WAITS_UNMEASURED);
    else if (isnan(rates[KIND_BLOCKED]))
        doubts |= DOUBT(BLOCKED_UNMEASURED);
    if (!window->has_running)
        doubts |= DOUBT(FUNCTIONS_UNMEASURED);
    else if (!window->has_sleeping)
        doubts |= DOUBT(SLEEPS_UNMEASURED);
    return doubts;
}

// Whether an interpreter, or code without a name, lies below all frames of the language's own.
static bool hides_its_function(const Place *place) {
    for (size_t i = 0; i < place->depth; i++) {
        if (place->functions[i]->role == ROLE_OPAQUE)
            return true;
        if (!place->functions[i]->is_native)
            return false;
    }
    return false;
}

// Where a workload can be slow without any sample showing it.
static Doubts blind_spots(const Scene *scene) {
    const Window *window = scene->window;
    const Baseline *baseline = scene->baseline;
    Doubts doubts = 0;
    double truncated = 0;
    double opaque = 0;
    FOR_EACH (sighting, window->running) {
        const Place *place = sighting->place;
        size_t first = place_first_own(place);
        doubts |= place->is_go ? DOUBT(GO) : 0;
        if (first == place->depth)
            truncated += place->is_truncated ? sighting->samples : 0;
        else if (hides_its_function(place))
            opaque += sighting->samples;
    }
    if (window->cpus >= BUSY_CPUS && truncated > BLIND_SHARE * window->samples)
        doubts |= DOUBT(TRUNCATED);
    if (window->cpus >= BUSY_CPUS && opaque > BLIND_SHARE * window->samples)
        doubts |= DOUBT(INTERPRETER);

    double slept = 0;
    double slept_unseen = 0;
    double poll_wakings = 0;
    FOR_EACH (sighting, window->sleeping) {
        const Place *place = sighting->place;
        doubts |= place->is_go ? DOUBT(GO) : 0;
        slept += sighting->seconds;
        if (place->is_truncated && place_first_own(place) == place->depth)
            slept_unseen += sighting->seconds;
        poll_wakings += place->wait == WAIT_POLL ? sighting->wakings : 0;
    }
    if (slept_unseen > BLIND_SHARE * slept)
        doubts |= DOUBT(TRUNCATED);
    bool polls = poll_wakings > fmax(BLIND_SHARE * window->wakings, window->usage.seconds);
    bool has_polled =
        baseline->poll_wakings > fmax(BLIND_SHARE * baseline->wakings, baseline->sleeping_seconds);
    if ((polls || has_polled) && !(doubts & DOUBT(GO)))
        doubts |= DOUBT(EVENT_LOOP);
    return doubts;
}

// A workload that needs more CPU than it gets, because one function grew, is told of the function.
static void fold_symptoms(Opinion *opinion) {
    static const Cause symptoms[] = {CAUSE_OWN_THREADS, CAUSE_SYSTEM, CAUSE_THROTTLED};
    Finding *function = &opinion->findings[CAUSE_FUNCTION];
    for (size_t i = 0; i < ARRAY_SIZE(symptoms) && function->seconds > 0; i++) {
        function->symptoms += opinion->findings[symptoms[i]].seconds;
        opinion->findings[symptoms[i]].seconds = 0;
    }
}

Opinion rules_opinion(const Scene *scene) {
    const Window *window = scene->window;
    Opinion opinion = {.doubts = unmeasured(window) | blind_spots(scene)};
    if (window_is_empty(window))
        return (Opinion){.doubts = DOUBT(NO_THREADS)};
    rule_waits(scene, &opinion);
    rule_functions(scene, &opinion);
    rule_runtimes(scene, &opinion);
    rule_sleeps(scene, &opinion);
    rule_stalls(scene, &opinion);
    fold_symptoms(&opinion);
    rule_requests(scene, &opinion);
    for (Cause cause = 0; cause < CAUSES; cause++) {
        opinion.findings[cause].cause = cause;
        opinion.findings[cause].cpus = window->cpus;
        opinion.findings[cause].traffic = baseline_traffic(scene->baseline, window);
        opinion.findings[cause].counts_requests = baseline_counts_requests(scene->baseline, window);
    }
    return opinion;
}
