#include "collectors/linux/bpf/stalls.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdlib.h>

#include "collectors/linux/bpf/object.h"
#include "collectors/linux/bpf/reasons.h"

enum { BATCH = 128 };

static const unsigned char program[] = {
#include "stalls.bpf.inc"
};

struct StallCounter {
    BpfObject object;
};

static int load(BpfObject *object, bool is_v1, Error *error) {
    TRY(object_open(object, program, sizeof program, error));
    ProgramSettings settings = {.is_v1 = is_v1};
    reasons_configure(&settings);
    TRY(object_configure(object, &settings, error));
    return object_load(object, error);
}

int stall_counter_open(StallCounter **counter, bool is_v1, Error *error) {
    if (!(*counter = calloc(1, sizeof **counter)))
        return FAIL_NO_MEMORY(error);
    int result = load(&(*counter)->object, is_v1, error);
    if (result < 0)
        stall_counter_close(counter);
    return result;
}

void stall_counter_close(StallCounter **counter) {
    if (*counter)
        object_close(&(*counter)->object);
    free(*counter);
    *counter = NULL;
}

int stall_counter_drain(StallCounter *counter, StallRowTaker *take, void *data) {
    int fd = bpf_map__fd(object_map(&counter->object, "stall_rows"));
    StallKey keys[BATCH];
    StallRow rows[BATCH];
    uint64_t position = 0;
    for (void *from = NULL;; from = &position) {
        uint32_t count = BATCH;
        int result = bpf_map_lookup_and_delete_batch(fd, from, &position, keys, rows, &count, NULL);
        if (result < 0 && result != -ENOENT)
            return result;
        for (uint32_t i = 0; i < count; i++)
            take(data, keys[i], &rows[i]);
        if (result == -ENOENT)
            return 0;
    }
}
