// branching PROCESSES: each of them takes one page fault in each of 200 stacks of 300 frames.
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACKS = 200, DEPTH = 300, PAGE_BYTES = 64 << 10 };

// Build it with -O0, so that each call has its frame.
static void descend(int depth, unsigned path, volatile char *page);

static void turn(int depth, unsigned path, volatile char *page) {
    descend(depth, path, page);
}

// The bits of `path` say where it turns, so each path is another stack.
static void descend(int depth, unsigned path, volatile char *page) {
    if (depth == 0)
        *page = 1;
    else if (path & 1)
        turn(depth - 1, path >> 1, page);
    else
        descend(depth - 1, path >> 1, page);
}

static void fault_in_each_stack(void) {
    char *pages = mmap(NULL, (size_t)STACKS * PAGE_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        _exit(EXIT_FAILURE);
    madvise(pages, (size_t)STACKS * PAGE_BYTES, MADV_NOHUGEPAGE);
    for (unsigned path = 0; path < STACKS; path++)
        descend(DEPTH, path, pages + (size_t)path * PAGE_BYTES);
    usleep(20000); // for the unwinder to keep up
}

int main(int argc, char **argv) {
    for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 0; left > 0; left--) {
        pid_t child = fork();
        if (child == 0) {
            fault_in_each_stack();
            _exit(EXIT_SUCCESS);
        }
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
