// A profile whose plain form is far larger than its history, read back by gzip and field by field.
#include "collectors/helper/frame.h"
#include "exporter/formats/profile.h"
#include "exporter/formats/wire.h"
#include "support/process.h"

enum { STACKS = 20, PROCESSES = 500, DEPTH = 200, WEIGHT = 700 };
enum { PROFILE_SAMPLE = 2, PROFILE_PERIOD = 12, SAMPLE_LOCATIONS = 1, SAMPLE_VALUES, SAMPLE_LABEL };
enum { LABEL_NUMBER = 3 };

typedef struct {
    const uint8_t *next;
    const uint8_t *end;
} Bytes;

typedef struct {
    uint64_t id;
    uint64_t number;
    Bytes content;
} WireField;

static uint64_t take_varint(Bytes *bytes) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        REQUIRE(bytes->next < bytes->end && shift < 64);
        value |= (uint64_t)(*bytes->next & 0x7f) << shift;
        if (*bytes->next++ < 0x80)
            return value;
    }
}

static WireField take_field(Bytes *bytes) {
    uint64_t tag = take_varint(bytes);
    WireField field = {.id = tag >> 3, .number = take_varint(bytes)};
    if ((tag & 7) == WIRE_DELIMITED) {
        field.content = (Bytes){.next = bytes->next, .end = bytes->next + field.number};
        bytes->next = field.content.end;
    }
    return field;
}

// Each process has each stack twice. The stacks differ in their depth.
static void fill(StackHistory *history) {
    CLEANUP(buffer_free) Buffer frame = {0};
    frame_write(&frame, &(Frame){0}, "descend", "/program", "");
    static Unwound unwound = {.is_complete = true};
    for (size_t i = 0; i < DEPTH + STACKS; i++)
        unwound.frames[i] = (const Frame *)frame.data;
    for (uint32_t i = 0; i < 2 * PROCESSES * STACKS; i++) {
        unwound.count = DEPTH + i % STACKS;
        SampleFacts facts = {.pid = 1 + i / STACKS % PROCESSES, .weight = WEIGHT};
        history_add_sample(history, &facts, &unwound);
    }
}

static void note_sample(Bytes sample, bool seen[STACKS][PROCESSES]) {
    uint64_t depth = 0;
    uint64_t pid = 0;
    while (sample.next < sample.end) {
        WireField field = take_field(&sample);
        if (field.id == SAMPLE_LOCATIONS)
            depth = field.number;
        if (field.id == SAMPLE_VALUES) {
            assert_int_equal(take_varint(&field.content), 2);
            assert_int_equal(take_varint(&field.content), 2 * WEIGHT);
        }
        while (field.id == SAMPLE_LABEL && field.content.next < field.content.end) {
            WireField part = take_field(&field.content);
            if (part.id == LABEL_NUMBER)
                pid = part.number;
        }
    }
    REQUIRE(depth >= DEPTH && depth < DEPTH + STACKS && pid >= 1 && pid <= PROCESSES);
    assert_false(seen[depth - DEPTH][pid - 1]);
    seen[depth - DEPTH][pid - 1] = true;
}

TEST(each_stack_and_process_is_held_once_and_each_pair_is_one_sample) {
    StackHistory history;
    history_open(&history);
    history.max_bytes = SIZE_MAX;
    fill(&history);
    CLEANUP(pprof_free) PprofDraft draft;
    ProfileInfo info = {.type = "off_cpu", .unit = "nanoseconds", .period = 1};
    assert_int_equal(pprof_gather(&draft, &history, &(StackQuery){.until_ns = 1}, &info), 0);
    history_close(&history);
    assert_in_range(draft.pieces.length, STACKS * DEPTH, STACKS * 2 * DEPTH + PROCESSES * 20);

    CLEANUP(buffer_free) Buffer packed = {0};
    assert_int_equal(pprof_pack(&draft, &packed), 0);
    const char *path = scratch_file("profile.gz", "");
    FILE *file = fopen(path, "w");
    REQUIRE(file && fwrite(packed.data, packed.length, 1, file) == 1 && fclose(file) == 0);
    process_output(ARGS("gzip", "-d", path));
    static uint8_t plain[4 << 20];
    REQUIRE((file = fopen(TEXT("%s/profile", scratch_directory()), "r")));
    size_t size = fread(plain, 1, sizeof plain, file);
    fclose(file);
    assert_in_range(size, 10 * packed.length, sizeof plain - 1);

    static bool seen[STACKS][PROCESSES];
    size_t samples = 0;
    uint64_t period = 0;
    for (Bytes bytes = {.next = plain, .end = plain + size}; bytes.next < bytes.end;) {
        WireField field = take_field(&bytes);
        if (field.id == PROFILE_PERIOD)
            period = field.number;
        if (field.id == PROFILE_SAMPLE) {
            note_sample(field.content, seen);
            samples++;
        }
    }
    assert_int_equal(samples, STACKS * PROCESSES);
    assert_int_equal(period, WEIGHT);
}

int main(void) {
    return RUN_CASES(CASE(each_stack_and_process_is_held_once_and_each_pair_is_one_sample));
}
