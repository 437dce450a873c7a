// Figures as the sentences have them.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

typedef struct {
    double unix_offset; // the timeline's
    bool hides_functions;
    Arena *arena;
} Wording;

// These take a `wording` from the function that they stand in.
#define SAY(...) arena_printf(wording->arena, __VA_ARGS__)
#define AMOUNT(value) words_of_amount(wording->arena, value)
#define SHARE(value) words_of_share(wording->arena, value)

// Within this factor, a latency or a rate is as before.
#define SAME_SPEED 1.4

// RFC 3339, for a time on the timeline's clock.
const char *words_of_time(const Wording *wording, double time);
const char *words_of_clock(const Wording *wording, double time); // only the time of day

// With as many digits as matter: "0.42", "12.3", "<0.01".
const char *words_of_amount(Arena *arena, double value);
const char *words_of_share(Arena *arena, double share);
const char *words_of_duration(Arena *arena, double seconds);

const char *words_of_latency(const Wording *wording, double seconds);

// With how it compares with the usual one, unless that is NAN.
const char *words_of_latencies(const Wording *wording, double now, double usual);
