#include "collectors/helper/budget.h"

#include <malloc.h>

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
    if (bytes > limit)
        return false;
    while (budget_used() + bytes > limit)
        if (!evict_one || !evict_one())
            return false;
    return true;
}
