// A made-up node for the diagnosis: workloads do what a test says, sampled as the profiles would
// sample them, with a seeded chance. No time passes meanwhile.
#pragma once

#include "exporter/diagnosis/words.h"

// Threads in one stack, from the outermost function on. "libc:NAME" is a function of the C library,
// "kernel:NAME" one of the kernel, and "jit:NAME" one that was compiled at run time.
typedef struct {
    const char *stack;
    double seconds;     // a second
    const char *reason; // for which they sleep, or NULL
    double wakes;       // sleeps that end there, a second
} Activity;

enum { MAX_ACTIVITIES = 12 };

// Requests that it serves, or with `server` makes.
typedef struct {
    double rate;
    double latency;
    const char *server; // a path
    double bytes;       // of each; 100 by default
    double hanging;     // seconds a second
    bool is_unread;
    bool is_unanswered;
    bool is_untimed;
} Exchanges;

// Each figure is per second.
typedef struct {
    Activity activities[MAX_ACTIVITIES];
    double behind_self;
    double behind_system;
    double behind_others;
    const char *culprit; // the path of those others, or NULL if they have no name
    bool has_short_waits;
    double throttled;
    Exchanges exchanges[4];
} Load;

typedef struct {
    Timeline timeline;
    Judge judge;
    uint64_t seed;
    double interval;
    double steal; // of the busy time
    bool has_profiles;
    bool has_requests;
    size_t begun; // findings so far
    Functions functions;
    Dict places;
    Arena arena;
    Buffer sightings;
} MadeUpNode;

// It is closed after the test, or by the next call.
MadeUpNode *node_open(uint64_t seed);

double node_now(const MadeUpNode *node);

// One that was there before the node was opened, if no time has passed; else one that starts now.
// Further labels may be NO_LABELS.
Track *node_add(MadeUpNode *node, const char *path, LabelList labels);

// For the next interval, in the order in which the tracks were added.
void node_feed(MadeUpNode *node, Track *track, const Load *load);

// Ends the interval, and judges.
void node_step(MadeUpNode *node);

// Both, for so many seconds.
void node_run(MadeUpNode *node, Track *track, const Load *load, double seconds);

// They last as long as the test.
const Answer *node_answer(const MadeUpNode *node, const Track *track, double at);
const char *node_words(const MadeUpNode *node, const Track *track);

double node_uniform(MadeUpNode *node);
double node_normal(MadeUpNode *node);

// The same work so many times as often. The first sleep is where it waits for work, and shrinks.
Load load_scaled(const Load *load, double factor);
