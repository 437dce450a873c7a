// The opener's reads of a process's memory. It trusts nothing that the unwinder says: it looks
// itself whether the process runs a runtime that the config lists, refuses the exporter's own
// processes, caps the bytes, and keeps the descriptor.
#pragma once

#include <stddef.h>

#include "collectors/helper/runtimes/kinds.h"

enum { MAX_READ_BYTES = 16 << 10 };

typedef struct {
    uint64_t address;
    uint32_t size;
    uint32_t serial; // a new one has the process checked and opened anew, as after an exec
} MemoryRange;

// The processes that have lately passed the check, each at its pid's remainder. The exporter can
// see them and the unwinder can't, so the unwinder can't aim BPF at any other process either.
enum { VOUCHED_SLOTS = 16384 };
typedef struct {
    _Atomic uint32_t pids[VOUCHED_SLOTS];
} Vouched;

// Until this call, every read is refused.
void gate_allow(RuntimeSet runtimes, Vouched *vouched);

// Reads all of the range. -EACCES if it may not, -EBUSY past the cap, -ESRCH if the process has
// ended, and -EFAULT if nothing is mapped there.
int gate_read(const char *procfs, uint32_t pid, MemoryRange range, void *into);
