// What kind of CPU this is.
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "collectors/linux/host/paths.h"

typedef struct {
    char vendor[32]; // intel, amd, arm, or what the CPU calls itself
    char model[128]; // the brand string on x86; "implementer 0x41 part 0xd0c" on Arm
    bool is_virtual;
    // As perf has it: GenuineIntel-6-8F-8, or on Arm the MIDR, as in 0x00000000410fd4f0. Or "".
    char id[64];
} CpuModel;

// What can't be read is "unknown".
CpuModel cpu_model_read(const HostPaths *paths);

// Whether a pattern from perf's mapfile.csv stands for this CPU: a regex for the id, with or
// without the stepping, or the MIDR of this or an earlier revision. 1 if so, 0 if not.
int cpu_model_matches(const CpuModel *cpu, const char *pattern, Error *error);

// The design of its cores, such as "zen4", where the presets tell it from others. Otherwise "".
const char *cpu_model_design(const CpuModel *cpu);
