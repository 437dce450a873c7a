// Drains several rings as one, in the order of their records' times.
#pragma once

#include "collectors/linux/perf/ring.h"

typedef struct Cursor {
    Ring *ring;
    void *data; // for the handler

    uint64_t due;  // the head at the first look
    uint64_t head; // and at the second
    uint64_t next_ns;
} Cursor;

// Hands over all that was written before the call, and of later records those that come before
// any of these. Returns how many rings had a broken header. It reorders the cursors.
size_t merge_drain(Cursor *cursors, size_t count, RecordHandler *handle);
