#include "collectors/helper/file_bans.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/dict.h"
#include "base/error.h"

// Not for good, since the file may just have been in hand when memory ran out.
#define BAN_NS (600 * NS_PER_SECOND)

// A workload's reads may take a quarter of the unwinder's time, and this much at once.
#define BURST_NS (2 * NS_PER_SECOND)

enum { MAX_BANNED = 256, TIME_FACTOR = 4, MAX_WORKLOADS = 1024 };

static uint64_t unshared;
static volatile uint64_t *current = &unshared;
static struct Ban {
    uint64_t id;
    uint64_t until_ns;
} banned[MAX_BANNED]; // each unwinder inherits them
static size_t ban_count;

static uint64_t workload;
static Dict debts = {.limit = MAX_WORKLOADS}; // by workload: when its reads will be paid for
static uint64_t cpu_before_ns;

int file_bans_open(void) {
    void *shared =
        mmap(NULL, sizeof *current, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return last_error();
    current = shared;
    return 0;
}

void file_bans_update(bool has_failed) {
    if (*current && has_failed)
        banned[ban_count++ % MAX_BANNED] =
            (struct Ban){.id = *current, .until_ns = monotonic_ns() + BAN_NS};
    *current = 0;
}

void file_bans_serve(uint64_t workload_id) {
    workload = workload_id;
}

int file_bans_begin_read(uint64_t id) {
    uint64_t now_ns = monotonic_ns();
    for (size_t i = 0; i < MIN(ban_count, MAX_BANNED); i++)
        if (banned[i].id == id && now_ns < banned[i].until_ns)
            return -EBADMSG;
    const uint64_t *paid_ns = dict_get(&debts, &workload, sizeof workload);
    if (workload && paid_ns && *paid_ns > now_ns + TIME_FACTOR * BURST_NS)
        return -EBUSY;
    *current = id;
    cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return 0;
}

void file_bans_end_read(void) {
    *current = 0;
    uint64_t cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
    uint64_t *paid_ns = dict_get(&debts, &workload, sizeof workload)
                            ?: dict_put(&debts, &workload, sizeof workload, sizeof *paid_ns);
    if (paid_ns)
        *paid_ns = MAX(*paid_ns, monotonic_ns()) + TIME_FACTOR * cost_ns;
}
