// How much memory this process may take.
#pragma once

#include <stdint.h>

// The lowest limit of our cgroup and of those above it, in v1 or v2; UINT64_MAX if there is none.
uint64_t memory_limit_bytes(void);
