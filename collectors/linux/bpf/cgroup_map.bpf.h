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

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(key_size, sizeof(RowKey));
} rows SEC(".maps");

// Rows that the map didn't take, and messages without a row, which only wake the exporter.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 64 << 10);
} overflow SEC(".maps");

PER_CPU(RowWriter, row_writers);

static __always_inline void ask_exporter(__u32 *wish) {
    if (*wish)
        return;
    *wish = true;
    bpf_ringbuf_output(&overflow, &(__u64){0}, sizeof(__u64), 0);
}

static __always_inline void note_new_entry(void) {
    INCREMENT(globals.rows_added);
    if (globals.rows_added >= globals.crowded_at)
        ask_exporter(&globals.wants_drain);
}

// An insert can fail though there is room, since the kernel can't wait for memory here.
__noinline int store_fresh_row(void) {
    RowWriter *writer = on_this_cpu(&row_writers);
    if (!writer)
        return 0;
    KeyedRow *row = &writer->fresh;
    __u64 size = sizeof row->key + settings.row_words * sizeof(__u64);
    if (bpf_map_update_elem(&rows, &row->key, row->words, BPF_NOEXIST) == 0)
        note_new_entry();
    else if (bpf_ringbuf_output(&overflow, row, size, 0))
        INCREMENT(globals.dropped);
    for (__u32 word = 0; word < MAX_ROW_WORDS && word < settings.row_words; word++)
        row->words[word] = 0;
    return 0;
}

// NULL on a CPU that is left out.
static __always_inline RowWriter *row_writer(void) {
    RowWriter *writer = on_this_cpu(&row_writers);
    return writer && writer->fresh.key.epoch ? writer : NULL;
}

// The cgroup's row, to add to until row_close.
static __always_inline void *row_open(RowWriter *writer, __u64 cgroup_id) {
    writer->fresh.key.cgroup_id = cgroup_id;
    void *row = bpf_map_lookup_elem(&rows, &writer->fresh.key);
    writer->is_fresh = !row;
    return row ? row : writer->fresh.words;
}

static __always_inline void row_close(const RowWriter *writer) {
    if (writer->is_fresh)
        store_fresh_row();
}

// From here on this CPU leaves its rows of other epochs alone.
static __always_inline void enter_epoch(__u64 epoch) {
    RowWriter *writer = on_this_cpu(&row_writers);
    if (writer)
        writer->fresh.key = (RowKey){.cpu = bpf_get_smp_processor_id(), .epoch = (__u32)epoch};
}
