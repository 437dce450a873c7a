// The CPU's own instructions for reading its counters and its clock.
#include "collectors/linux/perf/syscall.h"

#if defined(__x86_64__)

static uint64_t read_counter(uint32_t number) {
    uint32_t low = 0;
    uint32_t high = 0;
    __asm__ volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(number));
    return (uint64_t)high << 32 | low;
}

static uint64_t read_clock(void) {
    return __builtin_ia32_rdtsc();
}

#elif defined(__aarch64__)

#define READ_REGISTER(name)                                                                        \
    ({                                                                                             \
        uint64_t value_;                                                                           \
        __asm__ volatile("mrs %0, " name : "=r"(value_));                                          \
        value_;                                                                                    \
    })

// The register is part of the instruction, so each counter needs its own.
// clang-format off
#define COUNTER(n) case n: return READ_REGISTER("pmevcntr" #n "_el0");
#define TEN_COUNTERS(tens) \
    COUNTER(tens##0) COUNTER(tens##1) COUNTER(tens##2) COUNTER(tens##3) COUNTER(tens##4) \
    COUNTER(tens##5) COUNTER(tens##6) COUNTER(tens##7) COUNTER(tens##8) COUNTER(tens##9)

static uint64_t read_counter(uint32_t number) {
    switch (number) {
    TEN_COUNTERS() TEN_COUNTERS(1) TEN_COUNTERS(2) COUNTER(30)
    case 31: return READ_REGISTER("pmccntr_el0");
    case 32: return READ_REGISTER("s3_3_c9_c4_0"); // PMICNTR_EL0, the instruction counter
    default: return 0;
    }
}
// clang-format on

static uint64_t read_clock(void) {
    __asm__ volatile("isb");
    return READ_REGISTER("cntvct_el0");
}

#else
#error "perf_event_exporter runs on x86-64 and arm64"
#endif

const Registers perf_sys_registers = {read_counter, read_clock};
