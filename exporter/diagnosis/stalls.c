#include "exporter/diagnosis/stalls.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The rules look back a minute, and the baseline learns an interval or two later.
#define STALLS_SECONDS 110.0

#define APPEND_AND_FORGET(vector, item)                                                            \
    do {                                                                                           \
        size_t size = sizeof(item);                                                                \
        while ((vector).count > 0 && (vector).items[0].until < (item).until - STALLS_SECONDS)      \
            memmove((vector).items, (vector).items + 1, --(vector).count * size);                  \
        void *grown = reallocarray((vector).items, (vector).count + 1, size);                      \
        if (grown) {                                                                               \
            (vector).items = grown;                                                                \
            (vector).items[(vector).count++] = (item);                                             \
        }                                                                                          \
    } while (0)

void stalls_add_use(StallLog *log, DiskUse use) {
    APPEND_AND_FORGET(log->uses, use);
}

void stalls_add_paging(StallLog *log, Paging paging) {
    APPEND_AND_FORGET(log->pagings, paging);
}

void stalls_free(StallLog *log) {
    free(log->uses.items);
    free(log->pagings.items);
    *log = (StallLog){0};
}

static bool lies_in(const DiskUse *use, double from, double until) {
    return use->until > from && use->until <= until;
}

DiskUse stalls_use(const StallLog *log, double from, double until, double seconds) {
    DiskUse sum = {.until = until};
    float weight = seconds > 0 ? (float)(1 / seconds) : 0;
    FOR_EACH (use, log->uses) {
        if (!lies_in(use, from, until))
            continue;
        for (Use kind = 0; kind < USES; kind++)
            sum.of[kind] += weight * use->of[kind];
        if (!use->neighbour_id || use->neighbour_id == sum.neighbour_id)
            continue;
        float io = 0;
        float busy = 0;
        FOR_EACH (other, log->uses) {
            if (other->neighbour_id == use->neighbour_id && lies_in(other, from, until)) {
                io += weight * other->neighbour_io;
                busy += weight * other->neighbour_busy;
            }
        }
        if (io > sum.neighbour_io) {
            sum.neighbour_id = use->neighbour_id;
            sum.neighbour_io = io;
            sum.neighbour_busy = busy;
        }
    }
    return sum;
}

// The amounts are means. A limit counts if it was met for half of the time that was read.
Paging stalls_paging(const StallLog *log, double from, double until) {
    Paging mean = {.from = from, .until = until};
    float covered = 0;
    float short_of_memory = 0;
    float at_io_limit = 0;
    FOR_EACH (paging, log->pagings) {
        float seconds = (float)(fmin(paging->until, until) - fmax(paging->from, from));
        if (seconds <= 0)
            continue;
        covered += seconds;
        float weight = seconds / covered;
        mean.refaulted_bytes += weight * (paging->refaulted_bytes - mean.refaulted_bytes);
        mean.swapped_bytes += weight * (paging->swapped_bytes - mean.swapped_bytes);
        mean.major_faults += weight * (paging->major_faults - mean.major_faults);
        mean.has_memory |= paging->has_memory;
        mean.is_shared |= paging->is_shared;
        if (paging->shortage != STALL_UNEXPLAINED) {
            short_of_memory += seconds;
            mean.shortage = paging->shortage;
            mean.short_bytes = paging->short_bytes;
            mean.holder_id = paging->holder_id;
            mean.holder_share = paging->holder_share;
        }
        if (paging->io_limit.rate > 0) {
            at_io_limit += seconds;
            mean.io_limit = paging->io_limit;
        }
    }
    if (short_of_memory < covered / 2)
        mean.shortage = STALL_UNEXPLAINED;
    if (at_io_limit < covered / 2)
        mean.io_limit.rate = 0;
    return mean;
}
