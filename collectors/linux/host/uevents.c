#include "collectors/linux/host/uevents.h"

#include <errno.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

#include "base/macros.h"

int uevents_open(void) {
    struct sockaddr_nl from_kernel = {.nl_family = AF_NETLINK, .nl_groups = 1};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&from_kernel, sizeof from_kernel) < 0)
        close_fd(&fd);
    return fd;
}

bool uevents_mention_cpu(int fd) {
    static const char path[] = "@/devices/system/cpu/";
    bool mentioned = false;
    char message[128];
    for (ssize_t length; (length = recv(fd, message, sizeof message, 0)) >= 0 || errno == ENOBUFS;)
        mentioned |= length < 0 || memmem(message, (size_t)length, path, sizeof path - 1);
    return mentioned;
}
