// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel's side of cgroup_map.h: a row of sums for each cgroup and CPU that had something to
// add since the exporter last drained them.
//
// A CPU writes only to its own rows of its current epoch, so sums need no atomics. The programs
// that add to rows must not interleave on one CPU: they run with interrupts off, or for the
// exporter, or they keep the others out, as on_move does.
#pragma once

#include "collectors/linux/bpf/kernel.bpf.h"

typedef struct {
    bool is_fresh;
    // Stands in for a row that isn't in the map yet. Between uses its words are zero, and its key
    // holds the CPU's epoch, which is 0 on a CPU that is left out.
    KeyedRow fresh;
} RowWriter;

// One set of maps. A program may add to two, so each function here is told which.
typedef struct {
    void *rows;
    void *overflow; // rows that the map didn't take, and messages that only wake the exporter
    void *writers;
    ProgramGlobals *globals;
} RowMaps;

#define DECLARE_ROW_MAPS(name)                                                                     \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH);                                                           \
        __uint(key_size, sizeof(RowKey));                                                          \
    } name##_rows SEC(".maps");                                                                    \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_RINGBUF);                                                        \
        __uint(max_entries, 64 << 10);                                                             \
    } name##_overflow SEC(".maps");                                                                \
    PER_CPU(RowWriter, name##_writers);                                                            \
    ProgramGlobals name##_globals SEC(".data." #name)

#define ROW_MAPS(name)                                                                             \
    ((RowMaps){.rows = &name##_rows,                                                               \
               .overflow = &name##_overflow,                                                       \
               .writers = &name##_writers,                                                         \
               .globals = &name##_globals})

static __always_inline void ask_exporter(RowMaps maps, __u32 *wish) {
    if (*wish)
        return;
    *wish = true;
    bpf_ringbuf_output(maps.overflow, &(__u64){0}, sizeof(__u64), 0);
}

static __always_inline void note_new_entry(RowMaps maps) {
    INCREMENT(maps.globals->rows_added);
    if (maps.globals->rows_added >= maps.globals->crowded_at)
        ask_exporter(maps, &maps.globals->wants_drain);
}

// NULL on a CPU that is left out.
static __always_inline RowWriter *row_writer(RowMaps maps) {
    RowWriter *writer = on_this_cpu(maps.writers);
    return writer && writer->fresh.key.epoch ? writer : NULL;
}

// The cgroup's row, to add to. If the writer then `is_fresh`, store_fresh_row must follow.
static __always_inline void *row_open(RowMaps maps, RowWriter *writer, __u64 cgroup_id) {
    writer->fresh.key.cgroup_id = cgroup_id;
    void *row = bpf_map_lookup_elem(maps.rows, &writer->fresh.key);
    writer->is_fresh = !row;
    return row ? row : writer->fresh.words;
}

// An insert can fail though there is room, since the kernel can't wait for memory here.
static __always_inline int store_fresh_row(RowMaps maps, __u32 words) {
    RowWriter *writer = on_this_cpu(maps.writers);
    if (!writer)
        return 0;
    KeyedRow *row = &writer->fresh;
    if (bpf_map_update_elem(maps.rows, &row->key, row->words, BPF_NOEXIST) == 0)
        note_new_entry(maps);
    else if (bpf_ringbuf_output(maps.overflow, row, sizeof row->key + words * sizeof(__u64), 0))
        INCREMENT(maps.globals->dropped);
    for (__u32 word = 0; word < MAX_ROW_WORDS && word < words; word++)
        ((volatile __u64 *)row->words)[word] = 0; // or clang calls memset
    return 0;
}

// From here on this CPU leaves its rows of other epochs alone.
static __always_inline void enter_epoch(RowMaps maps, __u64 epoch) {
    RowWriter *writer = on_this_cpu(maps.writers);
    if (writer)
        writer->fresh.key = (RowKey){.cpu = bpf_get_smp_processor_id(), .epoch = (__u32)epoch};
}
