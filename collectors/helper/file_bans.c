#include "collectors/helper/file_bans.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/error.h"

// Not for good, since the file may just have been in hand when memory ran out.
#define BAN_NS (600 * NS_PER_SECOND)

enum { MAX_BANNED = 256 };

static uint64_t unshared;
static volatile uint64_t *current = &unshared;
static struct Ban {
    uint64_t id;
    uint64_t until_ns;
} banned[MAX_BANNED]; // each unwinder inherits them
static size_t ban_count;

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

bool file_bans_begin_read(uint64_t id) {
    for (size_t i = 0; i < MIN(ban_count, MAX_BANNED); i++)
        if (banned[i].id == id && monotonic_ns() < banned[i].until_ns)
            return false;
    *current = id;
    return true;
}

void file_bans_end_read(void) {
    *current = 0;
}
