// Writers of profiles.
#pragma once

#include "collectors/profile/history.h"

enum { MAX_PROFILE_BYTES = 16 << 20 }; // as it is sent; past that, -EFBIG

// A profile on its way into pprof's format, which repeats a stack for each process that had it, and
// so can be a hundred times larger than what is sent. The draft has each stack and each process
// once, and nothing in it points into the history.
typedef struct {
    Buffer head;   // all of profile.proto but the samples
    Buffer pieces; // of samples: the locations of each stack, and the labels of each owner
    Buffer stacks; // arrays of pprof.c's own types
    Buffer owners;
    Buffer parts;
} PprofDraft;

// Call pprof_free either way.
int pprof_gather(PprofDraft *draft, const StackHistory *history, const StackQuery *query,
                 const ProfileInfo *info);

// Writes it once, compressed. That takes a while, and any thread may do it.
int pprof_pack(PprofDraft *draft, Buffer *out);
void pprof_free(PprofDraft *draft);

// A line of `root;...;leaf WEIGHT` for each stack.
int folded_write(StackRows rows, Buffer *out);

// The same for a window of the history, in memory that doesn't grow with its processes.
int folded_write_window(const StackHistory *history, const StackQuery *query, Buffer *out);
