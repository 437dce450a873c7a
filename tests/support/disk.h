// A loop device of the test's own, on a scratch file.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>

#include "support/test.h"

typedef struct {
    const char *path;
    const char *name;   // as tracepoints print it
    const char *filter; // for its requests alone
    int fd;             // it lasts as long as this is open
} Disk;

static inline void disk_close(void *disk) {
    close_fd(&((Disk *)disk)->fd);
}

static inline const Disk *disk_of_size(off_t bytes) {
    enum { LOOP_MAJOR = 7 };
    Disk *disk = arena_alloc(&test_arena, sizeof *disk);
    CLEANUP(close_fd) int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    CLEANUP(close_fd) int file = open(scratch_file("disk", ""), O_RDWR | O_CLOEXEC);
    REQUIRE(disk && control >= 0 && file >= 0 && ftruncate(file, bytes) == 0);
    struct loop_config config = {.fd = (uint32_t)file, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    // Another program may take the free device first.
    for (;; close_fd(&disk->fd)) {
        int minor = ioctl(control, LOOP_CTL_GET_FREE);
        *disk = (Disk){TEXT("/dev/loop%d", minor), TEXT("%d,%d", LOOP_MAJOR, minor),
                       TEXT("dev == %d", LOOP_MAJOR << 20 | minor), -1};
        disk->fd = open(disk->path, O_RDWR | O_CLOEXEC);
        if (ioctl(disk->fd, LOOP_CONFIGURE, &config) == 0)
            break;
        REQUIRE(errno == EBUSY);
    }
    test_defer(disk_close, disk);
    return disk;
}

static inline const Disk *disk_create(void) {
    return disk_of_size(4 << 20);
}

// A sampler `disk` of the time that its requests take.
static inline const char *disk_sampler(const Disk *disk, const char *by) {
    return TEXT("{name: disk, since: 'block:block_rq_issue', event: 'block:block_rq_complete', "
                "key: [dev, sector], since_filter: '%s', filter: '%s', histogram: true, by: [%s]}",
                disk->filter, disk->filter, by);
}
