// A workload's own calm past, as sums. The judge decides what is calm enough to go in. Once it has
// an hour, all sums are halved, so the last hours weigh most.
#pragma once

#include "exporter/diagnosis/window.h"

// With less, nothing is compared.
#define LEAST_BASELINE_SECONDS 14.0

// With fewer a second, a workload's requests say too little.
#define LEAST_REQUEST_RATE 0.5

enum { MAX_BASELINE_FUNCTIONS = 512, MAX_BASELINE_SERVERS = 8 }; // the lightest give way

// The members are those of a Tally.
typedef struct {
    uint64_t id;
    float samples;
    float innermost;
    float slept;
    float wakings;
    float sleeping_depth;
    float idleness;
    // In any one interval.
    float peak_share; // of the samples, at least
    float peak_sleep; // seconds a second
    Role role;
} UsualFunction;

typedef struct {
    uint32_t id; // of its track
    float calls;
    float seconds;
} UsualServer;

// What the rules compare with.
typedef enum {
    USUAL_CPUS,
    USUAL_WAKEUPS,
    USUAL_TIMER_WAKEUPS,
    USUAL_LONG_WAITS,
    USUAL_THROTTLED,
    USUAL_DISK,
    USUAL_IO,
    USUAL_MEMORY,
    USUAL_LOCK,
    USUAL_REQUESTS,
    USUAL_REQUEST_SECONDS,
    USUAL_REQUEST_LOGS,
    USUAL_REQUEST_BYTES,
    USUAL_HANGING,
    USUAL_UNTIMED,
    USUAL_OUT_OF_TURN,
    USUAL_RATES,
} UsualRate;

// All zeros is an empty one.
typedef struct {
    double seconds;
    double age;   // the seconds that ever went in
    double until; // the end of the last interval that went in
    float sums[USUAL_RATES];
    float measured_seconds[USUAL_RATES];
    UsualServer servers[MAX_BASELINE_SERVERS];

    double running_seconds; // that the samples cover
    double sleeping_seconds;
    double samples;
    double wakings;
    double poll_wakings;
    VECTOR(UsualFunction) functions; // by id
} Baseline;

void baseline_learn(Baseline *baseline, const Window *window);

// Makes what it has weigh as much as so many seconds.
void baseline_shrink(Baseline *baseline, double seconds);
void baseline_clear(Baseline *baseline);

// NAN until there is enough of it.
double baseline_rate(const Baseline *baseline, UsualRate rate);

// All zeros for one that it doesn't know.
UsualFunction baseline_function(const Baseline *baseline, const Function *function);

Speed baseline_speed(const Baseline *baseline);

// Its `count` is NAN if no call to that server has ended.
ServerCalls baseline_calls(const Baseline *baseline, const Track *server);

// Whether its requests are the measure of its work. Otherwise its wake-ups are.
bool baseline_counts_requests(const Baseline *baseline, const Window *window);

// How many times as much work as usual it has; 1 if that is unknown, or it hardly ever has any.
double baseline_traffic(const Baseline *baseline, const Window *window);

// The same for its time on the CPU for each request or wake-up; NAN if that is unknown.
double baseline_cost(const Baseline *baseline, const Window *window);
