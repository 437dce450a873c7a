// Works out a preset's events from those that were counted for it: top-down's slots and their
// parts. Each interval stands by itself, so no result can fall, and the parts sum to the whole.
#pragma once

#include "collectors/core/counting/counters.h"

// Turns what the inputs of this row have counted into the totals of the results.
void derive_row(Derivation *derivation, Total *row);
