// Stands in for systemd.c in a build without libsystemd.
#include <stdlib.h>

#include "exporter/systemd.h"

int systemd_connect(Error *error) {
    return getenv("LISTEN_FDS") ? FAIL(error, -ENOTSUP,
                                       "this build can't take sockets from systemd; install "
                                       "libsystemd and build again")
                                : 0;
}

int systemd_take_sockets(UNUSED int *sockets, UNUSED size_t capacity, UNUSED Error *error) {
    return 0;
}

void systemd_notify(UNUSED const char *state) {
}
