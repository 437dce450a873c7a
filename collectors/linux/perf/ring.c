#include "collectors/linux/perf/ring.h"

#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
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
    *ring = (Ring){(struct perf_event_mmap_page *)mapped, mapped + page_size(), size};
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

uint64_t ring_next_time(const Ring *ring) {
    return time_at(ring, ring_tail(ring));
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
