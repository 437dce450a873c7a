// Facts about this process, and its capabilities.
#pragma once

#include <linux/capability.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cpuset.h"

size_t self_open_descriptors(void);

// Starting reads megabytes of the libraries' relocations, symbols and tables, which nothing needs
// afterwards. They are unchanged pages of files, so dropping them loses nothing.
void self_drop_read_only_data(void);

// Keeps all threads off these CPUs, and gives them back the others that they had at the first call.
// -EINVAL if that would leave them none.
int self_avoid_cpus(const CpuSet *unwanted);

// `kind` is "pid" or "cgroup".
bool self_in_host_namespace(const char *kind);

typedef uint64_t Capabilities;
#define CAPABILITY(number) (UINT64_C(1) << (number))
#define ALL_CAPABILITIES UINT64_MAX

// Those in effect.
Capabilities self_capabilities(void);
static inline bool self_has_capability(int capability) {
    return self_capabilities() & CAPABILITY(capability);
}

// Puts into effect just these, as far as they are permitted. `for_good` gives up all others.
int self_use_capabilities(Capabilities wanted, bool for_good);
