#include "exporter/systemd.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

static void *library;
#define CALL(function, ...) ((__typeof__(&function))dlsym(library, #function))(__VA_ARGS__)

int systemd_connect(Error *error) {
    if (getenv("LISTEN_FDS") || getenv("NOTIFY_SOCKET"))
        library = dlopen("libsystemd.so.0", RTLD_NOW);
    if (!library && getenv("LISTEN_FDS"))
        return FAIL(error, -ENOENT, "can't take sockets from systemd: %s; install libsystemd",
                    dlerror());
    return 0;
}

int systemd_take_sockets(int *sockets, size_t capacity, Error *error) {
    int count = library ? CALL(sd_listen_fds, 1) : 0;
    if (count < 0)
        return FAIL(error, count, "can't take the sockets from systemd: %s; check $LISTEN_FDS",
                    strerror(-count));
    if ((size_t)count > capacity)
        return FAIL(error, -EINVAL, "systemd passes %d sockets; give at most %zu", count, capacity);
    for (int i = 0; i < count; i++) {
        sockets[i] = SD_LISTEN_FDS_START + i;
        if (CALL(sd_is_socket, sockets[i], AF_UNSPEC, SOCK_STREAM, 1) <= 0 ||
            fcntl(sockets[i], F_SETFL, O_NONBLOCK) < 0)
            return FAIL(
                error, -ENOTSOCK,
                "systemd passes no listening stream socket; use ListenStream= and Accept=no");
    }
    return count;
}

void systemd_notify(const char *state) {
    if (library)
        CALL(sd_notify, 0, state);
}
