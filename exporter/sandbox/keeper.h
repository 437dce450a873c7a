// The processes behind stacks. The exporter can't fork once it is confined, so it first forks a
// keeper, which reads no input but the exporter's requests. For each of those the keeper replaces
// its two children: the opener, which keeps the capabilities to enter other processes' roots, and
// the unwinder, which has none. All three end with the exporter.
#pragma once

#include "collectors/core/collector.h"
#include "collectors/linux/host/self.h"

// Before any thread starts, and before capabilities are given up.
int keeper_start(Keeper *keeper, const HostPaths *paths, Error *error);

// What the opener can't do with the capabilities now in effect, and the remedy; or NULL.
const char *keeper_shortcoming(void);
