#include "collectors/linux/perf/merge.h"

#include <sys/param.h>

#include "base/macros.h"

// The cursors form a heap, with the earliest record first.
static void sift_down(Cursor *heap, size_t count, size_t parent) {
    for (size_t child; (child = 2 * parent + 1) < count; parent = child) {
        if (child + 1 < count && heap[child + 1].next_ns < heap[child].next_ns)
            child++;
        if (heap[parent].next_ns <= heap[child].next_ns)
            return;
        SWAP(heap[parent], heap[child]);
    }
}

static bool owes_records(const Cursor *cursor) {
    return (int64_t)(cursor->due - ring_tail(cursor->ring)) > 0;
}

// Whatever led to a record was written before it, but perhaps into a ring whose head had been taken
// already. So the heads are taken twice: the second look has all that led to the first.
size_t merge_drain(Cursor *cursors, size_t count, RecordHandler *handle) {
    for (size_t i = 0; i < count; i++)
        cursors[i].due = ring_head(cursors[i].ring);
    size_t filled = 0;
    size_t owing = 0;
    for (size_t i = 0; i < count; i++) {
        Cursor cursor = cursors[i];
        cursor.head = ring_head(cursor.ring);
        if (cursor.head == ring_tail(cursor.ring))
            continue;
        cursor.next_ns = ring_next_time(cursor.ring);
        if (owes_records(&cursor))
            owing++;
        cursors[filled++] = cursor;
    }
    for (size_t i = filled / 2; i-- > 0;)
        sift_down(cursors, filled, i);

    size_t broken = 0;
    while (owing > 0) {
        Cursor *first = &cursors[0];
        uint64_t until_ns = UINT64_MAX;
        for (size_t child = 1; child <= 2 && child < filled; child++)
            until_ns = MIN(until_ns, cursors[child].next_ns);
        bool owed = owes_records(first);
        uint64_t end = owed ? first->due : first->head;
        if (ring_drain(first->ring, end, until_ns, handle, first->data) < 0)
            broken++;
        if (owed && !owes_records(first))
            owing--;
        if (ring_tail(first->ring) == first->head)
            *first = cursors[--filled];
        else
            first->next_ns = ring_next_time(first->ring);
        sift_down(cursors, filled, 0);
    }
    return broken;
}
