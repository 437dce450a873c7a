// A helper's memory. It goes by what malloc says is in use, which includes libdw's share.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// `evict` frees something that can be had again, or returns false; it may be NULL. Until this call
// there is no limit.
void budget_set(size_t limit_bytes, bool (*evict)(void));

// Evicts what is over the limit, and returns the bytes in use.
size_t budget_trim(void);

// False if that many more bytes don't fit, even after evicting. Where there is something to evict,
// one request gets at most half of the limit, so that it can't drive out all else.
bool budget_make_room(size_t bytes);

// Whether a large block can be had.
bool budget_has_slack(void);

// For when malloc has failed within the budget, because what is free lies in scraps. Evicts until
// there is slack; false if that took nothing, so that another try would fail too.
bool budget_recover(void);
