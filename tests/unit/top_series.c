// Bounded labels, as scrapers see them over minutes of made-up time.
#include "collectors/core/store/top_series.h"

#include "support/test.h"

enum { SLOTS = 10, VALUES = 300, WARM_UP_SECONDS = 65 };

// Adds up increases as PromQL does: the first value of a series is none.
typedef struct {
    unsigned interval_seconds;
    unsigned phase_seconds;
    double last[VALUES + 1]; // the one after the values is __other__
    bool was_there[VALUES + 1];
    double increase[VALUES + 1];
    size_t births;
} Scraper;

static Store store;
static TopRules rules;
static TopSeries top;
static Scraper scrapers[2];
static double added[VALUES];
static unsigned seconds;
static uint64_t start_ns;

static void close_all(UNUSED void *data) {
    if (!top.other)
        return;
    top_series_close(&top, &rules);
    store_undeclare(&store, rules.family);
    store_free(&store);
}

static void open_all(size_t slots) {
    close_all(NULL);
    store_init(&store);
    store.warm_up_ns = WARM_UP_SECONDS * NS_PER_SECOND;
    rules = (TopRules){.store = &store,
                       .family = store_declare(&store, &(FamilySpec){.name = "samples"}),
                       .label = "function",
                       .slots = slots,
                       .counts_per_unit = 1};
    REQUIRE(top_series_open(&top, &rules, NULL, 0) == 0);
    test_defer(close_all, NULL);
    start_ns = top.settled_ns;
    series_warm_up(&store, top.other, start_ns);
    scrapers[0] = (Scraper){.interval_seconds = 15, .phase_seconds = 4};
    scrapers[1] = (Scraper){.interval_seconds = 60, .phase_seconds = 58};
    memset(added, 0, sizeof added);
    seconds = 0;
}

static void scrape(Scraper *scraper, uint64_t now_ns) {
    top_series_settle_at(&top, &rules, now_ns);
    rules.family->delivered_ns = now_ns;
    bool is_there[VALUES + 1] = {false};
    size_t count = 0;
    FOR_EACH_SERVED (series, rules.family) {
        const char *name = labels_value(series_labels(series, 1), "function");
        size_t i = text_equal(name, OTHER_LABEL) ? VALUES : strtoul(name, NULL, 10);
        double value = series_scraped_value(series, now_ns);
        if (scraper->was_there[i])
            scraper->increase[i] += value - scraper->last[i];
        else
            scraper->births++;
        assert_between(value, scraper->last[i], INFINITY);
        scraper->last[i] = value;
        is_there[i] = true;
        count++;
    }
    assert_in_range(count, 1, rules.slots + 1);
    memcpy(scraper->was_there, is_there, sizeof is_there);
}

static void add(size_t value, int samples) {
    char name[16];
    snprintf(name, sizeof name, "%zu", value);
    for (int i = 0; i < samples; i++)
        top_series_add(&top, &rules, name, 1);
    added[value] += samples;
}

static void pass(unsigned count) {
    for (; count > 0; count--, seconds++)
        for (Scraper *scraper = scrapers; scraper < scrapers + ARRAY_SIZE(scrapers); scraper++)
            if (seconds % scraper->interval_seconds == scraper->phase_seconds)
                scrape(scraper, start_ns + seconds * NS_PER_SECOND);
}

static void run(size_t value, int samples_a_second, unsigned count) {
    for (; count > 0; count--) {
        add(value, samples_a_second);
        pass(1);
    }
}

static void assert_each_scraper_saw_all(void) {
    pass(5 * WARM_UP_SECONDS);
    for (size_t which = 0; which < ARRAY_SIZE(scrapers); which++) {
        double missing = -scrapers[which].increase[VALUES];
        for (size_t i = 0; i < VALUES; i++) {
            missing += added[i] - scrapers[which].increase[i];
            assert_exactly(scrapers[which].increase[i], scrapers[0].increase[i]);
        }
        assert_exactly(missing, 0);
    }
}

