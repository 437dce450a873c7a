#include "base/memory_limit.h"

#include "base/file.h"
#include "base/text.h"

// A container may have its own cgroup mounted as the root, which the climb reaches too.
static uint64_t lowest_limit(const char *mount, char *cgroup, const char *file) {
    uint64_t lowest = UINT64_MAX;
    for (;;) {
        long limit = 0;
        if (file_read_integer(&limit, "%s%s/%s", mount, cgroup, file) == 0 && limit > 0)
            lowest = MIN(lowest, (uint64_t)limit);
        char *slash = strrchr(cgroup, '/');
        if (!slash)
            return lowest;
        *slash = '\0';
    }
}

// The --path flags lead to the host's view, so our own cgroup is found through our own mounts.
uint64_t memory_limit_bytes(void) {
    CLEANUP(buffer_free) Buffer table = {0};
    if (file_read("/proc/self/cgroup", 1 << 16, &table) < 0)
        return UINT64_MAX;
    buffer_string(&table);
    uint64_t lowest = UINT64_MAX;
    // Lines such as "4:memory:/a/b" in v1, and "0::/a/b" in v2.
    for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        uint64_t limit = UINT64_MAX;
        if (line && text_equal(controllers, "memory"))
            limit = lowest_limit("/sys/fs/cgroup/memory", line, "memory.limit_in_bytes");
        else if (line && text_equal(controllers, ""))
            limit = lowest_limit("/sys/fs/cgroup", line, "memory.max");
        lowest = MIN(lowest, limit);
    }
    return lowest;
}
