// Decodes the records of a ring. Every event on it has sample_id_all, and at least RECORD_BASICS.
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A sample starts with these three words, and any other record ends with them in reverse order.
#define RECORD_BASICS (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
enum { RECORD_BASIC_WORDS = 3 };

// What a stack takes. They come together.
#define RECORD_STACKS (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)

// The registers of such a sample, in perf's numbering: those that unwinding may need.
#ifdef __x86_64__
#define SAMPLED_REGISTERS UINT64_C(0xff01ff)
#else
#define SAMPLED_REGISTERS UINT64_C(0x1ffffffff)
#endif
enum { REGISTER_COUNT = __builtin_popcountll(SAMPLED_REGISTERS) };

// Only these parts are ever asked for. Those that are absent decode as 0.
typedef struct {
    uint32_t pid;
    uint32_t tid;
    uint64_t time_ns;
    uint64_t period;
    const uint8_t *raw;
    size_t raw_size;
    uint64_t cgroup_id;
    bool in_user_mode;

    const uint64_t *chain;
    size_t chain_length;
    const uint64_t *registers; // of user space; NULL for a thread of the kernel
    bool is_32_bit;
    const uint64_t *stack;
    size_t stack_size; // in bytes

    // No part of the kernel's record: what BPF has noted of a language runtime's frames.
    const uint64_t *side;
    size_t side_size; // in bytes
} RawSample;

static inline size_t record_word_count(const struct perf_event_header *record) {
    return record->size / sizeof(uint64_t) - 1;
}

// The 64-bit words after the header.
static inline const uint64_t *record_words(const struct perf_event_header *record) {
    return (const uint64_t *)(record + 1);
}

// The event that wrote it; 0 for a record that is too short.
uint64_t record_event_id(const struct perf_event_header *record);

// False if the record's size doesn't match its type.
bool record_decode_sample(const struct perf_event_header *record, uint64_t sample_type,
                          RawSample *sample);
