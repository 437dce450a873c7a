// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// counters.bpf.c for the kernels that have bpf_rdonly_cast. The others refuse an object that so
// much as names it.
#define HAS_CAST
#include "collectors/linux/bpf/counters.bpf.c" // NOLINT(bugprone-suspicious-include)
