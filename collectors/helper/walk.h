// Turns a sample into frames. The kernel has walked its own stack. The user's is walked in the
// sample's copy: by CFI, by frame pointer where there is none, and beyond the copy along the chain
// of frame pointers that the kernel has followed.
#pragma once

#include "collectors/helper/protocol.h"

// Appends the frames, the innermost first. Returns whether they reach the outermost one.
bool walk_sample(const SampleMessage *sample, uint64_t now_ns, Buffer *out);
