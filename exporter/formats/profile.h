// Writers of profiles.
#pragma once

#include "collectors/profile/history.h"

// pprof's profile.proto, not yet compressed. The start is in Unix time.
int pprof_write(const ProfileInfo *info, StackRows rows, uint64_t start_ns, uint64_t duration_ns,
                Buffer *out);

// A line of `root;...;leaf WEIGHT` for each stack. -EFBIG past 16 MiB.
int folded_write(StackRows rows, Buffer *out);
