// The time that a workload loses while it wants to work: for a CPU, under its limit, to the
// hypervisor, or on a lock of the kernel. These are exact counts, and most need no baseline.
#include "exporter/diagnosis/rules.h"

// A loss stands out at LEAST_LOSS, and at these shares of the workload's use of the CPU. Some
// waiting comes with any use, and more with threads that take turns.
#define NEIGHBOUR_SHARE 0.25
#define OWN_SHARE 0.5

#define STEADY_DELAY_SECONDS 250e-6

// For each second that it runs. Such a one is nobody's victim, as when it has a higher weight.
#define HARDLY_WAITS 0.1

#define LEAST_STEAL 0.1 // of the node's busy time

// On any busy node all workloads wait for each other a little, and the more often they wake. So a
// wait that isn't new takes twice as much, and must delay the average wake-up.
static bool wait_stands_out(const Scene *scene, Cause cause, double seconds, double share) {
    const Window *window = scene->window;
    const double *rates = window->usage.rates;
    // Short waits come with every wake-up, and delay nobody much.
    double long_waits = seconds * rates[KIND_LONG_WAITS] / rates[KIND_WAITING];
    double traffic = baseline_traffic(scene->baseline, window);
    double usual = baseline_rate(scene->baseline, USUAL_LONG_WAITS);
    if (traffic < 2 && rates[KIND_LONG_WAITS] >= WAIT_GROWTH * usual)
        return scene_stands_out(scene, cause, long_waits, share);
    return scene_stands_out(scene, cause, long_waits / 2, share) &&
           long_waits >= scene_leniency(scene, cause) * STEADY_DELAY_SECONDS * window->wakeups;
}

// Two that share a CPU wait for each other. The one that takes more is to blame, and a newcomer
// unless it takes far less.
static bool is_to_blame(const Scene *scene, const Track *other) {
    const Window *own = scene->window;
    if (other->is_outsider ||
        timeline_sum(own->timeline, other, own->span, KIND_DELAY + own->track->id) == 0)
        return false;
    CLEANUP(window_close) Window theirs = window_open(own->timeline, other, own->span, own->arena);
    double own_waiting = own->usage.rates[KIND_WAITING] / own->cpus;
    double their_waiting = theirs.usage.rates[KIND_WAITING] / theirs.cpus;
    if (their_waiting < HARDLY_WAITS)
        return false;
    bool has_grown = scene->has_grown(own);
    if (has_grown == scene->has_grown(&theirs))
        return own->cpus >= 1.5 * theirs.cpus;
    if (has_grown)
        return own->cpus >= theirs.cpus / 2;
    return theirs.cpus < own->cpus / 2 && own_waiting < their_waiting;
}

// Returns the part of `behind_others` that isn't the workload's own fault.
static double find_culprit(const Scene *scene, double behind_others, Delay *culprit) {
    const Window *window = scene->window;
    const Finding *held = scene->held[CAUSE_NEIGHBOUR];
    Delays delays = timeline_delays(window->timeline, window->track, window->span,
                                    window->usage.seconds, window->arena);
    double unnamed = behind_others;
    double most = 0;
    FOR_EACH (delay, delays) {
        unnamed -= delay->seconds;
        if (delay->seconds >= LEAST_LOSS / 10 && is_to_blame(scene, delay->culprit)) {
            behind_others -= delay->seconds;
            continue;
        }
        double weight = delay->seconds * (held && held->culprit_id == delay->culprit->id ? 2 : 1);
        if (weight > most) {
            most = weight;
            *culprit = *delay;
        }
    }
    if (most < unnamed / 2)
        *culprit = (Delay){0};
    return behind_others;
}

static void judge_neighbours(const Scene *scene, double behind_others, Finding *finding) {
    double waiting = scene->window->usage.rates[KIND_WAITING];
    if (!wait_stands_out(scene, CAUSE_NEIGHBOUR, behind_others, NEIGHBOUR_SHARE))
        return;
    Delay delay = {0};
    double seconds = find_culprit(scene, behind_others, &delay);
    if (!wait_stands_out(scene, CAUSE_NEIGHBOUR, seconds, NEIGHBOUR_SHARE))
        return;
    *finding = scene_loss(scene, seconds, waiting, USUAL_LONG_WAITS);
    if (!delay.culprit)
        return;
    finding->share = delay.seconds / waiting;
    finding_set_culprit(finding, delay.culprit, scene->window->arena);
}

static void judge_cpu_waits(const Scene *scene, Finding *findings) {
    const double *rates = scene->window->usage.rates;
    double waiting = rates[KIND_WAITING];
    if (!(waiting > 0))
        return;
    double self = rates[KIND_BEHIND_SELF];
    double system = rates[KIND_BEHIND_SYSTEM];
    judge_neighbours(scene, waiting - self - system, &findings[CAUSE_NEIGHBOUR]);
    // Behind a neighbour its threads pile up, and then wait for each other too.
    double explained = 2 * findings[CAUSE_NEIGHBOUR].seconds;
    if (self > explained && wait_stands_out(scene, CAUSE_OWN_THREADS, self, OWN_SHARE))
        findings[CAUSE_OWN_THREADS] = scene_loss(scene, self, waiting, USUAL_LONG_WAITS);
    if (system > waiting / 2 && wait_stands_out(scene, CAUSE_SYSTEM, system, OWN_SHARE))
        findings[CAUSE_SYSTEM] = scene_loss(scene, system, waiting, USUAL_LONG_WAITS);
}

void rule_waits(const Scene *scene, Opinion *opinion) {
    const Window *window = scene->window;
    Finding *findings = opinion->findings;
    judge_cpu_waits(scene, findings);

    double throttled = window->usage.rates[KIND_THROTTLED];
    if (scene_stands_out(scene, CAUSE_THROTTLED, throttled, BLOCKED_SHARE)) {
        findings[CAUSE_THROTTLED] = scene_loss(scene, throttled, throttled, USUAL_THROTTLED);
        // All threads wake at once when the limit lifts.
        if (findings[CAUSE_OWN_THREADS].seconds < throttled)
            findings[CAUSE_OWN_THREADS].seconds = 0;
    }

    // The kernel knows steal only for the node, so its share is taken to hold for all.
    double share = timeline_steal(window->timeline, window->span).share;
    double stolen = share * window->cpus;
    if (share >= scene_leniency(scene, CAUSE_STEAL) * LEAST_STEAL &&
        scene_stands_out(scene, CAUSE_STEAL, stolen, 0))
        findings[CAUSE_STEAL] =
            (Finding){.seconds = stolen, .total = stolen, .before = NAN, .share = share};

    double locked = window->usage.rates[KIND_BLOCKED + BLOCKED_LOCK];
    if (scene_stands_out(scene, CAUSE_LOCK, locked, BLOCKED_SHARE)) {
        findings[CAUSE_LOCK] = scene_loss(scene, locked, locked, USUAL_LOCK);
        finding_set_blocked_place(&findings[CAUSE_LOCK], window, BLOCKED_LOCK);
    }
}
