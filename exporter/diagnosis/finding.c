#include "exporter/diagnosis/finding.h"

const char *const cause_names[CAUSES] = {
    [CAUSE_NEIGHBOUR] = "neighbour",
    [CAUSE_OWN_THREADS] = "own_threads",
    [CAUSE_SYSTEM] = "system",
    [CAUSE_THROTTLED] = "throttled",
    [CAUSE_STEAL] = "steal",
    [CAUSE_DISK] = "disk",
    [CAUSE_MEMORY] = "memory",
    [CAUSE_LOCK] = "lock",
    [CAUSE_FUNCTION] = "function",
    [CAUSE_STUCK] = "stuck",
    [CAUSE_GC] = "gc",
    [CAUSE_GIL] = "gil",
    [CAUSE_SERVER] = "server",
    [CAUSE_LATENCY] = "latency",
};

Finding *finding_copy(const Finding *finding) {
    Finding draft = *finding;
    const char **texts[] = {&draft.culprit, &draft.culprit_cgroup, &draft.function, &draft.stack};
    size_t size = sizeof draft;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        size += *texts[i] ? strlen(*texts[i]) + 1 : 0;
    Finding *copy = malloc(size);
    if (!copy)
        return NULL;
    char *next = (char *)(copy + 1);
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        const char *text = *texts[i];
        if (!text)
            continue;
        *texts[i] = next;
        next = stpcpy(next, text) + 1;
    }
    *copy = draft;
    return copy;
}
