// Makes chosen allocations fail: those of the libraries too, or under a sanitizer, which owns
// malloc, just the exporter's own.
#include "support/failing_malloc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static MallocPlan *plan;

__attribute__((constructor)) static void map_plan(void) {
    int fd = open(getenv("FAILING_MALLOC") ?: "", O_RDWR);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static bool must_fail(void) {
    if (!plan || plan->to_fail <= 0 || plan->to_pass-- > 0)
        return false;
    plan->to_fail--;
    errno = ENOMEM;
    return true;
}

#define REPLACE(name, parameters, arguments)                                                       \
    void *real_##name parameters __asm__(REAL #name);                                              \
    void *our_##name parameters __asm__(OURS #name);                                               \
    void *our_##name parameters {                                                                  \
        return must_fail() ? NULL : real_##name arguments;                                         \
    }
#if SANITIZED
#define REAL "__real_"
#define OURS "__wrap_"
#else
#define REAL "__libc_"
#define OURS ""
#endif

REPLACE(malloc, (size_t size), (size))
REPLACE(calloc, (size_t count, size_t size), (count, size))
REPLACE(realloc, (void *block, size_t size), (block, size))
