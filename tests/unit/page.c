// The arithmetic and the locking of user-space reads, against a model of the kernel.
#include "collectors/linux/perf/page.h"
#include "support/test.h"

static struct perf_event_mmap_page page;
static uint64_t counter;
static uint64_t cycles;
static uint32_t counter_asked_for;
static int interruptions;

// The kernel moves the counter's value into the offset, and the event to another counter.
static void interrupt(void) {
    page.lock += 2;
    page.offset += (int64_t)counter;
    page.index++;
    counter = 0;
}

static uint64_t read_counter(uint32_t number) {
    uint64_t value = counter;
    counter_asked_for = number;
    if (interruptions-- > 0)
        interrupt();
    return value;
}

static uint64_t read_clock(void) {
    return cycles;
}

static const Registers registers = {read_counter, read_clock};

static void reset(void) {
    page = (struct perf_event_mmap_page){
        .index = 3, .pmc_width = 48, .cap_user_rdpmc = 1, .cap_user_time = 1, .time_mult = 1};
    counter = cycles = 0;
    interruptions = 0;
}

static Reading read_page(void) {
    Reading reading = {0};
    REQUIRE(page_read(&page, &registers, &reading));
    return reading;
}

TEST(it_declines_whatever_the_kernel_doesnt_allow) {
    for (int flaw = 0; flaw < 5; flaw++) {
        reset();
        page.cap_user_rdpmc = flaw != 0;
        page.cap_user_time = flaw != 1;
        page.index = flaw != 2;
        page.pmc_width = flaw != 3 ? 48 : 0;
        page.lock = flaw == 4;
        counter_asked_for = UINT32_MAX;
        assert_false(page_read(&page, &registers, &(Reading){0}));
        assert_int_equal(counter_asked_for, UINT32_MAX); // the instruction would have trapped
    }
}

// The kernel loads the counter with minus what is left to its overflow, and offsets that.
TEST(counts_are_right_for_every_width_and_across_the_wrap) {
    uint64_t seed = 4;
    for (int round = 0; round < 100000; round++) {
        reset();
        page.pmc_width = (uint16_t)(8 + test_random(&seed) % 57);
        uint64_t mask = UINT64_MAX >> (64 - page.pmc_width);
        uint64_t left = test_random(&seed) & mask >> 1;
        uint64_t events = test_random(&seed) & mask >> 1;
        uint64_t earlier = test_random(&seed) >> 2;
        page.offset = (int64_t)(earlier + left);
        counter = ((events - left) & mask) | (test_random(&seed) & ~mask);
        assert_int_equal(read_page().count, earlier + events);
    }
}

TEST(both_times_run_on_from_the_page) {
    uint64_t seed = 5;
    for (int round = 0; round < 100000; round++) {
        reset();
        page.time_enabled = 5000;
        page.time_running = 2000;
        page.time_shift = (uint16_t)(10 + test_random(&seed) % 22);
        page.time_mult = (uint32_t)test_random(&seed) >> (31 - page.time_shift) | 1;
        uint64_t then = test_random(&seed) >> 8;
        uint64_t passed = test_random(&seed) >> 33;
        long double ns_per_cycle = page.time_mult / powl(2, page.time_shift);
        page.time_offset = -(uint64_t)(then * ns_per_cycle);
        cycles = then + passed;
        if (round % 2) { // a 32-bit clock, which often wraps in between
            page.cap_user_time_short = 1;
            page.time_cycles = then;
            page.time_mask = UINT32_MAX;
            cycles &= UINT32_MAX;
        }
        Reading reading = read_page();
        double expected = (double)(5000 + passed * ns_per_cycle);
        assert_between(reading.enabled_ns, expected - 2, expected + 2);
        assert_int_equal(reading.running_ns, reading.enabled_ns - 3000);
    }
}

TEST(a_page_that_changes_mid_read_is_read_again) {
    for (int times = 0; times < 10; times++) {
        reset();
        page.offset = 1000;
        counter = 234;
        interruptions = times;
        assert_int_equal(read_page().count, 1234);
        assert_int_equal(counter_asked_for, 2 + times);
    }
    interruptions = INT32_MAX;
    assert_false(page_read(&page, &registers, &(Reading){0}));
}

int main(void) {
    return RUN_CASES(CASE(it_declines_whatever_the_kernel_doesnt_allow),
                     CASE(counts_are_right_for_every_width_and_across_the_wrap),
                     CASE(both_times_run_on_from_the_page),
                     CASE(a_page_that_changes_mid_read_is_read_again));
}
