#include "collectors/linux/perf/ring.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/error.h"
#include "base/macros.h"
#include "collectors/linux/perf/record.h"
#include "collectors/linux/perf/syscall.h"

// Space is given back in steps, so that the kernel can go on writing during a long drain.
enum { RELEASE_BYTES = 16384 };

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

int ring_map(Ring *ring, int fd, size_t size) {
    // Writable, so that the kernel heeds our tail and counts what it must drop.
    uint8_t *mapped = perf_sys_map(fd, page_size() + size, PROT_READ | PROT_WRITE);
    if (!mapped)
        return last_error();
    *ring = (Ring){.page = (void *)mapped, .data = mapped + page_size(), .size = size};
    return 0;
}

void ring_unmap(Ring *ring) {
    if (ring->page)
        munmap(ring->page, page_size() + ring->size);
    ring->page = NULL;
}

uint64_t ring_head(const Ring *ring) {
    return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

static void release_up_to(Ring *ring, uint64_t tail) {
    __atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_RELEASE);
}

static uint64_t time_at(const Ring *ring, uint64_t position) {
    size_t mask = (ring->size - 1) & ~(size_t)7;
    const struct perf_event_header *record = (const void *)(ring->data + (position & mask));
    if (record->size < sizeof *record + RECORD_BASIC_WORDS * sizeof(uint64_t))
        return 0;
    size_t offset = record->type == PERF_RECORD_SAMPLE ? 3 * sizeof(uint64_t)
                                                       : record->size - 2 * sizeof(uint64_t);
    return *(const uint64_t *)(ring->data + ((position + offset) & mask));
}

int ring_drain(Ring *ring, uint64_t head, uint64_t until_ns, RecordHandler *handle, void *data) {
    uint64_t joined[(UINT16_MAX + 1) / sizeof(uint64_t)];
    uint64_t tail = ring->page->data_tail;
    for (uint64_t released = tail; tail != head;) {
        // Records are multiples of 8 bytes, so a header itself never wraps.
        size_t offset = tail & (ring->size - 1);
        const struct perf_event_header *record = (const void *)(ring->data + offset);
        if (offset % 8 != 0 || record->size == 0 || record->size % 8 != 0 ||
            record->size > MIN(head - tail, ring->size)) {
            release_up_to(ring, head);
            return -EBADMSG;
        }
        size_t size = record->size;
        size_t before_end = ring->size - offset;
        if (size > before_end) {
            memcpy(joined, record, before_end);
            memcpy((uint8_t *)joined + before_end, ring->data, size - before_end);
            record = (const void *)joined;
        }
        handle(record, data);
        tail += size;
        if (tail != head && time_at(ring, tail) > until_ns)
            break;
        if (tail - released >= RELEASE_BYTES)
            release_up_to(ring, released = tail);
    }
    release_up_to(ring, tail);
    return 0;
}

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
        cursor.next_ns = time_at(cursor.ring, ring_tail(cursor.ring));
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
            first->next_ns = time_at(first->ring, ring_tail(first->ring));
        sift_down(cursors, filled, 0);
    }
    return broken;
}
