// Facts about this process.
#pragma once

#include <stdbool.h>
#include <stddef.h>

size_t self_open_descriptors(void);

// Whether the capability is in the effective set.
bool self_has_capability(int capability);

// Makes all permitted capabilities effective. The image's file capabilities are only permitted,
// because effective ones would keep it from starting wherever one of them isn't granted.
void self_raise_capabilities(void);

// `kind` is "pid" or "cgroup".
bool self_in_host_namespace(const char *kind);
