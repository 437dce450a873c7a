// Keeps a file that crashes or stalls the unwinder from doing so again at once. The unwinder notes
// what it is reading in memory that it shares with the keeper, which bans that for its successors.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// For the keeper: before its first fork, and when an unwinder has ended.
int file_bans_open(void);
void file_bans_update(bool has_failed);

// For the unwinder. `id` is not 0, and stays the same for a file. False if that is banned.
bool file_bans_begin_read(uint64_t id);
void file_bans_end_read(void);
