#include "collectors/linux/perf/record.h"

#include <string.h>

uint64_t record_event_id(const struct perf_event_header *record) {
    size_t words = record_word_count(record);
    if (words == 0)
        return 0;
    return record_words(record)[record->type == PERF_RECORD_SAMPLE ? 0 : words - 1];
}

typedef struct {
    const uint64_t *next;
    const uint64_t *end;
} Words;

// NULL if there are fewer.
static const uint64_t *take(Words *words, uint64_t count) {
    if (count > (uint64_t)(words->end - words->next))
        return NULL;
    words->next += count;
    return words->next - count;
}

static bool decode_chain(Words *words, RawSample *sample) {
    const uint64_t *length = take(words, 1);
    sample->chain_length = length ? *length : 0;
    return length && (sample->chain = take(words, *length));
}

static bool decode_raw(Words *words, RawSample *sample) {
    uint32_t size = 0;
    if (words->next == words->end)
        return false;
    memcpy(&size, words->next, sizeof size);
    sample->raw = (const uint8_t *)words->next + sizeof size;
    sample->raw_size = size;
    return (sizeof size + size) % 8 == 0 && take(words, (sizeof size + size) / 8);
}

// The stack has its full size, and then says how much of that could be copied.
static bool decode_user_state(Words *words, RawSample *sample) {
    const uint64_t *abi = take(words, 1);
    if (!abi || (*abi && !(sample->registers = take(words, REGISTER_COUNT))))
        return false;
    sample->is_32_bit = *abi == PERF_SAMPLE_REGS_ABI_32;
    const uint64_t *size = take(words, 1);
    if (!size || !(sample->stack = take(words, *size / 8)))
        return false;
    const uint64_t *copied = *size ? take(words, 1) : size;
    sample->stack_size = copied ? *copied : 0;
    return copied && *copied <= *size / 8 * 8;
}

bool record_decode_sample(const struct perf_event_header *record, uint64_t sample_type,
                          RawSample *sample) {
    const uint64_t *word = record_words(record);
    const uint64_t *end = word + record_word_count(record);
    // Each part takes one word; the raw part at least one.
    if (end - word < __builtin_popcountll(sample_type))
        return false;
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    *sample = (RawSample){.in_user_mode =
                              mode == PERF_RECORD_MISC_USER || mode == PERF_RECORD_MISC_GUEST_USER};
    word++; // the identifier
    if (sample_type & PERF_SAMPLE_TID) {
        uint32_t ids[2];
        memcpy(ids, word++, sizeof ids);
        sample->pid = ids[0];
        sample->tid = ids[1];
    }
    if (sample_type & PERF_SAMPLE_TIME)
        sample->time_ns = *word++;
    if (sample_type & PERF_SAMPLE_PERIOD)
        sample->period = *word++;
    if (sample_type & PERF_SAMPLE_CGROUP)
        sample->cgroup_id = *--end;
    Words rest = {.next = word, .end = end};
    bool has_stack = sample_type & RECORD_STACKS;
    return (!has_stack || decode_chain(&rest, sample)) &&
           (!(sample_type & PERF_SAMPLE_RAW) || decode_raw(&rest, sample)) &&
           (!has_stack || decode_user_state(&rest, sample)) && rest.next == end;
}
