// Finds each sampled process's language runtime, and lets that runtime's module take part in the
// walk. A process that has none costs one comparison for each sample.
#pragma once

#include "collectors/helper/address_spaces.h"
#include "collectors/helper/runtimes/module.h"

void runtimes_configure(const UnwinderSettings *settings);

// Before the innermost frame of user space. `walk` has the sample, the thread and the output.
void runtimes_begin(RuntimeWalk walk, AddressSpace *space, uint64_t now_ns);

// Before each native frame. It may move the thread on. False ends the stack as truncated.
bool runtimes_step(void);

// After the last frame, also without a beginning. Returns whether the stack is whole.
bool runtimes_finish(bool is_complete);

// Puts what the exporter has to know of that sample before its answer, which starts at `offset`.
void runtimes_insert_note(Buffer *answers, size_t offset);

// Forgets the processes that have ended, or have gone without a sample for long.
void runtimes_sweep(uint64_t now_ns);
