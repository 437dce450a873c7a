// A running exporter: the configuration, the collectors and the loop that drives them.
#pragma once

#include "collectors/core/counting/own_cost.h"
#include "collectors/core/reload.h"
#include "exporter/diagnosis/diagnosis.h"
#include "exporter/formats/formats.h"
#include "exporter/http/policy.h"
#include "exporter/options.h"
#include "exporter/sandbox/privileges.h"

typedef struct {
    const Options *options;
    Setup *setup; // the first, until it runs; then the runner has the current one
    Policy policy;
    Privileges privileges;
    bool inherited_seccomp;
    pid_t keeper;                   // positive while it runs
    const char *stacks_shortcoming; // or NULL
    void (*on_sighup)(void *data);  // without one, SIGHUP stops the loop
    void *sighup_data;
    bool last_reload_failed;
    Loop loop;
    Watch signals;

    Runner runner;
    Reloader reloader;
    void (*on_read)(void *data);
    void *read_data;
    OwnCost own_cost;
    Diagnosis diagnosis; // all zeros unless it serves, or is asked why
} App;

// Loads and checks the configuration that the options name. Call app_close either way.
int app_configure(App *app, const Options *options, Error *error);

// Its two steps, which a reload takes on a worker. They open no event. Release the setup either
// way.
int app_read_config(const Options *options, Setup **setup, Error *error);
int app_check_config(const Options *options, Setup *setup, Error *error);

// Forks the keeper of the helper processes, if the config takes any or probes may yet be added.
// It comes before the web config is opened, so that no helper has a copy of the TLS key.
int app_start_keeper(App *app, bool may_add_probes, Error *error);

// Returns once all that can be counted is. From here on SIGTERM and SIGINT stop the loop.
int app_start(App *app, Error *error);

// Takes a fresh reading, one at a time. Renders happen within `done`.
void app_read(App *app, CollectorMask wanted, void (*done)(void *data), void *data);

// Appends an exposition of any subset of what was read, and marks those series as delivered. The
// buffer is marked as failed if it is incomplete.
void app_render(App *app, CollectorMask wanted, const Format *format, Buffer *out);

// Runs the loop for a while, or until a signal. Only a command may wait, here and below.
void app_wait(App *app, uint64_t duration_ns);

// Runs the loop until all collectors are read.
void app_read_now(App *app);

// Waits, reads, and renders as text.
void app_measure(App *app, uint64_t duration_ns, Buffer *out);

// False if a job hangs; then nothing is freed, and the options must stay too.
bool app_close(App *app);
