// The ring and record decoders, on rings that the test writes as the kernel would.
#include "collectors/linux/perf/ring.h"
#include "collectors/linux/events/fields.h"
#include "collectors/linux/perf/record.h"
#include "support/test.h"

enum { RING_SIZE = 512, MAX_WORDS = 24 };

typedef union {
    struct perf_event_header header;
    uint64_t words[1 + MAX_WORDS];
} Record;

typedef struct {
    Record written[RING_SIZE / 8];
    size_t write_count;
    size_t read_count;
} Ledger;

static struct perf_event_mmap_page page;

static Ring ring_at(uint64_t position) {
    page.data_head = page.data_tail = position;
    return (Ring){&page, arena_alloc(&test_arena, RING_SIZE), RING_SIZE};
}

static Record random_record(uint64_t *seed) {
    Record record;
    for (size_t i = 0; i < ARRAY_SIZE(record.words); i++)
        record.words[i] = test_random(seed);
    record.header.type %= 40; // known and unknown
    record.header.size = (uint16_t)(8 + 8 * (test_random(seed) % (MAX_WORDS + 1)));
    return record;
}

static void write_bytes(const Ring *ring, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)ring->data)[page.data_head++ % RING_SIZE] = ((const uint8_t *)bytes)[i];
}

static void compare_record(const struct perf_event_header *record, void *data) {
    Ledger *ledger = data;
    REQUIRE(ledger->read_count < ledger->write_count);
    const Record *expected = &ledger->written[ledger->read_count++];
    assert_memory_equal(record, expected, expected->header.size);
}

TEST(records_come_back_whole_from_every_offset) {
    uint64_t seed = 7;
    for (uint64_t round = 0; round < 100 * RING_SIZE / 8; round++) {
        // Every other round, the 64-bit position itself wraps too.
        Ring ring = ring_at(8 * (round / 2) - (round % 2 ? RING_SIZE : 0));
        Ledger ledger = {0};
        for (Record record; record = random_record(&seed),
                            page.data_head - page.data_tail + record.header.size <= RING_SIZE;) {
            write_bytes(&ring, &record, record.header.size);
            ledger.written[ledger.write_count++] = record;
        }
        assert_int_equal(ring_drain(&ring, ring_head(&ring), UINT64_MAX, compare_record, &ledger),
                         0);
        assert_int_equal(ledger.read_count, ledger.write_count);
        assert_int_equal(page.data_tail, page.data_head);
    }
}

TEST(an_impossible_header_skips_to_the_head_and_recovers) {
    static const uint16_t bad_sizes[] = {0, 4, 12, 64, 65528};
    uint64_t seed = 8;
    for (size_t i = 0; i < ARRAY_SIZE(bad_sizes); i++) {
        Ring ring = ring_at(RING_SIZE - 8);
        Ledger ledger = {{random_record(&seed), random_record(&seed)}, 2, 0};
        write_bytes(&ring, &ledger.written[0], ledger.written[0].header.size);
        write_bytes(&ring, &(Record){.header = {PERF_RECORD_SAMPLE, 0, bad_sizes[i]}}, 32);
        assert_int_equal(ring_drain(&ring, ring_head(&ring), UINT64_MAX, compare_record, &ledger),
                         -EBADMSG);
        write_bytes(&ring, &ledger.written[1], ledger.written[1].header.size);
        assert_int_equal(ring_drain(&ring, ring_head(&ring), UINT64_MAX, compare_record, &ledger),
                         0);
        assert_int_equal(ledger.read_count, 2);
    }
}

TEST(every_sample_type_decodes_at_its_size_and_no_other) {
    static const uint64_t parts[] = {PERF_SAMPLE_TID, PERF_SAMPLE_TIME, PERF_SAMPLE_PERIOD,
                                     PERF_SAMPLE_RAW, PERF_SAMPLE_CGROUP};
    static const uint64_t values[] = {UINT64_C(22) << 32 | 11, 33, 44, UINT64_C(55) << 32 | 4, 66};
    for (unsigned mask = 0; mask < 1 << ARRAY_SIZE(parts); mask++) {
        Record record = {.words = {0, 777}};
        uint64_t type = PERF_SAMPLE_IDENTIFIER;
        size_t words = 2;
        for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
            if (mask >> i & 1) {
                type |= parts[i];
                record.words[words++] = values[i];
            }
        }
        RawSample sample;
        for (size_t size = 1; size <= words + 1; size++) {
            record.header = (struct perf_event_header){PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER,
                                                       (uint16_t)(8 * size)};
            assert_int_equal(record_decode_sample(&record.header, type, &sample), size == words);
        }
        record.header.size = (uint16_t)(8 * words);
        REQUIRE(record_decode_sample(&record.header, type, &sample) && sample.in_user_mode);
        assert_int_equal(record_event_id(&record.header), 777);
        assert_int_equal(sample.pid + sample.tid * 100, mask & 1 ? 2211 : 0);
        assert_int_equal(sample.time_ns, mask & 2 ? 33 : 0);
        assert_int_equal(sample.period, mask & 4 ? 44 : 0);
        assert_int_equal(sample.raw_size == 4 ? sample.raw[0] : 0, mask & 8 ? 55 : 0);
        assert_int_equal(sample.cgroup_id, mask & 16 ? 66 : 0);
    }
}

TEST(fields_stay_within_their_record) {
    const uint8_t raw[] = {0xfe, 0xff, 0, 0, 8, 0, 4, 0, 'a', 'b', 0, 'x'};
    uint64_t number = 0;
    const char *text = NULL;
    size_t length = 0;
    assert_true(
        field_read_number((TraceField){FIELD_SIGNED, false, false, 0, 2}, raw, 12, &number) &&
        number == (uint64_t)-2);
    assert_true(
        field_read_number((TraceField){FIELD_UNSIGNED, false, false, 0, 2}, raw, 12, &number) &&
        number == 0xfffe);
    assert_false(
        field_read_number((TraceField){FIELD_UNSIGNED, false, false, 8, 8}, raw, 12, &number));
    assert_true(
        field_read_text((TraceField){FIELD_TEXT, true, false, 4, 4}, raw, 12, &text, &length));
    assert_true(length == 2 && text[1] == 'b');
    assert_false(
        field_read_text((TraceField){FIELD_TEXT, true, false, 4, 4}, raw, 11, &text, &length));
    assert_false(
        field_read_text((TraceField){FIELD_TEXT, true, true, 4, 4}, raw, 12, &text, &length));
}

int main(void) {
    return RUN_CASES(CASE(records_come_back_whole_from_every_offset),
                     CASE(an_impossible_header_skips_to_the_head_and_recovers),
                     CASE(every_sample_type_decodes_at_its_size_and_no_other),
                     CASE(fields_stay_within_their_record));
}
