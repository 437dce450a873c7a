// What the command `once` may know of the process collector.
#pragma once

#include "collectors/core/collector.h"

extern const Collector process_collector;

// These take a running instance.

// A sentence for each target that wasn't counted from the start on.
NameList process_describe_gaps(const Instance *self, Arena *arena);

// For a config whose last target `is_command`: counts the process from its next exec on, with all
// that it starts.
int process_begin_command(Instance *self, pid_t pid, Error *error);

// Takes the final counts. Returns the CPU time that they cover, or 0 if that is unknown.
uint64_t process_end_command(Instance *self);

// For counts that turn out to be no measurement of it.
void process_withhold_command(Instance *self);
