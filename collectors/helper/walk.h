// Turns a sample into frames. The kernel has walked its own stack. The user's is walked in the
// sample's copy: by CFI, by Go's table, by reading the code where there is neither, and by frame
// pointer in a JIT compiler's code. Beyond the copy it goes on along the chain of frame pointers
// that the kernel has followed.
//
// Where a step may have skipped a frame, the frame [unknown] stands, and the stack isn't whole.
#pragma once

#include "collectors/helper/protocol.h"

// Appends the frames, the innermost first, and sets the kind and the problems of their message.
// `stack_size` is what a sample copies at most.
void walk_sample(const SampleMessage *sample, uint64_t stack_size, uint64_t now_ns, Buffer *out,
                 Message *answer);
