// Why stacks are truncated or lack names: counts for the machine and for each workload, and what to
// do about each reason.
#pragma once

#include "base/dict.h"
#include "collectors/helper/protocol.h"

typedef struct {
    const char *reason; // the label's value
    const char *cause;
    const char *remedy;
} ProblemText;

extern const ProblemText stack_problem_texts[STACK_PROBLEMS];

// A stack counts once for each reason that it has.
typedef struct {
    uint64_t stacks; // all, with problems or without
    uint64_t with[STACK_PROBLEMS];
} ProblemCounts;

// All zeros is an empty one.
typedef struct {
    ProblemCounts unpublished; // the caller resets it
    Dict by_path;
} StackProblems;

// `path` is the workload's, or NULL. Times are on the kernel's clock.
void stack_problems_add(StackProblems *self, const char *path, ProblemSet problems,
                        uint64_t time_ns);

// Of the last 5 to 10 minutes, for a workload and those below it.
ProblemCounts stack_problems_of(const StackProblems *self, const char *path, uint64_t now_ns);

void stack_problems_clear(StackProblems *self);
