// Finds events that open and run, and yet don't count what they should.
#pragma once

#include "collectors/core/counting/counters.h"

// Takes note of a row's total, before it goes to the store.
void plausibility_note(Column *column, const Total *total);

// Why the column's counts can't be right, or NULL.
const char *plausibility_doubt(const Counters *counters, const Column *column);
