// Changes which instances run, as a transaction.
//
// A worker prepares the new instances while the old ones count. If one fails, all are dropped and
// nothing has changed. Otherwise each takes over from its predecessor, within one turn of the loop.
// The first config is no different, except that a collector that fails is let be and tried again.
#pragma once

#include "collectors/core/runner.h"

// `failure` is NULL on success.
typedef void ChangeCallback(void *data, const Error *failure);

typedef struct {
    Runner *runner;
    struct Change *current;
    Watch retry; // of the collectors that have failed

    // What was asked for, until it is answered.
    Setup *wanted; // until its turn comes
    ChangeCallback *done;
    void *data;
} Changes;

void changes_open(Changes *changes, Runner *runner);
void changes_close(Changes *changes);

// One at a time. `done` comes once the setup counts or is refused, and may come at once.
void changes_apply(Changes *changes, Setup *setup, ChangeCallback *done, void *data);
