#include "collectors/helper/budget.h"

#include <malloc.h>
#include <stdlib.h>

static size_t limit;
static bool (*evict_one)(void);

void budget_set(size_t limit_bytes, bool (*evict)(void)) {
    limit = limit_bytes;
    evict_one = evict;
}

size_t budget_used(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

bool budget_make_room(size_t bytes) {
    if (limit == 0)
        return true;
    if (bytes > limit || (evict_one && bytes > limit / 2))
        return false;
    while (budget_used() + bytes > limit)
        if (!evict_one || !evict_one())
            return false;
    return true;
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
