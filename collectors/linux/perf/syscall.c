#include "collectors/linux/perf/syscall.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/error.h"

int perf_sys_open(struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
                  unsigned long flags) {
    long fd = syscall(SYS_perf_event_open, attr, pid, cpu, group_fd, flags);
    return fd < 0 ? last_error() : (int)fd;
}

ssize_t perf_sys_read(int fd, uint64_t *words, size_t size) {
    ssize_t length = read(fd, words, size);
    return length < 0 ? last_error() : length;
}

int perf_sys_ioctl(int fd, unsigned long request, unsigned long argument) {
    return ioctl(fd, request, argument) < 0 ? last_error() : 0;
}

void *perf_sys_map(int fd, size_t size, int protection) {
    void *mapped = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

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

const Registers perf_sys_registers = {.read_counter = read_counter, .read_clock = read_clock};
