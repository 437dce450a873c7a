// The exporter's side of reasons.bpf.h: what each system call waits for, and the reasons' names.
#pragma once

#include "collectors/linux/bpf/shared.h"

extern const char *const reason_names[BLOCKED_REASONS];

// Fills in the settings that reason_of reads.
void reasons_configure(ProgramSettings *settings);
