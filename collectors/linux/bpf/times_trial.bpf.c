// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Loads only if the kernel lets programs read a counter's times. It never runs.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char program_license[] SEC("license") = "GPL";

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(int));
} counters SEC(".maps");

SEC("raw_tp")
int read_times(void *ctx) {
    struct bpf_perf_event_value value;
    return bpf_perf_event_read_value(&counters, 0, &value, sizeof value) == 0;
}
