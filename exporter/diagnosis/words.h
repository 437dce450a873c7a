// The sentences of an answer. They are plain UTF-8 text in the arena, with names as they are, so
// each writer escapes them in its own way.
#pragma once

#include "exporter/diagnosis/answer.h"
#include "exporter/diagnosis/figures.h"

typedef VECTOR(const char *) Sentences;

// Whether it is slow, which an answer opens with. NULL unless it serves requests that are timed.
const char *words_of_speed(const Wording *wording, const Answer *answer);

// What is wrong, without since when.
const char *words_of_cause(const Wording *wording, const Finding *finding);

// What is wrong, with its figures and since when; and the next step to take.
const char *words_of_finding(const Wording *wording, const Finding *finding);
const char *words_of_next_step(const Wording *wording, const Finding *finding);

// What couldn't be judged, and why.
const char *words_of_doubt(Doubt doubt);
Sentences words_of_doubts(const Wording *wording, const Answer *answer);

// That it is calm or has ended; its start, its traffic, its use of the CPU, and whom it delays.
Sentences words_of_context(const Wording *wording, const Answer *answer);
