#include "collectors/helper/budget.h"

#include <malloc.h>
#include <stdlib.h>

static size_t limit;
static bool (*evict_one)(void);

void budget_set(size_t limit_bytes, bool (*evict)(void)) {
    limit = limit_bytes;
    evict_one = evict;
}

static size_t budget_used(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

// Returns what is then in use. Each look takes malloc up to a millisecond.
static size_t evict_down_to(size_t bytes) {
    size_t used = budget_used();
    while (used > bytes && evict_one && evict_one())
        used = budget_used();
    return used;
}

bool budget_make_room(size_t bytes) {
    if (limit == 0)
        return true;
    if (bytes > limit || (evict_one && bytes > limit / 2))
        return false;
    return evict_down_to(limit - bytes) + bytes <= limit;
}

size_t budget_trim(void) {
    return evict_down_to(limit);
}

bool budget_has_slack(void) {
    enum { LARGE_BYTES = 1 << 20 };
    void *volatile block = malloc(LARGE_BYTES); // or the compiler leaves the call out
    bool has_slack = block != NULL;
    free(block);
    return has_slack;
}

bool budget_recover(void) {
    bool has_evicted = false;
    while (!budget_has_slack() && evict_one && evict_one()) {
        has_evicted = true;
        malloc_trim(0);
    }
    return has_evicted;
}
