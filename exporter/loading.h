// Loads the config that the options name, and what it needs to know of the host.
#pragma once

#include "collectors/core/collector.h"
#include "exporter/options.h"
#include "exporter/sandbox/privileges.h"

// Reads and checks it, without opening any event. Release the setup either way.
int loading_read(const Options *options, Setup **setup, Error *error);

// `setup` is NULL after a failure. `is_same` says that it prints as the running one does.
typedef void LoadingCallback(void *data, Setup *setup, bool is_same, const Error *failure);

// The same on a worker, for a reload; it also fails if the config can't take the running one's
// place without a restart. `done` comes once, and may come at once.
void loading_start(const Options *options, const Privileges *privileges, Setup *running,
                   LoadingCallback *done, void *data);

// The same for the running config, with the host's events as they are now.
void loading_rescan(const Options *options, Setup *running, LoadingCallback *done, void *data);
