#include "collectors/helper/client.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/passing.h"

static int keeper = -1;
static bool keeper_has_stacks;

void helper_connect(int socket, bool has_stacks) {
    keeper = socket;
    keeper_has_stacks = has_stacks;
}

void helper_disconnect(void) {
    shutdown(keeper, SHUT_RDWR); // another child of ours may hold a copy
    close_fd(&keeper);
}

bool helper_has_stacks(void) {
    return keeper_has_stacks;
}

bool helper_keeper_has_ended(void) {
    struct pollfd polled = {.fd = keeper};
    return poll(&polled, 1, 0) > 0 && polled.revents & POLLHUP;
}

// -ESRCH without a keeper.
static int ask_keeper(KeeperRequest *request, int socket_type) {
    int ends[2];
    if (socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends) < 0)
        return last_error();
    CLEANUP(close_fd) int ours = ends[0];
    CLEANUP(close_fd) int theirs = ends[1];
    sched_getaffinity(0, sizeof request->cpus, (cpu_set_t *)&request->cpus);
    int result = passing_send(keeper, request, sizeof *request, theirs);
    if (result == -EBADF || result == -EPIPE || result == -ECONNRESET)
        return -ESRCH;
    return result < 0 ? result : take_fd(&ours);
}

int helper_start_unwinder(const UnwinderSettings *settings, bool is_after_failure) {
    KeeperRequest request = {
        .kind = HELPER_UNWINDER, .settings = *settings, .is_after_failure = is_after_failure};
    return ask_keeper(&request, SOCK_STREAM);
}

// -EPIPE if the reader has ended, and -EPROTO for a message of another size.
static int receive(int reader, void *message, size_t size) {
    ssize_t length = TEMP_FAILURE_RETRY(recv(reader, message, size, MSG_TRUNC));
    if (length < 0 && errno == EAGAIN)
        return -ETIMEDOUT;
    if (length <= 0)
        return -EPIPE;
    return (size_t)length == size ? 0 : -EPROTO;
}

int helper_start_reader(void) {
    CLEANUP(close_fd)
    int reader = ask_keeper(&(KeeperRequest){.kind = HELPER_READER}, SOCK_SEQPACKET);
    TRY(reader);
    struct timeval patience = {.tv_sec = READER_SECONDS};
    if (setsockopt(reader, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0)
        return last_error();
    int forked = 0; // the keeper's result
    TRY(receive(reader, &forked, sizeof forked));
    TRY(forked);
    return take_fd(&reader);
}

static int ask_reader(int reader, const Question *question, int fd, ReaderAnswer *answer) {
    TRY(passing_send(reader, question, sizeof *question, fd));
    return receive(reader, answer, sizeof *answer);
}

int helper_is_mapped(int reader, int maps_fd, uint64_t inode) {
    Question question = {.kind = ASK_MAPPED, .inode = (uint32_t)inode};
    ReaderAnswer answer;
    TRY(ask_reader(reader, &question, maps_fd, &answer));
    return answer.result == 0 || answer.result == 1 ? answer.result : -EPROTO;
}

bool helper_answer_is_valid(const ReaderAnswer *answer, uint64_t file_size) {
    const Sites *sites = &answer->sites;
    if (sites->count > MAX_SITES || !memchr(sites->nearest, '\0', sizeof sites->nearest) ||
        !memchr(answer->error.message, '\0', sizeof answer->error.message))
        return false;
    if (answer->result != 0)
        return answer->result == -ENOENT || answer->result == -EINVAL || answer->result == -ENOMEM;
    for (const Site *site = sites->items; site < sites->items + sites->count; site++)
        if (site->offset >= file_size || site->semaphore >= file_size ||
            site->semaphore % sizeof(uint16_t) != 0)
            return false;
    return sites->count > 0;
}

static int ask_for_sites(int fd, const Question *question, const char *path, ReaderAnswer *answer,
                         Error *error) {
    CLEANUP(close_fd) int reader = helper_start_reader();
    if (reader == -ESRCH)
        return FAIL(error, -EIO, "can't read %s without the helper process; restart the exporter",
                    path);
    if (reader < 0)
        return FAIL(error, -EIO,
                    "can't start a process to read %s: %s; allow more processes (TasksMax=, "
                    "pids.max) and descriptors",
                    path, strerror(-reader));
    int result = ask_reader(reader, question, fd, answer);
    if (result == -ETIMEDOUT)
        return FAIL(error, -EIO, "reading %s takes more than %d s; check its file system", path,
                    READER_SECONDS);
    struct stat status;
    if (result < 0 || fstat(fd, &status) < 0 ||
        !helper_answer_is_valid(answer, (uint64_t)status.st_size))
        return FAIL(error, -EIO,
                    "the process that read %s has crashed, or answered nonsense; install that file "
                    "again, or probe another",
                    path);
    return 0;
}

int helper_find_sites(int fd, const ProbePoint *point, Sites *sites, Error *error) {
    Question question = {.kind = ASK_SITES,
                         .query = {.is_usdt = point->provider != NULL,
                                   .is_return = point->is_return,
                                   .is_unsafe = point->is_unsafe}};
    char *name = question.query.name;
    size_t room = sizeof question.query.name;
    int length = point->provider ? snprintf(name, room, "%s:%s", point->provider, point->name)
                                 : snprintf(name, room, "%s", point->name);
    *sites = (Sites){0};
    if ((size_t)length >= room)
        return FAIL(error, -EINVAL, "the name in %s has over %zu bytes; probe something else",
                    point->path, room - 1);
    ReaderAnswer answer;
    TRY(ask_for_sites(fd, &question, point->path, &answer, error));
    *sites = answer.sites;
    if (answer.result < 0)
        return FAIL(error, answer.result, "%s %s", point->path, answer.error.message);
    return 0;
}
