#include "collectors/linux/perf/self_check.h"

#include "base/error.h"
#include "collectors/linux/perf/group.h"

enum { ROUNDS = 1000000, TRIES = 3 };

static int count_loop(int fd, Reading *spent) {
    Reading before;
    Reading after;
    TRY(perf_group_read(&fd, 1, &before));
    run_known_loop(ROUNDS);
    TRY(perf_group_read(&fd, 1, &after));
    *spent = reading_since(before, after);
    return 0;
}

SelfCheck self_check_run(void) {
    SelfCheck check = {.outcome = PMU_UNTESTED, .expected = 2 * ROUNDS};
    PerfSpec instructions = perf_own_hardware_event(PERF_COUNT_HW_INSTRUCTIONS);
    CLEANUP(close_fd) int fd = -1;
    if (perf_group_open(&instructions, 1, OWN_THREAD, &fd) < 0)
        return check;
    for (int i = 0; i < TRIES && check.outcome != PMU_PLAUSIBLE; i++) {
        Reading spent;
        // Only a loop that was on the PMU throughout can convict it.
        if (count_loop(fd, &spent) < 0 || spent.running_ns == 0 ||
            spent.running_ns < spent.enabled_ns)
            continue;
        check.counted = spent.count;
        bool close_enough = spent.count > check.expected / 2 && spent.count < check.expected * 2;
        check.outcome = close_enough ? PMU_PLAUSIBLE : PMU_IMPLAUSIBLE;
    }
    return check;
}
