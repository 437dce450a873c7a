#include "base/passing.h"

#include <string.h>
#include <sys/socket.h>

#include "base/error.h"

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} Control;

int passing_send(int socket, const void *message, size_t size, int fd) {
    Control control = {.bytes = {0}};
    struct iovec content = {.iov_base = (void *)message, .iov_len = size};
    struct msghdr header = {.msg_iov = &content, .msg_iovlen = 1};
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof fd);
        header.msg_control = &control;
        header.msg_controllen = sizeof control;
    }
    return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? last_error() : 0;
}

int passing_receive(int socket, void *message, size_t size, int *fd) {
    Control control = {.bytes = {0}};
    struct iovec content = {.iov_base = message, .iov_len = size};
    struct msghdr header = {.msg_iov = &content,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(sizeof *fd)};
    *fd = -1;
    ssize_t length = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    if (length < 0)
        return last_error();
    if (control.header.cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, control.bytes + CMSG_LEN(0), sizeof *fd);
    if ((size_t)length == size)
        return 0;
    close_fd(fd);
    return -EPIPE;
}

int passing_send_opened(int socket, int opened) {
    return passing_send(socket, &opened, sizeof opened, opened);
}

int passing_receive_opened(int socket) {
    int opened = 0;
    int fd = -1;
    TRY(passing_receive(socket, &opened, sizeof opened, &fd));
    if (fd >= 0)
        return fd;
    return opened < 0 ? opened : -EMFILE; // the kernel drops one that we have no room for
}
