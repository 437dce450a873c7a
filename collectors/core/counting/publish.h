// Hands a target's totals on to the store, and withholds the series that are no measurement.
#pragma once

#include "collectors/core/counting/target.h"

typedef enum {
    ROW_LIVE,
    ROW_ENDED,      // its values are final, and have no say in the events' states
    ROW_INCOMPLETE, // some CPU or thread isn't counted, and a part would be a wrong number
} RowState;

// Fails only when memory runs out; the totals then wait for the next time.
int publish_row(Target *target, size_t row, RowState state);

// The same for each row, of which those of offline CPUs have ended.
int publish_target(Target *target, RowState state);

// Holds the series that the row had before, so that they are served though nothing feeds them yet.
void publish_resume_row(Target *target, size_t row);

// Closes the target, publishes its final values, and lets go of its series. Takes one that was
// never initialized.
void publish_end(Target *target);

// Updates the events' states from what the rows showed.
void publish_states(Counters *counters);
