// What a flame graph draws, as JSON: the folded stacks of a window, and of one to compare it with.
// A page fetches it from /workload/stacks?cgroup=PATH&sampler=NAME&last=5m&at=TIME&compare=1, and a
// snapshot holds it.
#pragma once

#include "exporter/pages/page.h"

typedef struct {
    const ProfileInfo *info;
    const char *cgroup;
    const Answer *answer; // or NULL
    double seconds;       // up to the page's moment
    bool compares;
} Flame;

int flame_data_add(Page *page, const Flame *flame, Buffer *out, Error *error);

// The finding whose baseline a comparison uses, or NULL.
const Finding *flame_finding(const Answer *answer);
