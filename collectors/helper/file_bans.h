// Which reads the unwinder leaves alone, so that one workload can't spoil the others' stacks.
//
// A file that crashes or hangs the unwinder would do the same to the next one. So the unwinder
// notes what it is reading in memory that the keeper shares, and the keeper bans that for a while
// after a failure. And a workload whose files take too much time has to wait for its turn.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The keeper's side.
int file_bans_open(void);
void file_bans_update(bool has_failed); // before it starts an unwinder

// The unwinder's side. Reads count against this workload; with 0, against none.
void file_bans_serve(uint64_t workload_id);

// -EBADMSG if it is banned, and -EBUSY if the workload has to wait. Only after 0 is it ended.
int file_bans_begin_read(uint64_t id);
void file_bans_end_read(void);
