// The store's promise that a total outlives its holders, and buckets through changing bounds.
#include "collectors/core/store/store.h"
#include "support/test.h"

static const FamilySpec counter = {"calls", METRIC_COUNTER, .help = "Calls."};
static Store store;

static void free_store(UNUSED void *data) {
    store_free(&store);
}

static void undeclare(void *family) {
    store_undeclare(&store, family);
}

static Family *open_family(const FamilySpec *spec) {
    Family *family = store_declare(&store, spec);
    REQUIRE(family);
    test_defer(undeclare, family);
    store_export(family, spec, 1);
    return family;
}

static void open_store(void) {
    store_init(&store);
    test_defer(free_store, NULL);
}

static size_t served_count(const Family *family) {
    size_t count = 0;
    FOR_EACH_SERVED (series, family)
        count++;
    return count;
}

TEST(a_total_outlives_its_holder_and_its_declaration) {
    open_store();
    Family *family = store_declare(&store, &counter);
    Series *series = store_hold(&store, family, NULL, LABELS({"a", "1"}, {"b", "2"}), 100);
    series_add(series, 7, 1);
    store_release(&store, &series);
    assert_int_equal(served_count(family), 0);
    store_undeclare(&store, family);
    store_expire(&store, UINT64_MAX);

    family = open_family(&counter);
    series = store_hold(&store, family, NULL, LABELS({"b", "2"}, {"a", "1"}), 200);
    assert_exactly(series_value(series), 7);
    assert_exactly(series->created_seconds, 100);
    assert_int_equal(served_count(family), 1);
}

TEST(only_what_nobody_holds_expires) {
    open_store();
    Family *family = open_family(&counter);
    Series *first = store_hold(&store, family, NULL, LABELS({"a", "shared"}), 0);
    Series *second = store_hold(&store, family, NULL, LABELS({"a", "shared"}), 0);
    Series *lone = store_hold(&store, family, NULL, LABELS({"a", "lone"}), 0);
    series_add(first, 1, 1);
    series_add(second, 2, 1);
    series_add(lone, 4, 1);
    store_release(&store, &first);
    store_release(&store, &lone);
    store_expire(&store, 0);
    assert_exactly(series_value(second), 3);
    assert_int_equal(served_count(family), 1);
    assert_null(store_hold_existing(&store, family, NULL, LABELS({"a", "lone"})));
}

TEST(a_series_at_0_does_not_linger) {
    open_store();
    Family *family = open_family(&counter);
    Series *used = store_hold(&store, family, NULL, LABELS({"a", "used"}), 0);
    Series *unused = store_hold(&store, family, NULL, LABELS({"a", "unused"}), 0);
    series_add(used, 1, 1);
    store_release(&store, &used);
    store_release(&store, &unused);
    store_expire(&store, UINT64_MAX);
    assert_null(store_hold_existing(&store, family, NULL, LABELS({"a", "unused"})));
    assert_non_null(store_hold_existing(&store, family, NULL, LABELS({"a", "used"})));
}

TEST(a_gauge_is_set_up_and_down_and_a_counter_is_not) {
    static const FamilySpec level = {.name = "level", .type = METRIC_GAUGE};
    open_store();
    Series *gauge = store_hold(&store, open_family(&level), NULL, NO_LABELS, 0);
    series_set(gauge, 1e18);
    series_set(gauge, 0.25);
    assert_exactly(series_value(gauge), 0.25);
    Series *total = store_hold(&store, open_family(&counter), NULL, NO_LABELS, 0);
    series_add(total, 7, 1);
    series_set(total, 1);
    assert_exactly(series_value(total), 7);
}

TEST(a_counter_takes_no_negative_count_and_keeps_its_value_in_a_new_unit) {
    open_store();
    Series *series = store_hold(&store, open_family(&counter), NULL, NO_LABELS, 0);
    series_add(series, 3000, 1000);
    series_add(series, -1000, 1000);
    series_add(series, 2000000, 1000000);
    assert_exactly(series_value(series), 5);
}

