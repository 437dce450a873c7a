// The sentences of an answer. They are plain UTF-8 text in the arena, with names as they are, so
// each writer escapes them in its own way.
#pragma once

#include "exporter/diagnosis/answer.h"

typedef struct {
    double unix_offset; // the timeline's
    bool hides_functions;
    Arena *arena;
} Wording;

typedef VECTOR(const char *) Sentences;

// Whether it is slow, which an answer opens with. NULL unless it serves requests that are timed.
const char *words_of_speed(const Wording *wording, const Answer *answer);

// What is wrong, without since when.
const char *words_of_cause(const Wording *wording, const Finding *finding);

// What is wrong, with its figures and since when; and the next step to take.
const char *words_of_finding(const Wording *wording, const Finding *finding);
const char *words_of_next_step(const Wording *wording, const Finding *finding);

// What couldn't be judged, and why.
Sentences words_of_doubts(const Wording *wording, const Answer *answer);

// That it is calm or has ended; its start, its traffic, its use of the CPU, and whom it delays.
Sentences words_of_context(const Wording *wording, const Answer *answer);

// RFC 3339, for a time on the timeline's clock.
const char *words_of_time(const Wording *wording, double time);
const char *words_of_clock(const Wording *wording, double time); // only the time of day

// With as many digits as matter: "0.42", "12.3", "<0.01".
const char *words_of_amount(Arena *arena, double value);
const char *words_of_share(Arena *arena, double share);
const char *words_of_duration(Arena *arena, double seconds);
