// The keeper starts the processes that parse the workloads' files. The exporter can't fork once it
// is confined, so it forks the keeper first, which reads no input but the exporter's requests:
//
// - for a reader, which has no capabilities, looks into one file for a probe, and ends;
// - for an unwinder, which has none either, and its opener, which keeps those that enter other
//   processes' roots. These replace the previous two.
//
// All end with the exporter, whose side is collectors/helper/client.h.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "collectors/linux/host/paths.h"

// Returns its pid, or a negative errno. Before any thread starts, before capabilities are given up,
// and before any secret is read, since the helpers get a copy of our memory. Without `has_stacks`
// it starts only readers, and keeps no capability.
pid_t keeper_start(const HostPaths *paths, bool has_stacks);

// Does nothing unless `keeper` is a pid, and resets that.
void keeper_stop(pid_t *keeper);

// What the opener can't do with the capabilities now in effect, and the remedy; or NULL.
const char *keeper_shortcoming(void);
