#include "collectors/linux/perf/fault_guard.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "collectors/linux/perf/syscall.h"

#ifdef __aarch64__
#define FAULT_SIGNAL SIGILL
#else
#define FAULT_SIGNAL SIGSEGV
#endif

static _Thread_local sigjmp_buf *volatile way_out;
static struct sigaction earlier_action;

static void on_fault(int number) {
    if (way_out)
        siglongjmp(*way_out, 1);
    // Any other fault gets what it would have got without us.
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

// The signal isn't blocked in the handler, so the jump needs no system call to restore the mask.
static void install_handler(void) {
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    sigaction(FAULT_SIGNAL, &action, &earlier_action);
}

int fault_guard_read(const PerfPage *page, Reading *reading) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    sigjmp_buf here;
    if (sigsetjmp(here, false) != 0) {
        way_out = NULL;
        return -EFAULT;
    }
    way_out = &here;
    bool has_read = page_read(page, &perf_sys_registers, reading);
    way_out = NULL;
    return has_read;
}
