// Socket activation and readiness.
#pragma once

#include "base/error.h"

// Comes first. It loads libsystemd only under systemd: with what that links, it takes 1 MiB.
int systemd_connect(Error *error);

// The number of sockets that systemd has passed, which are put in `sockets`.
int systemd_take_sockets(int *sockets, size_t capacity, Error *error);

// Does nothing unless systemd listens. `state` is such as "READY=1".
void systemd_notify(const char *state);
