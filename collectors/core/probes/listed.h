// The probes that a config lists, before any is opened: their mistakes, the capabilities that they
// take, and where they would be set.
#pragma once

#include "collectors/linux/events/probe_point.h"
#include "collectors/linux/host/self.h"

// Appends the probes among these entries that are for this host, each once, and checks their
// `process`.
int probes_list(Arena *arena, const Config *config, const Catalog *catalog, EntryList entries,
                EventList *probes, Error *error);

// Logs those that can miss hits without our knowing.
void probes_warn(EventList probes);

// The target that its `process` names, or NULL.
const ProcessTarget *probe_target(const Config *config, const ProbePoint *point);

// Beyond the capabilities that are now in effect.
Capabilities probe_needs(const Event *probe);

// Appends an encoding for each site that the probe has right now. It waits for a helper, so it is
// for a command, and its error suggests a name.
int probe_look_up(Arena *arena, const Config *config, const Catalog *catalog, const Event *probe,
                  Event *placed, Error *error);
