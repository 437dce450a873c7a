// The process that turns samples into named stacks. It parses the workloads' files, so it holds no
// capability, can open nothing, and is replaced if it crashes or hangs. It has one thread.
#pragma once

#include "collectors/helper/protocol.h"

// Answers batches until the exporter closes the socket. The opener must be connected.
void unwinder_serve(int socket, const char *queue, const UnwinderSettings *settings);
