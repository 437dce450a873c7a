// A workload for profiles that does one odd thing, which its first argument names, and then spins
// in odd_spin until it is killed. For x86-64.
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define NO_TAIL_CALL() __asm__ volatile("")
#define IS(word) (strcmp(argv[1], word) == 0)

enum { PAGE = 4096, ALL = PROT_READ | PROT_WRITE | PROT_EXEC };

static volatile int is_running = 1;

// It has a page to itself.
__attribute__((aligned(PAGE), section("own_page"))) APART static void odd_spin(void) {
    while (is_running)
        continue;
    __asm__ volatile(".p2align 12");
}

static APART void odd_call(void (*code)(void (*)(void))) {
    code(odd_spin);
    NO_TAIL_CALL();
}

static APART void *odd_thread(void *data) {
    odd_spin();
    return data;
}

static APART void odd_descend(long depth, size_t bytes) { // NOLINT(misc-no-recursion)
    char frame[bytes];
    __asm__ volatile("" : : "r"(frame) : "memory");
    if (depth > 1)
        odd_descend(depth - 1, bytes);
    else
        odd_spin();
    NO_TAIL_CALL();
}

// As node and PHP do for huge pages.
static void move_code_into_memory(void) {
    static char copy[PAGE];
    void *page = (void *)odd_spin;
    memcpy(copy, page, PAGE);
    if (mmap(page, PAGE, ALL, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        exit(1);
    memcpy(page, copy, PAGE);
}

// It keeps a frame pointer, and calls its argument. With a name, it is in the perf map, and that
// many lines follow it there.
static void run_compiled(int fd, int flags, const char *name, long lines) {
    static const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    if (fd >= 0 && ftruncate(fd, PAGE) < 0)
        exit(1);
    void *memory = mmap(NULL, PAGE, ALL, flags, fd, 0);
    memcpy(memory, code, sizeof code);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = name ? fopen(path, "w") : NULL;
    if (map) {
        fprintf(map, "%p %zx %s\n", memory, sizeof code, name);
        for (long i = 1; i <= lines; i++)
            fprintf(map, "%lx 100 %0100ld\n", i << 8, i);
        fclose(map);
    }
    odd_call((void (*)(void (*)(void)))memory);
}

// Each has many mappings of code.
static void start_crowd(long count) {
    int fd = open("/proc/self/exe", O_RDONLY);
    for (int i = 0; i < 1000; i++)
        if (mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED)
            exit(1);
    for (long i = 0; i < count; i++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, 9);
            pause();
        }
    }
    puts("waiting");
    fflush(stdout);
    pause();
}

int main(int argc, char **argv) {
    long number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    if (IS("huge")) {
        move_code_into_memory();
    } else if (IS("memfd")) {
        run_compiled(memfd_create("code", 0), MAP_SHARED, NULL, 0);
    } else if (IS("shared")) {
        run_compiled(-1, MAP_SHARED | MAP_ANONYMOUS, NULL, 0);
    } else if (IS("dll")) {
        run_compiled(open(argv[2], O_RDWR | O_CREAT, 0600), MAP_SHARED, NULL, 0);
    } else if (IS("named")) {
        run_compiled(-1, MAP_PRIVATE | MAP_ANONYMOUS, argv[3], number);
    } else if (IS("orphan")) {
        pthread_create(&(pthread_t){0}, NULL, odd_thread, NULL);
        pthread_exit(NULL);
    } else if (IS("deep")) {
        odd_descend(number, strtoul(argv[3], NULL, 10));
    } else if (IS("crowd")) {
        start_crowd(number);
    }
    odd_spin();
    return 0;
}
