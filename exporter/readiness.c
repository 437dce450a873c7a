#include "exporter/readiness.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/text.h"
#include "exporter/missing.h"

enum { TIMEOUT_SECONDS = 5 };

typedef struct {
    struct sockaddr_un address;
    socklen_t length;
} Address;

// Collectors that open no events don't count here.
static bool counts_any_event(const Runner *runner) {
    FOR_EACH_INSTANCE (instance, runner)
        if (!instance->type->opens_no_events && status_any_counts(&instance->statuses))
            return true;
    return false;
}

// Fails with why it isn't ready.
static int find_obstacle(const Runner *runner, Error *error) {
    CLEANUP(arena_free) Arena arena = {0};
    MissingList list = counts_any_event(runner) ? (MissingList){0} : missing_list(runner, &arena);
    FOR_EACH (missing, list) {
        if (!(*missing)->is_refusal)
            continue;
        // A sidecar that isn't ready takes its app out of service, which no refusal is worth. With
        // nothing to count, it doesn't look for the other containers either.
        if (config_includes(&runner->setup->config.workloads, "pod"))
            return 0;
        return FAIL(error, -EACCES, "every event is refused: %s", (*missing)->reason);
    }
    if (arena.failed)
        return FAIL_NO_MEMORY(error);
    return runner_is_ready(runner) ? 0 : FAIL(error, -ENOENT, POD_OUT_OF_SIGHT);
}

bool readiness_check(const Runner *runner, Error *answer) {
    if (find_obstacle(runner, answer) < 0) {
        error_format(answer, "not ready: %s", answer->message);
        return false;
    }
    error_format(answer, READY_ANSWER);
    return true;
}

// The leading zero byte makes it abstract.
static int open_socket(const char *name, Address *address, Error *error) {
    size_t length = strlen(name);
    *address = (Address){.address.sun_family = AF_UNIX};
    if (length >= sizeof address->address.sun_path)
        return FAIL(error, -EINVAL, "--ready.socket takes a name of at most %zu bytes",
                    sizeof address->address.sun_path - 1);
    memcpy(address->address.sun_path + 1, name, length);
    address->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int code = last_error();
    return fd < 0 ? FAIL(error, code, "can't open --ready.socket: %s", strerror(-code)) : fd;
}

static void on_question(void *data) {
    const ReadySocket *ready = data;
    Address peer = {.length = sizeof peer.address};
    if (recvfrom(ready->watch.fd, NULL, 0, MSG_DONTWAIT, &peer.address, &peer.length) < 0)
        return;
    Error answer;
    readiness_check(ready->runner, &answer);
    sendto(ready->watch.fd, answer.message, strlen(answer.message), MSG_DONTWAIT, &peer.address,
           peer.length);
}

int readiness_listen(ReadySocket *ready, const char *name, Error *error) {
    Address own;
    *ready = (ReadySocket){
        .watch = {.fd = open_socket(name, &own, error), .fire = on_question, .data = ready}};
    TRY(ready->watch.fd);
    if (bind(ready->watch.fd, &own.address, own.length) < 0) {
        int code = last_error();
        return FAIL(error, code,
                    "can't listen on --ready.socket=%s: %s; give each exporter its own", name,
                    strerror(-code));
    }
    return 0;
}

void readiness_serve(ReadySocket *ready, const Runner *runner, Loop *loop) {
    ready->runner = runner;
    loop_add(loop, &ready->watch);
}

int readiness_ask(const char *name, Error *error) {
    Address server;
    CLEANUP(close_fd) int fd = open_socket(name, &server, error);
    TRY(fd);
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    struct sockaddr any_name = {.sa_family = AF_UNIX}; // for the answer to go to
    Error answer = {""};
    if (bind(fd, &any_name, sizeof any_name.sa_family) < 0 ||
        connect(fd, &server.address, server.length) < 0 || send(fd, "?", 1, 0) < 0 ||
        recv(fd, answer.message, sizeof answer.message - 1, 0) < 0) {
        int code = last_error();
        if (code == -EAGAIN)
            return FAIL(error, code, "not ready: no answer in %d s; it may still be starting",
                        TIMEOUT_SECONDS);
        return FAIL(error, code, "not ready: no exporter with --ready.socket=%s answers: %s", name,
                    strerror(-code));
    }
    if (!text_equal(answer.message, READY_ANSWER))
        return FAIL(error, -EAGAIN, "%s", answer.message);
    return 0;
}
