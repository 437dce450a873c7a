// The ring buffer into which the kernel writes an event's records, and draining several as one.
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    struct perf_event_mmap_page *page; // NULL when not mapped
    const uint8_t *data;
    size_t size; // a power of two
} Ring;

int ring_map(Ring *ring, int fd, size_t size);
void ring_unmap(Ring *ring);

// How far the kernel has written.
uint64_t ring_head(const Ring *ring);

// The record is in one piece and aligned, and is valid only during the call.
typedef void RecordHandler(const struct perf_event_header *record, void *data);

// Hands over the next record and those after it up to `head` that are no later than `until_ns`, and
// frees their space. After a header that can't be right the rest is skipped, since nothing tells
// where the next record starts; that gives -EBADMSG.
int ring_drain(Ring *ring, uint64_t head, uint64_t until_ns, RecordHandler *handle, void *data);

// How far it has been drained.
static inline uint64_t ring_tail(const Ring *ring) {
    return ring->page->data_tail;
}

typedef struct Cursor {
    Ring *ring;
    void *data; // for the handler

    uint64_t due;  // the head at the first look
    uint64_t head; // and at the second
    uint64_t next_ns;
} Cursor;

// Hands over, in the order of their times, all records that were written before the call, and the
// later ones that come before any of these. Returns how many rings had a broken header. It reorders
// the cursors.
size_t merge_drain(Cursor *cursors, size_t count, RecordHandler *handle);