static double uniform(uint64_t *seed) {
    return (double)(test_random(seed) % 1000000) / 1e6;
}

// From a sample in 100 s to two busy CPUs, and from a flat profile to a steep one.
TEST(steady_workloads_add_up_and_keep_their_series) {
    static const double samples_a_second[] = {0.01, 0.05, 0.3, 1, 5, 38};
    uint64_t seed = 7;
    for (size_t i = 0; i < ARRAY_SIZE(samples_a_second); i++) {
        size_t births = 0;
        size_t live = 0;
        for (int steepness = 1; steepness <= 12; steepness++) {
            open_all(SLOTS);
            for (int second = 0; second < 900; second++) {
                for (int chance = 0; chance < 100; chance++)
                    if (uniform(&seed) < samples_a_second[i] / 100)
                        add((size_t)(VALUES * pow(uniform(&seed), steepness)), 1);
                pass(1);
            }
            assert_each_scraper_saw_all();
            births += scrapers[0].births;
            FOR_EACH_SERVED (series, rules.family)
                live++;
        }
        print_message("%g samples a second: %zu series made, %zu live\n", samples_a_second[i],
                      births, live);
        assert_between(births, live, 1.5 * (double)live);
    }
}

TEST(functions_that_take_turns_in_one_slot_reach_both_scrapers) {
    open_all(1);
    for (size_t turn = 0; turn < 6; turn++)
        run(turn % 2, 19, 300);
    assert_each_scraper_saw_all();
    assert_int_equal(scrapers[1].births, 1 + 6);
    assert_between(scrapers[1].increase[VALUES], 1, 0.3 * (added[0] + added[1]));
}

TEST(a_function_that_turns_hot_beside_a_flat_profile_is_named_with_nearly_all_its_samples) {
    open_all(SLOTS);
    for (unsigned second = 0; second < 900; second++) {
        for (size_t i = 0; i < SLOTS; i++)
            add(i, 1);
        add(SLOTS, second >= 600 ? 10 : 0);
        pass(1);
        if (second == 600 + 45 + WARM_UP_SECONDS)
            assert_true(scrapers[0].was_there[SLOTS]);
    }
    assert_each_scraper_saw_all();
    assert_between(scrapers[1].increase[SLOTS], added[SLOTS] - 10 * 30, added[SLOTS]);
}

TEST(a_series_that_stopped_growing_outlasts_an_hour_and_then_ends) {
    open_all(SLOTS);
    run(1, 1, 1);
    pass(3700);
    assert_true(scrapers[0].was_there[1]);
    pass(500);
    assert_false(scrapers[0].was_there[1]);
}

TEST(a_slot_waits_for_a_scrape_but_not_for_ever) {
    open_all(1);
    add(1, 1);
    top_series_settle_at(&top, &rules, start_ns);
    add(2, 100);
    top_series_settle_at(&top, &rules, start_ns + 200 * NS_PER_SECOND);
    assert_null(store_hold_existing(&store, rules.family, NULL, LABELS({"function", "2"})));
    top_series_settle_at(&top, &rules, start_ns + 301 * NS_PER_SECOND);
    const Series *series =
        store_hold_existing(&store, rules.family, NULL, LABELS({"function", "2"}));
    REQUIRE(series);
    assert_exactly(series_value(series), 100);
}

int main(void) {
    return RUN_CASES(
        CASE(steady_workloads_add_up_and_keep_their_series),
        CASE(functions_that_take_turns_in_one_slot_reach_both_scrapers),
        CASE(a_function_that_turns_hot_beside_a_flat_profile_is_named_with_nearly_all_its_samples),
        CASE(a_series_that_stopped_growing_outlasts_an_hour_and_then_ends),
        CASE(a_slot_waits_for_a_scrape_but_not_for_ever));
}
