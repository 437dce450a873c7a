// Facts about this process.
#pragma once

#include <stdbool.h>
#include <stddef.h>

size_t self_open_descriptors(void);

// Whether the capability is in the effective set.
bool self_has_capability(int capability);

// `kind` is "pid" or "cgroup".
bool self_in_host_namespace(const char *kind);
