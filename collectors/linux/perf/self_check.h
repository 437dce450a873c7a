// Tests the hardware PMU on a loop of known length. Some virtual PMUs open, claim to run, and
// count next to nothing.
#pragma once

#include <stdint.h>

typedef enum { PMU_UNTESTED, PMU_PLAUSIBLE, PMU_IMPLAUSIBLE } PmuOutcome;

typedef struct {
    PmuOutcome outcome; // untested if `instructions` doesn't open or get a counter
    uint64_t expected;
    uint64_t counted;
} SelfCheck;

SelfCheck self_check_run(void);

// Retires exactly two instructions a round; `rounds` is at least 1.
static inline void run_known_loop(uint64_t rounds) {
#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(rounds) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc");
#endif
}
