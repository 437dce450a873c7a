// Mounts that no other process sees, and that end with the test.
#pragma once

#include <sched.h>
#include <sys/mount.h>

#include "support/test.h"

static inline void enter_private_mounts(void) {
    REQUIRE(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
}

// For test_defer.
static inline void unmount(void *path) {
    umount2(path, MNT_DETACH);
}
