// Figures as the sentences have them, for the files that make those.
#pragma once

#include "exporter/diagnosis/words.h"

// These take a `wording` from the function that they stand in.
#define SAY(...) arena_printf(wording->arena, __VA_ARGS__)
#define AMOUNT(value) words_of_amount(wording->arena, value)
#define SHARE(value) words_of_share(wording->arena, value)

// Within this factor, a latency or a rate is as before.
#define SAME_SPEED 1.4

const char *words_of_latency(const Wording *wording, double seconds);

// With how it compares with the usual one, unless that is NAN.
const char *words_of_latencies(const Wording *wording, double now, double usual);
