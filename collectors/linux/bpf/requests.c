#include "collectors/linux/bpf/requests.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { BATCH = 256 };

static const unsigned char program[] = {
#include "requests.bpf.inc"
};

int bpf_requests_load(BpfRequests *programs, const ProgramSettings *settings, uint32_t max_sockets,
                      Error *error) {
    BpfObject *object = &programs->object;
    TRY(object_open(object, program, sizeof program, error));
    programs->max_sockets = max_sockets;
    if (libbpf_find_vmlinux_btf_id("sk_data_ready", BPF_TRACE_RAW_TP) <= 0)
        object_leave_out(object, "on_unix_bytes");
    struct bpf_map *connections = object_map(object, "connections");
    bpf_map__set_max_entries(connections, max_sockets);
    if (!(programs->scratch = calloc(VISIT_BATCH, bpf_map__value_size(connections))))
        return FAIL_NO_MEMORY(error);
    TRY(object_configure(object, settings, error));
    TRY(object_load(object, error));
    void *globals = mmap(NULL, sizeof *programs->globals, PROT_READ | PROT_WRITE, MAP_SHARED,
                         bpf_map__fd(object_map(object, ".data.requests")), 0);
    if (globals == MAP_FAILED)
        return object_explain(last_error(), error);
    programs->globals = globals;
    return 0;
}

void bpf_requests_close(BpfRequests *programs) {
    if (programs->globals)
        munmap((void *)programs->globals, sizeof *programs->globals);
    object_close(&programs->object);
    free(programs->scratch);
    *programs = (BpfRequests){0};
}

int bpf_requests_visit(const BpfRequests *programs) {
    const struct bpf_map *connections = object_map(&programs->object, "connections");
    int program_fd = object_program(&programs->object, "visit");
    void *keys = (void *)programs->globals->sockets_to_visit;
    uint64_t position = 0;
    for (void *from = NULL;; from = &position) {
        uint32_t count = VISIT_BATCH;
        int result = bpf_map_lookup_batch(bpf_map__fd(connections), from, &position, keys,
                                          programs->scratch, &count, NULL);
        if (result < 0 && result != -ENOENT)
            return result;
        TRY(object_run_here(program_fd, count));
        if (result == -ENOENT)
            return 0;
    }
}

// An addition is lost only if its CPU stalls between reading the turn and adding.
int bpf_requests_drain(BpfRequests *programs, ExchangeListener *listener, void *data) {
    uint64_t turn = __atomic_fetch_add(&programs->globals->turn, 1, __ATOMIC_SEQ_CST);
    programs->globals->address_sums = 0;
    int fd = bpf_map__fd(object_map(&programs->object, turn & 1 ? "odd_sums" : "even_sums"));
    ExchangeKey keys[BATCH];
    ExchangeSum sums[BATCH];
    uint64_t position = 0;
    for (void *from = NULL;; from = &position) {
        uint32_t count = BATCH;
        int result = bpf_map_lookup_and_delete_batch(fd, from, &position, keys, sums, &count, NULL);
        if (result < 0 && result != -ENOENT)
            return result;
        for (uint32_t i = 0; i < count; i++)
            listener(data, &keys[i], &sums[i]);
        if (result == -ENOENT)
            return 0;
    }
}
