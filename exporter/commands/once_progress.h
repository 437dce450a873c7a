// Tells someone at a terminal that a long measurement is under way. It writes to stderr, and
// nothing unless that is a terminal with us in its foreground.
#pragma once

#include "base/loop.h"

typedef struct {
    // Set before progress_start: `duration_ns` for the host, or `runs` for a command.
    uint64_t duration_ns;
    uint64_t runs;
    uint64_t run; // that is under way, from 1

    Loop *loop;
    Watch watch;
    uint64_t start_ns;
    bool must_erase;
} ProgressLine;

void progress_start(ProgressLine *progress, Loop *loop);

// Takes one that never started, or has stopped.
void progress_stop(ProgressLine *progress);
