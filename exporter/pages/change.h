// What a workload does now that it didn't do before: the function that has grown most between the
// oldest retained samples and the newest. The hottest function can't tell that, and neither can the
// longest sleep, since idle threads sleep too.
#pragma once

#include "exporter/pages/findings.h"

typedef struct {
    const char *function; // NULL if none has grown much
    double now;           // seconds a second, in it and in what it calls
    double before;
    double ago_seconds; // from the one window to the other
} GrownFunction;

// Of a profile whose weights are times; `info` may be NULL.
GrownFunction change_find(Page *page, const Workload *workload, const ProfileInfo *info);
