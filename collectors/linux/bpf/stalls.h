// Loads stalls.bpf.c, and empties its rows.
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "collectors/linux/bpf/stalls_shared.h"

typedef struct StallCounter StallCounter;

// For a worker. `is_v1` is of the hierarchy of cgroups.
int stall_counter_open(StallCounter **counter, bool is_v1, Error *error);

// Takes a pointer to NULL too.
void stall_counter_close(StallCounter **counter);

// Hands over what was counted since the last call.
typedef void StallRowTaker(void *data, StallKey key, const StallRow *row);
int stall_counter_drain(StallCounter *counter, StallRowTaker *take, void *data);
