// Uses a file or a disk in one way until it is killed. Each second it prints the mean time of a
// step in ms, and the share of that second which the steps took.
//
// Usage: disk_user WAY PATH MIB
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"

enum { BLOCK = 4096, MIB = 1 << 20 };

static int fd;
static off_t size;
static char *block; // a MiB

static void check(bool is_true, const char *what) {
    if (!is_true) {
        perror(what);
        exit(1);
    }
}

static void *map(size_t length, int flags, int file, off_t offset) {
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, file, offset);
    check(memory != MAP_FAILED, "mmap");
    return memory;
}

static off_t any_place(off_t length) {
    return lrand48() % (size / length) * length;
}

static off_t next_place(off_t length) {
    static off_t steps;
    return steps++ * length % size;
}

static void touch_pages(void) {
    static volatile char *pages;
    pages = pages ?: map((size_t)size, MAP_SHARED, fd, 0);
    for (int i = 0; i < 20; i++)
        (void)pages[any_place(BLOCK)];
}

static void sync_block(void) {
    check(pwrite(fd, block, BLOCK, next_place(BLOCK)) == BLOCK && fdatasync(fd) == 0, "sync");
}

static void write_much(void) {
    check(pwrite(fd, block, MIB, next_place(MIB)) == MIB, "write");
}

static void read_block(void) {
    check(pread(fd, block, BLOCK, any_place(BLOCK)) == BLOCK, "read");
}

static void read_on(void) {
    check(pread(fd, block, MIB / 8, next_place(MIB / 8)) == MIB / 8, "read");
}

static void read_by_aio(void) {
    static aio_context_t context;
    check(context || syscall(SYS_io_setup, 1, &context) == 0, "io_setup");
    struct iocb request = {.aio_fildes = (uint32_t)fd,
                           .aio_lio_opcode = IOCB_CMD_PREAD,
                           .aio_buf = (uintptr_t)block,
                           .aio_nbytes = MIB,
                           .aio_offset = any_place(MIB)};
    struct iocb *requests[] = {&request};
    struct io_event event = {0};
    check(syscall(SYS_io_submit, context, 1, requests) == 1 &&
              syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == MIB,
          "aio");
}

// The ring has one entry, which is always the first.
static void read_by_ring(void) {
    static struct io_uring_params ring;
    static int ring_fd;
    static char *heads;
    static struct io_uring_sqe *request;
    if (!heads) {
        check((ring_fd = (int)syscall(SYS_io_uring_setup, 1, &ring)) >= 0, "io_uring_setup");
        heads = map(BLOCK, MAP_SHARED, ring_fd, IORING_OFF_SQ_RING);
        request = map(sizeof *request, MAP_SHARED, ring_fd, IORING_OFF_SQES);
    }
    *request = (struct io_uring_sqe){.opcode = IORING_OP_READ,
                                     .fd = fd,
                                     .addr = (uintptr_t)block,
                                     .len = MIB,
                                     .off = (uint64_t)any_place(MIB)};
    ++*(uint32_t *)(heads + ring.sq_off.tail);
    check(syscall(SYS_io_uring_enter, ring_fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1,
          "enter");
    uint32_t index = (*(uint32_t *)(heads + ring.cq_off.head))++ % ring.cq_entries;
    check(((struct io_uring_cqe *)(heads + ring.cq_off.cqes))[index].res == MIB, "io_uring");
}

static void hold_memory(void) {
    static off_t held;
    if (held >= size)
        pause();
    memset(map(MIB, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, MIB);
    held += MIB;
}

static const struct Way {
    const char *name;
    void (*step)(void);
    int flags;
    useconds_t pause;
} ways[] = {
    {"page", touch_pages, 0, 2000},       {"sync", sync_block, 0, 2000},
    {"flood", write_much, O_DIRECT, 0},   {"dirty", write_much, 0, 0},
    {"log", write_much, 0, 100000},       {"scan", read_on, 0, 50000},
    {"read", read_block, O_DIRECT, 0},    {"aio", read_by_aio, O_DIRECT, 0},
    {"uring", read_by_ring, O_DIRECT, 0}, {"hold", hold_memory, 0, 0},
};

int main(int argc, char **argv) {
    const struct Way *way = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(ways) && argc == 4; i++)
        way = strcmp(ways[i].name, argv[1]) == 0 ? &ways[i] : way;
    check(way, "usage: disk_user WAY PATH MIB");
    size = strtol(argv[3], NULL, 10) * MIB;
    block = map(MIB, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check((fd = open(argv[2], O_RDWR | O_CREAT | way->flags, 0600)) >= 0, argv[2]);
    for (;;) {
        uint64_t start_ns = monotonic_ns();
        uint64_t busy_ns = 0;
        double steps = 0;
        for (uint64_t before_ns; (before_ns = monotonic_ns()) < start_ns + NS_PER_SECOND; steps++) {
            way->step();
            busy_ns += monotonic_ns() - before_ns;
            if (way->pause)
                usleep(way->pause);
        }
        printf("%f %f\n", (double)busy_ns / 1e6 / steps,
               (double)busy_ns / (double)(monotonic_ns() - start_ns));
        fflush(stdout);
    }
}
