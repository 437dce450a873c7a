#include "exporter/sandbox/syscall_filter.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/error.h"

// libseccomp skips those that an architecture lacks.
#define S(name) SCMP_SYS(name)
static const int allowed[] = {
    // Events. libbpf 1.4 and later hold the place of each map with a memfd.
    S(bpf),
    S(dup3),
    S(memfd_create),
    S(perf_event_open),
    // Files, which open only for reading.
    S(access), // libpfm4, when a reload brings its first name
    S(close),
    S(faccessat),
    S(faccessat2), // libbpf, for the kernel's BTF
    S(fstat),
    S(fstatfs),
    S(getcwd),
    S(getdents64),
    S(inotify_add_watch),
    S(inotify_init1),
    S(inotify_rm_watch),
    S(lseek),
    S(newfstatat),
    S(pread64),
    S(read),
    S(readlink),
    S(readlinkat),
    S(statfs),
    S(statx),
    // Sockets and the log.
    S(accept4),
    S(bind),
    S(getpeername),
    S(getsockname),
    S(getsockopt),
    S(recvfrom),
    S(recvmsg),
    S(sendmsg),
    S(sendto),
    S(setsockopt),
    S(shutdown),
    S(write),
    S(writev),
    // Waiting and time.
    S(clock_getres),
    S(clock_gettime),
    S(clock_nanosleep),
    S(epoll_create1),
    S(epoll_ctl),
    S(epoll_pwait),
    S(epoll_wait),
    S(eventfd2),
    S(futex),
    S(gettimeofday),
    S(pipe2),
    S(poll),
    S(ppoll),
    S(restart_syscall),
    S(signalfd4),
    S(time),
    S(timerfd_create),
    S(timerfd_settime),
    // Memory and threads.
    S(brk),
    S(exit),
    S(exit_group),
    S(getcpu),
    S(madvise),
    S(mremap),
    S(munmap),
    S(rseq),
    S(rt_sigaction),
    S(rt_sigprocmask),
    S(rt_sigreturn),
    S(sched_getaffinity),
    S(sched_setaffinity),
    S(sched_yield),
    S(set_robust_list),
    // The process itself.
    S(capget),
    S(capset),
    S(getegid),
    S(geteuid),
    S(getgid),
    S(getpid),
    S(getrandom),
    S(getrusage),
    S(gettid),
    S(getuid),
    S(sysinfo),
    S(uname),
};

#define MASKED(argument, mask, value)                                                              \
    { .arg = (argument), .op = SCMP_CMP_MASKED_EQ, .datum_a = (mask), .datum_b = (value) }
#define AT_MOST(argument, value)                                                                   \
    { .arg = (argument), .op = SCMP_CMP_LE, .datum_a = (value) }
#define EQUAL(argument, value) MASKED(argument, UINT32_MAX, value)
#define WRITING (O_ACCMODE | O_CREAT | O_TRUNC)

static int add_narrow_rules(scmp_filter_ctx filter) {
    const struct {
        int call;
        unsigned count;
        struct scmp_arg_cmp conditions[2];
    } rules[] = {
        {S(openat), 1, {MASKED(2, WRITING, O_RDONLY)}},
        {S(mmap), 1, {MASKED(2, PROT_EXEC, 0)}},
        {S(mprotect), 1, {MASKED(2, PROT_EXEC, 0)}},
        {S(clone), 1, {MASKED(0, CLONE_THREAD, CLONE_THREAD)}},
        {S(ioctl), 1, {MASKED(1, 0xff00, '$' << 8)}}, // perf's
        {S(socket), 2, {EQUAL(0, AF_NETLINK), EQUAL(2, NETLINK_KOBJECT_UEVENT)}},
        {S(socket), 2, {EQUAL(0, AF_UNIX), MASKED(1, 0xf, SOCK_DGRAM)}},         // to systemd
        {S(socketpair), 2, {EQUAL(0, AF_UNIX), MASKED(1, 0xf, SOCK_STREAM)}},    // to the unwinder
        {S(socketpair), 2, {EQUAL(0, AF_UNIX), MASKED(1, 0xf, SOCK_SEQPACKET)}}, // to a reader
        {S(fcntl), 1, {AT_MOST(1, F_SETFL)}}, // not F_SETOWN, which sends signals
        {S(fcntl), 1, {EQUAL(1, F_DUPFD_CLOEXEC)}},
        {S(prctl), 1, {EQUAL(0, PR_SET_NAME)}},
        {S(prctl), 1, {EQUAL(0, PR_CAPBSET_READ)}},
        {S(prlimit64), 1, {EQUAL(0, 0)}},
        {S(tgkill), 1, {EQUAL(0, (uint32_t)getpid())}}, // abort()
    };
    for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
        TRY(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rules[i].call, rules[i].count,
                                   rules[i].conditions));
    // Its flags are out of a filter's sight. This error makes glibc fall back to clone.
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), S(clone3), 0);
}

static void release_filter(scmp_filter_ctx *filter) {
    seccomp_release(*filter);
}

static int begin_filter(scmp_filter_ctx *filter, const int *calls, size_t count) {
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return last_error();
    if (!(*filter = seccomp_init(SCMP_ACT_ERRNO(EPERM))))
        return -ENOMEM;
    TRY(seccomp_attr_set(*filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(EPERM)));
    TRY(seccomp_attr_set(*filter, SCMP_FLTATR_API_SYSRAWRC, 1));
    for (size_t i = 0; i < count; i++)
        TRY(seccomp_rule_add(*filter, SCMP_ACT_ALLOW, calls[i], 0));
    return 0;
}

static int allow_if(scmp_filter_ctx filter, int call, struct scmp_arg_cmp condition) {
    return seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, 1, &condition);
}

int syscall_filter_load_for_helper(bool is_opener) {
    static const int calls[] = {
        S(brk),     S(clock_gettime),   S(close),      S(exit_group), S(fstat),   S(fstatfs),
        S(futex),   S(getdents64),      S(getpid),     S(getrandom),  S(lseek),   S(madvise),
        S(mremap),  S(munmap),          S(newfstatat), S(pread64),    S(read),    S(recvfrom),
        S(recvmsg), S(restart_syscall), S(sendto),     S(statx),      S(sysinfo),
    };
    CLEANUP(release_filter) scmp_filter_ctx filter = NULL;
    TRY(begin_filter(&filter, calls, ARRAY_SIZE(calls)));
    TRY(allow_if(filter, S(mmap), (struct scmp_arg_cmp)MASKED(2, PROT_EXEC, 0)));
    TRY(allow_if(filter, S(fcntl), (struct scmp_arg_cmp)AT_MOST(1, F_GETFL)));
    if (is_opener) {
        TRY(allow_if(filter, S(openat), (struct scmp_arg_cmp)MASKED(2, WRITING, O_RDONLY)));
        TRY(seccomp_rule_add(filter, SCMP_ACT_ALLOW, S(readlink), 0));
        TRY(seccomp_rule_add(filter, SCMP_ACT_ALLOW, S(readlinkat), 0));
        TRY(seccomp_rule_add(filter, SCMP_ACT_ALLOW, S(sendmsg), 0));
    }
    return SANITIZED ? 0 : seccomp_load(filter);
}

int syscall_filter_load(void) {
    CLEANUP(release_filter) scmp_filter_ctx filter = NULL;
    TRY(begin_filter(&filter, allowed, ARRAY_SIZE(allowed)));
    TRY(add_narrow_rules(filter));
    // The sanitizers' run-time libraries trace, clone and map code.
    return SANITIZED ? -ENOTSUP : seccomp_load(filter);
}
