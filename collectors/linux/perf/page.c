#include "collectors/linux/perf/page.h"

#include <stdatomic.h>

// The kernel writes the page from this CPU's interrupts, so a few tries always suffice.
enum { MAX_TRIES = 1000 };

// A counter starts below zero and counts up towards its overflow.
static uint64_t sign_extend(uint64_t value, unsigned width) {
    uint64_t sign = UINT64_C(1) << (width - 1);
    return ((value & (sign | (sign - 1))) ^ sign) - sign;
}

// Nanoseconds since the kernel wrote the page's times.
static uint64_t time_since_update(const PerfPage *page, uint64_t cycles) {
    if (page->cap_user_time_short)
        cycles = page->time_cycles + ((cycles - page->time_cycles) & page->time_mask);
    unsigned __int128 product = (unsigned __int128)cycles * page->time_mult;
    return page->time_offset + (uint64_t)(product >> (page->time_shift % 64));
}

// Without the clock the times would be stale, and scaling by them wrong.
static bool read_unlocked(const PerfPage *page, const Registers *registers, Reading *reading) {
    uint32_t index = page->index;
    unsigned width = page->pmc_width;
    if (!page->cap_user_rdpmc || !page->cap_user_time || index == 0 || width == 0 || width > 64)
        return false;
    uint64_t elapsed_ns = time_since_update(page, registers->read_clock());
    uint64_t counter = sign_extend(registers->read_counter(index - 1), width);
    *reading = (Reading){.count = (uint64_t)page->offset + counter,
                         .enabled_ns = page->time_enabled + elapsed_ns,
                         .running_ns = page->time_running + elapsed_ns};
    return true;
}

bool page_read(const PerfPage *page, const Registers *registers, Reading *reading) {
    for (int tries = 0; tries < MAX_TRIES; tries++) {
        uint32_t lock = page->lock;
        atomic_signal_fence(memory_order_seq_cst);
        bool allowed = lock % 2 == 0 && read_unlocked(page, registers, reading);
        atomic_signal_fence(memory_order_seq_cst);
        if (lock % 2 == 0 && page->lock == lock)
            return allowed;
    }
    return false;
}
