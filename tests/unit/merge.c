// Many rings drained as one, on rings that the test writes as the kernel would.
#include "collectors/linux/perf/record.h"
#include "collectors/linux/perf/ring.h"
#include "support/test.h"

enum { RINGS = 37, RING_SIZE = 1024 };

typedef struct {
    struct perf_event_header header;
    uint64_t id;
    uint64_t task;
    uint64_t time_ns;
} Sample;

static struct perf_event_mmap_page pages[RINGS];
static Sample slots[RINGS][RING_SIZE / sizeof(Sample)];
static Ring rings[RINGS];
static uint64_t written;
static uint64_t drained;

static void reset(void) {
    written = drained = 0;
    for (size_t i = 0; i < RINGS; i++) {
        pages[i].data_head = pages[i].data_tail = 0;
        rings[i] = (Ring){&pages[i], (const uint8_t *)slots[i], RING_SIZE};
    }
}

// Times count up from 1, so each record tells its place in the order.
static void write_sample(size_t ring) {
    struct perf_event_mmap_page *page = &pages[ring];
    if (page->data_head - page->data_tail == RING_SIZE)
        return;
    slots[ring][page->data_head % RING_SIZE / sizeof(Sample)] =
        (Sample){{PERF_RECORD_SAMPLE, 0, sizeof(Sample)}, ring, .time_ns = ++written};
    page->data_head += sizeof(Sample);
}

static void take(const struct perf_event_header *record, void *data) {
    const Sample *sample = (const Sample *)record;
    assert_ptr_equal(data, &rings[sample->id]);
    assert_int_equal(sample->time_ns, ++drained);
}

static size_t drain(RecordHandler *handle) {
    Cursor cursors[RINGS];
    for (size_t i = 0; i < RINGS; i++)
        cursors[i] = (Cursor){.ring = &rings[i], .data = &rings[i]};
    return merge_drain(cursors, RINGS, handle);
}

TEST(records_come_in_time_order_across_rings) {
    reset();
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        size_t busy_rings = 1 + test_random(&seed) % RINGS;
        for (uint64_t left = test_random(&seed) % 400; left > 0; left--)
            write_sample(test_random(&seed) % busy_rings);
        assert_int_equal(drain(take), 0);
        assert_int_equal(drained, written);
    }
}

static void take_and_write(const struct perf_event_header *record, void *data) {
    take(record, data);
    write_sample(drained % RINGS);
}

TEST(a_drain_ends_though_the_kernel_keeps_writing) {
    reset();
    for (size_t i = 0; i < 100; i++)
        write_sample(i % RINGS);
    drain(take_and_write);
    assert_int_equal(drained, 100);
    drain(take);
    assert_int_equal(drained, 200);
}

TEST(a_broken_ring_leaves_the_others_whole) {
    reset();
    for (size_t i = 0; i < 20; i++)
        write_sample(i % 2);
    write_sample(2);
    slots[2][0].header.size = 3;
    assert_int_equal(drain(take), 1);
    assert_int_equal(drained, 20);
}

int main(void) {
    return RUN_CASES(CASE(records_come_in_time_order_across_rings),
                     CASE(a_drain_ends_though_the_kernel_keeps_writing),
                     CASE(a_broken_ring_leaves_the_others_whole));
}
