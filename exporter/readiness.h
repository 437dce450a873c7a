// Whether the exporter is ready, for /-/ready and for --ready.socket. The socket serves probes that
// can't pass the web config: it answers each datagram with the line that /-/ready would give. It is
// an abstract Unix socket, so it needs no writable file, and only the pod can reach it.
#pragma once

#include "collectors/core/runner.h"

#define READY_ANSWER "ready"

typedef struct {
    const Runner *runner;
    Watch watch;
} ReadySocket;

// Either way `answer` gets the line for whoever asked.
bool readiness_check(const Runner *runner, Error *answer);

// Opens the socket, until the process ends. Questions wait there for readiness_serve.
int readiness_listen(ReadySocket *ready, const char *name, Error *error);

// Only once the collectors have started: the loop also runs before that, when there is no answer.
void readiness_serve(ReadySocket *ready, const Runner *runner, Loop *loop);

// Asks the exporter that listens there, and fails unless it is ready.
int readiness_ask(const char *name, Error *error);
