// The base library.
#include <sys/stat.h>

#include "base/cpuset.h"
#include "base/dict.h"
#include "base/error.h"
#include "base/file.h"
#include "base/table.h"
#include "support/test.h"

TEST(the_table_agrees_with_an_array) {
    static uint64_t keys[500];
    bool present[ARRAY_SIZE(keys)] = {false};
    CLEANUP(table_free) Table table = {0};
    uint64_t seed = 3;
    for (int step = 0; step < 200000; step++) {
        size_t i = test_random(&seed) % ARRAY_SIZE(keys);
        keys[i] = i;
        assert_ptr_equal(table_get(&table, &keys[i], sizeof *keys), present[i] ? &keys[i] : NULL);
        if (present[i])
            table_remove(&table, &keys[i], sizeof *keys);
        else
            assert_int_equal(table_put(&table, &keys[i], sizeof *keys, &keys[i]), 0);
        present[i] = !present[i];
    }
}

TEST(a_full_dict_drops_what_was_used_longest_ago) {
    CLEANUP(dict_clear) Dict dict = {.limit = 3};
    for (const char *key = "abc"; *key; key++)
        *(int *)dict_put(&dict, key, 1, sizeof(int)) = (unsigned char)*key;
    dict_touch(&dict, dict_get(&dict, "a", 1));
    assert_int_equal(*(int *)dict_put(&dict, "d", 1, sizeof(int)), 0);
    assert_int_equal(*(int *)dict_put(&dict, "c", 1, sizeof(int)), 0);
    assert_int_equal(*(int *)dict_get(&dict, "a", 1), 'a');
    assert_int_equal(dict.dropped, 2);

    CLEANUP(buffer_free) Buffer order = {0};
    for (const int *value = dict_oldest(&dict); value; value = dict_next(value))
        buffer_add(&order, dict_key(value), 1);
    assert_string_equal(buffer_string(&order), "adc");
}

TEST(times) {
    static const struct {
        const char *text;
        double seconds;
    } good[] = {
        {"0", 0},
        {"1798858800.25", 1798858800.25},
        {"2027-01-02T03:00:00Z", 1798858800},
        {"2027-01-02t03:00:00.5z", 1798858800.5},
        {"2027-01-02 04:30:00+01:30", 1798858800},
        {"2027-01-02T04:30:00 01:30", 1798858800},
        {"2027-01-01T19:00:00.25-08:00", 1798858800.25},
        {"2024-02-29T00:00:00Z", 1709164800},
        {"2016-12-31T23:59:60Z", 1483228800},
    };
    double seconds = 0;
    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_int_equal(text_to_time(good[i].text, &seconds), 0);
        assert_exactly(seconds, good[i].seconds);
    }
    static const char *const bad[] = {"",
                                      "now",
                                      "-1",
                                      "1e9",
                                      "0x10",
                                      "1.",
                                      "nan",
                                      "1798858800000",
                                      "2027-01-02",
                                      "2027-01-02T03:00Z",
                                      "2027-01-02T03:00:00",
                                      "2027-02-29T00:00:00Z",
                                      "2027-13-01T00:00:00Z",
                                      "2027-01-02T24:00:00Z",
                                      "2027-01-02T03:60:00Z",
                                      "2027-01-02T03:00:61Z",
                                      "2027-01-02T03:00:001Z",
                                      "2027-01-02T03:00:00+0100",
                                      "2027-01-02T03:00:00+24:00",
                                      "2027-01-02T03:00:00Zx",
                                      "1969-12-31T23:59:59Z"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        if (text_to_time(bad[i], &seconds) == 0)
            FAIL_TEST("'%s' was taken", bad[i]);
}

TEST(cpu_lists) {
    CpuSet set;
    CLEANUP(buffer_free) Buffer text = {0};
    assert_int_equal(cpuset_parse("8191, 0,2-3,63-64,4", &set), 0);
    cpuset_format(&set, &text);
    assert_string_equal(buffer_string(&text), "0,2-4,63-64,8191");
    assert_int_equal(cpuset_count(&set), 7);
    static const char *const bad[] = {"3-1", "a", "1-", "-1", "8192", "1;2", "1 2"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_true(cpuset_parse(bad[i], &set) < 0);
}

TEST(durations) {
    uint64_t ns = 1;
    assert_true(text_to_duration("1h30m", &ns) == 0 && ns == 5400 * NS_PER_SECOND);
    assert_true(text_to_duration("0.25s", &ns) == 0 && ns == 250 * NS_PER_MS);
    assert_true(text_to_duration("0", &ns) == 0 && ns == 0);
    static const char *const bad[] = {"", "5", "-1s", "s", "1e3s", "infs", "5 minutes", "99999d"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_true(text_to_duration(bad[i], &ns) < 0);
}

TEST(ill_formed_utf8_is_spelled_out) {
    static const char *const rows[][2] = {
        {"a\u00e9\U0001F600", "a\u00e9\U0001F600"},
        {"\xc0\xaf", "\uFFFDc0\uFFFDaf"},                         // overlong
        {"\xed\xa0\x80", "\uFFFDed\uFFFDa0\uFFFD80"},             // a surrogate
        {"\xf4\x90\x80\x80", "\uFFFDf4\uFFFD90\uFFFD80\uFFFD80"}, // past U+10FFFF
        {"\xe2\x82", "\uFFFDe2\uFFFD82"},                         // cut short
        {"\uFFFDff", "\uFFFDef\uFFFDbf\uFFFDbdff"},               // must differ from \xff
    };
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        CLEANUP(buffer_free) Buffer text = {0};
        text_add_utf8(&text, rows[i][0]);
        assert_string_equal(buffer_string(&text), rows[i][1]);
    }
}

TEST(only_regular_files_are_read) {
    const char *fifo = TEXT("%s/fifo", scratch_directory());
    REQUIRE(mkfifo(fifo, 0600) == 0);
    char value[8];
    assert_int_equal(file_read_value(value, sizeof value, "%s", fifo), -ESPIPE);
    assert_int_equal(file_read_value(value, sizeof value, "%s", scratch_directory()), -ESPIPE);
    assert_int_equal(file_read_value(value, sizeof value, "/dev/zero"), -ESPIPE);
    assert_string_equal(file_strerror(-ESPIPE), "not a regular file");
    assert_int_equal(file_read_value(value, sizeof value, "%s", scratch_file("plain", "7\n")), 0);
    assert_string_equal(value, "7");
}

int main(void) {
    return RUN_CASES(CASE(the_table_agrees_with_an_array),
                     CASE(a_full_dict_drops_what_was_used_longest_ago), CASE(times),
                     CASE(cpu_lists), CASE(durations), CASE(ill_formed_utf8_is_spelled_out),
                     CASE(only_regular_files_are_read));
}