TEST(too_many_hidden_series_give_way_oldest_first) {
    enum { LIMIT = 16384, EXTRA = 10 };
    open_store();
    Family *family = open_family(&counter);
    for (int i = 0; i < LIMIT + EXTRA; i++) {
        Series *series = store_hold(&store, family, NULL, LABELS({"i", TEXT("%d", i)}), 0);
        series_add(series, 1, 1);
        store_release(&store, &series);
    }
    store_expire(&store, UINT64_MAX);
    assert_null(store_hold_existing(&store, family, NULL, LABELS({"i", TEXT("%d", EXTRA - 1)})));
    assert_non_null(store_hold_existing(&store, family, NULL, LABELS({"i", TEXT("%d", EXTRA)})));
}

// The shown buckets, as "bound:cumulative count".
static const char *buckets_of(const Series *series) {
    const Histogram *histogram = series->histogram;
    const char *text = "";
    uint64_t count = 0;
    for (size_t i = 0; i < histogram->layout->bound_count; i++) {
        count += histogram->classic[i];
        if (histogram_shows(histogram->layout, i))
            text = TEXT("%s%g:%d ", text, histogram->layout->bounds[i], (int)count);
    }
    return TEXT("%sall:%d", text, (int)histogram_count(histogram));
}

static Family *open_histogram(const double *bounds, size_t count) {
    HistogramLayout *layout = arena_alloc(&test_arena, sizeof *layout);
    FamilySpec *spec = arena_alloc(&test_arena, sizeof *spec);
    *layout = histogram_layout(bounds, count, 0, 1, 1000);
    *spec = (FamilySpec){"sizes", METRIC_HISTOGRAM, .help = "Sizes.", .layout = layout};
    return open_family(spec);
}

TEST(no_bucket_falls_when_its_bound_leaves_and_returns) {
    static const double first[] = {10, 100};
    static const double second[] = {50, 100};
    open_store();
    Series *series = store_hold(&store, open_histogram(first, 2), NULL, NO_LABELS, 0);
    histogram_observe(series->histogram, 5, 1);
    histogram_observe(series->histogram, 20, 2);
    assert_string_equal(buckets_of(series), "10:1 100:3 all:3");

    // Nothing tells whether the two of 20 were below 50.
    open_histogram(second, 2);
    histogram_observe(series->histogram, 5, 4);
    assert_string_equal(buckets_of(series), "50:5 100:7 all:7");

    open_histogram(first, 2);
    assert_string_equal(buckets_of(series), "10:5 100:7 all:7");
}

TEST(the_bounds_that_are_kept_have_a_limit) {
    static double bounds[2 * MAX_KEPT_BOUNDS];
    open_store();
    Series *series = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(bounds); i++) {
        bounds[i] = (double)i + 1;
        Family *family = open_histogram(&bounds[i], 1);
        series = series ?: store_hold(&store, family, NULL, NO_LABELS, 0);
        histogram_observe(series->histogram, 1, 1);
        assert_between(series->histogram->layout->bound_count, 1, MAX_KEPT_BOUNDS + 1);
    }
    assert_string_equal(buckets_of(series), "512:512 all:512");
}

int main(void) {
    return RUN_CASES(CASE(a_total_outlives_its_holder_and_its_declaration),
                     CASE(only_what_nobody_holds_expires), CASE(a_series_at_0_does_not_linger),
                     CASE(a_gauge_is_set_up_and_down_and_a_counter_is_not),
                     CASE(a_counter_takes_no_negative_count_and_keeps_its_value_in_a_new_unit),
                     CASE(too_many_hidden_series_give_way_oldest_first),
                     CASE(no_bucket_falls_when_its_bound_leaves_and_returns),
                     CASE(the_bounds_that_are_kept_have_a_limit));
}
