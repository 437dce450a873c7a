#include "collectors/linux/bpf/reasons.h"

#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"

enum { KERNEL_STACK_BYTES = 16384 };

const char *const reason_names[BLOCKED_REASONS] = {
    [BLOCKED_OTHER] = "other", [BLOCKED_DISK] = "disk",   [BLOCKED_MEMORY] = "memory",
    [BLOCKED_LOCK] = "lock",   [BLOCKED_FUTEX] = "futex", [BLOCKED_NETWORK] = "network",
    [BLOCKED_PIPE] = "pipe",   [BLOCKED_POLL] = "poll",   [BLOCKED_SLEEP] = "sleep",
    [BLOCKED_CHILD] = "child",
};

// What a task that sleeps in each call waits for.
static const uint8_t syscall_reasons[MAX_SYSCALLS] = {
    [SYS_fsync] = BLOCKED_DISK,
    [SYS_fdatasync] = BLOCKED_DISK,
    [SYS_msync] = BLOCKED_DISK,
    [SYS_sync] = BLOCKED_DISK,
    [SYS_syncfs] = BLOCKED_DISK,
    [SYS_sync_file_range] = BLOCKED_DISK,

    [SYS_fcntl] = BLOCKED_LOCK,
    [SYS_flock] = BLOCKED_LOCK,

    [SYS_futex] = BLOCKED_FUTEX,
    [SYS_futex_waitv] = BLOCKED_FUTEX,
    [455] = BLOCKED_FUTEX, // futex_wait, which Debian 12's headers don't have
    [SYS_semop] = BLOCKED_FUTEX,
    [SYS_semtimedop] = BLOCKED_FUTEX,

    [SYS_accept] = BLOCKED_NETWORK,
    [SYS_accept4] = BLOCKED_NETWORK,
    [SYS_connect] = BLOCKED_NETWORK,
    [SYS_recvfrom] = BLOCKED_NETWORK,
    [SYS_recvmmsg] = BLOCKED_NETWORK,
    [SYS_recvmsg] = BLOCKED_NETWORK,
    [SYS_sendmmsg] = BLOCKED_NETWORK,
    [SYS_sendmsg] = BLOCKED_NETWORK,
    [SYS_sendto] = BLOCKED_NETWORK,

    [SYS_preadv2] = BLOCKED_AS_ITS_FILE,
    [SYS_pwritev2] = BLOCKED_AS_ITS_FILE,
    [SYS_read] = BLOCKED_AS_ITS_FILE,
    [SYS_readv] = BLOCKED_AS_ITS_FILE,
    [SYS_sendfile] = BLOCKED_AS_ITS_FILE,
    [SYS_splice] = BLOCKED_AS_ITS_FILE,
    [SYS_write] = BLOCKED_AS_ITS_FILE,
    [SYS_writev] = BLOCKED_AS_ITS_FILE,
    [SYS_tee] = BLOCKED_PIPE,
    [SYS_vmsplice] = BLOCKED_PIPE,

    [SYS_epoll_pwait] = BLOCKED_POLL,
    [SYS_epoll_pwait2] = BLOCKED_POLL,
    [SYS_io_getevents] = BLOCKED_POLL,
    [SYS_io_pgetevents] = BLOCKED_POLL,
    [SYS_io_uring_enter] = BLOCKED_POLL,
    [SYS_ppoll] = BLOCKED_POLL,
    [SYS_pselect6] = BLOCKED_POLL,

    [SYS_clock_nanosleep] = BLOCKED_SLEEP,
    [SYS_nanosleep] = BLOCKED_SLEEP,
    [SYS_rt_sigsuspend] = BLOCKED_SLEEP,
    [SYS_rt_sigtimedwait] = BLOCKED_SLEEP,

    [SYS_clone] = BLOCKED_CHILD, // as vfork
    [SYS_clone3] = BLOCKED_CHILD,
    [SYS_wait4] = BLOCKED_CHILD,
    [SYS_waitid] = BLOCKED_CHILD,

    [SYS_restart_syscall] = BLOCKED_AS_BEFORE,
#ifdef __x86_64__
    [SYS_epoll_wait] = BLOCKED_POLL,
    [SYS_poll] = BLOCKED_POLL,
    [SYS_select] = BLOCKED_POLL,
    [SYS_pause] = BLOCKED_SLEEP,
    [SYS_vfork] = BLOCKED_CHILD,
#endif
};

void reasons_configure(ProgramSettings *settings) {
    settings->kernel_stack_bytes = MAX((unsigned)KERNEL_STACK_BYTES, (unsigned)getpagesize());
    memcpy(settings->syscall_reasons, syscall_reasons, sizeof syscall_reasons);
}
