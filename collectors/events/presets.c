#include "events/presets.h"

const Preset presets[] = {
    {"ipc", {"cycles", "instructions"}},
    {"cache", {"cache-references", "cache-misses"}},
    {"branch", {"branches", "branch-misses"}},
    {"tlb", {"dTLB-load-misses", "iTLB-load-misses"}},
    {"software",
     {"cpu-clock", "context-switches", "cpu-migrations", "page-faults", "major-faults"}},
    {0},
};
