// The rules: pure functions from a window and a baseline to findings. Each threshold stands once,
// at the top of its rule's file, and docs/why.md explains them.
#pragma once

#include "exporter/diagnosis/baseline.h"
#include "exporter/diagnosis/finding.h"

// Less than this, in seconds a second, isn't worth a sentence.
#define LEAST_LOSS 0.05

// Being blocked stands out at this share of the workload's use of the CPU.
#define BLOCKED_SHARE 0.1

// A wait that is so many times the usual is a change.
#define WAIT_GROWTH 3.0

typedef struct {
    const Window *window;
    const Baseline *baseline; // empty if there is none, or if the workload is starting
    bool is_young;            // it may still be loading
    // The rules first look for a suspicion, in a few seconds. Only one that lasts has to be proved.
    bool needs_proof;
    // The findings that hold, or NULL. Each needs only half as much to go on, and keeps its culprit
    // and function unless another has twice as much.
    const Finding *held[CAUSES];
    // Whether another workload has just started, or uses much more CPU than is usual for it.
    bool (*has_grown)(const Window *window);
    // Whether another has, or is suspected of, a finding that is new for it.
    bool (*is_troubled)(const Track *track);
} Scene;

// What the rules make of a scene. A finding whose `seconds` is 0 is none. Texts lie in the window's
// arena.
typedef struct {
    Finding findings[CAUSES];
    Doubts doubts;
} Opinion;

// All of the rules below, with the symptoms folded into their cause.
Opinion rules_opinion(const Scene *scene);

void rule_waits(const Scene *scene, Opinion *opinion);
void rule_functions(const Scene *scene, Opinion *opinion);
void rule_runtimes(const Scene *scene, Opinion *opinion); // after rule_functions
void rule_sleeps(const Scene *scene, Opinion *opinion);
void rule_stalls(const Scene *scene, Opinion *opinion);   // after those that find its symptoms
void rule_requests(const Scene *scene, Opinion *opinion); // last, as it weighs what they have found

// What a threshold of that cause is multiplied by.
static inline double scene_leniency(const Scene *scene, Cause cause) {
    return scene->held[cause] ? 0.5 : 1;
}

// Whether a loss reaches LEAST_LOSS, and that share of the workload's use of the CPU.
bool scene_stands_out(const Scene *scene, Cause cause, double lost, double share);

// A finding of so many seconds out of a total, which is compared with that rate.
Finding scene_loss(const Scene *scene, double seconds, double total, UsualRate usual);

// What a function's amount is multiplied by when one is chosen for that cause.
double scene_preference(const Scene *scene, Cause cause, const Function *function);

void finding_set_culprit(Finding *finding, const Track *culprit, Arena *arena);

// Sets the finding's function and stack. Either argument may be NULL.
void finding_set_place(Finding *finding, const Function *function, const Sighting *sighting,
                       Arena *arena);

// Sets them to where it is blocked most for that reason.
void finding_set_blocked_place(Finding *finding, const Window *window, BlockedReason reason);

// The innermost function of the program's own that is worth naming, or NULL.
const Function *place_own_function(const Place *place);
