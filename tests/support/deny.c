// Runs a program with one system call failing: deny SYSTEM_CALL ERRNO PROGRAM [ARGUMENT...]
// The name `netlink` stands for sockets of that family.
#include <err.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 4)
        errx(EXIT_FAILURE, "usage: deny SYSTEM_CALL ERRNO PROGRAM [ARGUMENT...]");
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    uint32_t action = SCMP_ACT_ERRNO((uint32_t)strtol(argv[2], NULL, 10));
    int result = strcmp(argv[1], "netlink") == 0
                     ? seccomp_rule_add(filter, action, SCMP_SYS(socket), 1,
                                        SCMP_A0(SCMP_CMP_EQ, AF_NETLINK))
                     : seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(argv[1]), 0);
    if (result < 0 || seccomp_load(filter) < 0)
        errx(EXIT_FAILURE, "can't deny %s", argv[1]);
    execvp(argv[3], argv + 3);
    err(EXIT_FAILURE, "%s", argv[3]);
}
