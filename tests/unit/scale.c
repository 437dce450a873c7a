// Scaling for multiplexing.
#include "collectors/linux/perf/scale.h"
#include "support/test.h"

static Total feed(const Reading *readings, size_t count) {
    Meter meter = {0};
    Total total = {0};
    for (size_t i = 0; i < count; i++) {
        meter_advance(&meter, readings[i], true, &total);
        total_settle(&total);
    }
    return total;
}

#define FEED(...) feed((Reading[]){__VA_ARGS__}, sizeof((Reading[]){__VA_ARGS__}) / sizeof(Reading))

TEST(each_interval_is_scaled_by_its_own_times) {
    assert_int_equal(FEED({1000, 10, 1}).scaled, 10000);
    Total total = FEED({1000, 10, 1}, {1100, 20, 11});
    assert_int_equal(total.scaled, 10100);
    assert_int_equal(total.raw, 1100);
    assert_int_equal(total.enabled_ns, 20);
    assert_int_equal(total.running_ns, 11);
}

TEST(time_without_running_is_carried_forward) {
    assert_int_equal(FEED({100, 10, 10}, {100, 20, 10}).scaled, 100);
    assert_int_equal(FEED({100, 10, 10}, {100, 20, 10}, {200, 30, 20}).scaled, 300);
}

TEST(a_second_without_running_starves_until_it_runs) {
    const uint64_t second = NS_PER_SECOND;
    assert_false(FEED({5, 10, 10}, {5, second + 9, 10}).starved);
    assert_true(FEED({5, 10, 10}, {5, second + 10, 10}).starved);
    assert_true(FEED({5, 10, 10}, {5, 2 * second, 10}, {5, 2 * second, 10}).starved);
    assert_false(FEED({5, 10, 10}, {5, 2 * second, 10}, {6, 3 * second, 20}).starved);
}

TEST(idle_is_not_starved) {
    Total total = FEED({0, 0, 0}, {0, 0, 0});
    assert_false(total.starved || total_never_ran(&total));
}

TEST(one_starved_cpu_starves_the_sum) {
    Meter meters[2] = {0};
    Total total = {0};
    meter_advance(&meters[0], (Reading){0, 2 * NS_PER_SECOND, 0}, true, &total);
    meter_advance(&meters[1], (Reading){7, 100, 100}, true, &total);
    total_settle(&total);
    assert_true(total.starved);
}

TEST(large_values_dont_overflow) {
    const uint64_t big = UINT64_C(1) << 60;
    assert_exactly(FEED({big, big, big / 4}).scaled, 0x1p62);
    // Past 64 bits a total goes on.
    assert_exactly(FEED({big, big, 1}, {2 * big, 2 * big, 2}).scaled, 0x1p121);
}

TEST(no_sequence_of_readings_makes_a_total_fall) {
    uint64_t seed = 1;
    Meter meter = {0};
    Total total = {0};
    for (uint64_t step = 0; step < 100000; step++) {
        Total before = total;
        Reading now = {step * 9 + test_random(&seed) % 50, step * 9 + test_random(&seed) % 50,
                       step * 4 + test_random(&seed) % 50};
        meter_advance(&meter, now, true, &total);
        assert_in_range(total.scaled, before.scaled, before.scaled + 100000);
        assert_in_range(total.raw, before.raw, total.scaled);
        assert_in_range(total.enabled_ns, before.enabled_ns, step * 9 + 50);
    }
}

int main(void) {
    return RUN_CASES(CASE(each_interval_is_scaled_by_its_own_times),
                     CASE(time_without_running_is_carried_forward),
                     CASE(a_second_without_running_starves_until_it_runs),
                     CASE(idle_is_not_starved), CASE(one_starved_cpu_starves_the_sum),
                     CASE(large_values_dont_overflow),
                     CASE(no_sequence_of_readings_makes_a_total_fall));
}
