// Changes which instances run, as a transaction.
//
// A worker prepares the new instances while the old ones count. If one fails, all are dropped and
// nothing has changed. Otherwise each takes over from its predecessor, within one turn of the loop.
// The first config is no different, except that a collector that fails is let be and tried again,
// after a pause that doubles each time.
#pragma once

#include "collectors/core/runner.h"

// `failure` is NULL on success.
typedef void ReloadCallback(void *data, const Error *failure);

typedef struct {
    Runner *runner;
    struct Transaction *current;
    Watch retry; // of the collectors that have failed
    uint64_t retry_pause_ns;

    // What was asked for, until it is answered.
    Setup *wanted; // until its turn comes
    ReloadCallback *done;
    void *data;
} Reloader;

void reloader_open(Reloader *reloader, Runner *runner);
void reloader_close(Reloader *reloader);

// One at a time. `done` comes once the setup counts or is refused, and may come at once.
void reloader_apply(Reloader *reloader, Setup *setup, ReloadCallback *done, void *data);
