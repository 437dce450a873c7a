#include "collectors/core/counting/read_method.h"

#include <inttypes.h>

#include "base/clock.h"

#ifdef __aarch64__
#define NOT_OFFERED "on arm64 only a thread's own events can be read from user space"
#define KEEPS_READERS false
#else
#define NOT_OFFERED "the kernel offers rdpmc for none of the events, as in most VMs"
#define KEEPS_READERS true
#endif

enum { TRIAL_ROUNDS = 8 };

// The CPU time of all threads for one round. Waking the readers counts against them.
static uint64_t cost_ns(Target *target, Readers *readers) {
    uint64_t start_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    for (int round = 0; round < TRIAL_ROUNDS; round++)
        readers ? readers_read(readers) : target_read(target);
    return (clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start_ns) / TRIAL_ROUNDS;
}

static bool is_valid(Readers *readers, Error *reason) {
    readers_read(readers);
    ReadersReport report = readers_report(readers);
    if (report.trusted > 0)
        error_format(reason, "rdpmc, which agreed with read()");
    else if (report.wrong > 0)
        error_format(reason, "read(): rdpmc disagreed with it");
    return report.trusted > 0;
}

static bool is_cheaper(Target *target, Readers *readers, Error *reason) {
    uint64_t rdpmc_ns = cost_ns(target, readers);
    uint64_t syscall_ns = cost_ns(target, NULL);
    error_format(reason,
                 "%s: a round took %" PRIu64 " ns with rdpmc and %" PRIu64 " ns with read()",
                 rdpmc_ns < syscall_ns ? "rdpmc" : "read()", rdpmc_ns, syscall_ns);
    return rdpmc_ns < syscall_ns;
}

Readers *read_method_choose(Target *target, ReadMethod wanted, Error *reason) {
    error_format(reason, wanted == READ_SYSCALL ? "read(), as configured" : "read(): " NOT_OFFERED);
    // Asked for by name, readers stay even without rdpmc: a local read() interrupts no other CPU.
    bool is_forced = wanted == READ_RDPMC && KEEPS_READERS;
    if (wanted == READ_SYSCALL || !(is_forced || readers_are_offered(target)))
        return NULL;
    Readers *readers = readers_start(target);
    bool valid = readers && is_valid(readers, reason);
    if (!is_forced && !(valid && is_cheaper(target, readers, reason)))
        readers_stop(&readers);
    return readers;
}
