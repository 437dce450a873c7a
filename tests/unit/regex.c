// Regexes mean what they do to PCRE2, stay within their limits, and say so where they can't tell.
#include "base/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <pcre2.h>

#include "base/file.h"
#include "support/test.h"

static int match(const char *pattern, const char *text) {
    CLEANUP(regex_free) Regex *regex = NULL;
    Error error;
    if (regex_compile(pattern, &regex, &error) < 0)
        FAIL_TEST("/%s/ is refused: %s", pattern, error.message);
    return regex_match(regex, text);
}

// Returns on how many texts it matches, or -1 if the pattern is bad.
static int compare_with_bare_pcre2(const char *pattern, const char *const *texts, size_t count) {
    pcre2_code *bare = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS,
                                     &(int){0}, &(size_t){0}, NULL);
    if (!bare)
        return -1;
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    int matches = 0;
    for (size_t i = 0; i < count; i++) {
        int expected =
            pcre2_match(bare, (PCRE2_SPTR)texts[i], PCRE2_ZERO_TERMINATED, 0, 0, data, NULL) >= 0;
        if (match(pattern, texts[i]) != expected)
            FAIL_TEST("/%s/ on '%s' should give %d", pattern, texts[i], expected);
        matches += expected;
    }
    pcre2_match_data_free(data);
    pcre2_code_free(bare);
    return matches;
}

// The words of a line, which is easier on the eye than a list of literals.
static NameList words(const char *line) {
    NameList list = {0};
    for (char *rest = (char *)TEXT("%s", line); rest;)
        ARENA_APPEND(&test_arena, list, strsep(&rest, " "));
    return list;
}

TEST(patterns_as_people_write_them) {
    static const char *const cases[][3] = {
        // The pattern, a text that it matches, and one that it doesn't.
        {"app=[\\w\\d]+7x", "run app=web17x", "app=-7x"},
        {"^worker-\\d+$", "worker-12", "worker-12\n"},
        {"\\bnginx\\b", "/nginx:", "mynginx"},
        {"(?i)JAVA .*?-jar", "java -Xmx1g -jar", "java-jar"},
        {"^(?!.*test).*api", "api", "api test"},
        {"a[\\\\]b", "a\\b", "ab"},
        {"\\\\<", "\\<", "<"},
        {"a.b", "a\nb", "ab"},
        {"^..$", "\xc3\xa9", "e"},
        {"^[[:xdigit:]]{0,2}$", "fF", "fff"},
        {"^(.+)-\\1$", "ab-ab", "ab-ac"},
        {"\\Qa.+", "a.+", "abb"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        if (match(cases[i][0], cases[i][1]) != 1 || match(cases[i][0], cases[i][2]) != 0)
            FAIL_TEST("/%s/ should match '%s' and not '%s'", cases[i][0], cases[i][1], cases[i][2]);
}

static const char *random_text(NameList pieces, uint64_t most, uint64_t *seed) {
    const char *text = "";
    for (uint64_t count = test_random(seed) % (most + 1); count > 0; count--)
        text = TEXT("%s%s", text, pieces.items[test_random(seed) % pieces.count]);
    return text;
}

static void compare_random_patterns(const char *pattern_pieces, const char *text_pieces) {
    uint64_t seed = 13;
    NameList pieces = words(pattern_pieces);
    const char *texts[24];
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        texts[i] = random_text(words(text_pieces), 6, &seed);
    int telling = 0;
    for (int i = 0; i < 10000; i++) {
        int matches =
            compare_with_bare_pcre2(random_text(pieces, 8, &seed), texts, ARRAY_SIZE(texts));
        telling += matches > 0 && matches < (int)ARRAY_SIZE(texts);
    }
    assert_between(telling, 500, 10000);
}

TEST(random_patterns_match_as_in_bare_pcre2) {
    compare_random_patterns("a a b . ( ( ) ) | * + + ? {2} {1,} [ab] [^a] \\w \\W ^ $ \\b (?! \\1",
                            "a a b - ) \n");
    compare_random_patterns("[ [ ] ] ^ a . . + + + ? \\Q \\E \\+ \\\\ [:alpha:]", "a b [ ] . + \\");
}

TEST(bad_patterns_are_refused) {
    static const char *const cases[][2] = {
        {"(a", "parenthesis"},     {"a)(b", "parenthesis"},    {"*a", "repeatable"},
        {"[\\]", "terminating ]"}, {"a\\", "end of pattern"},  {"a{2,1}", "out of order"},
        {"\\<nginx", "write \\b"}, {"nginx\\>", "write \\b"},  {"\\`a", "write ^ or $"},
        {"a\\'", "write ^ or $"},  {"x{,25}", "write {0,25}"}, {"x{,}", "write {0,}"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        Regex *regex = NULL;
        Error error = {""};
        assert_int_equal(regex_compile(cases[i][0], &regex, &error), -EINVAL);
        assert_null(regex);
        assert_contains(error.message, cases[i][1]);
    }
}

TEST(long_command_lines_stay_within_the_limits) {
    CLEANUP(buffer_free) Buffer line = {0};
    while (line.length < 60000)
        buffer_printf(&line, "/usr/share/java/lib-%zu.jar:", line.length);
    const char *without = TEXT("java -cp %s Main", buffer_string(&line));
    const char *with = TEXT("%s api.jar", without);
    NameList patterns = words(".*api\\.jar java.*lib.*jar.*api\\.jar .+.{2,}api \\b[a-z]*pi\\b "
                              "java.+lib.+?api \\S+.api [^-]+[^!]+api ^(?!.*test).*api "
                              "java.{0,4096}api\\.jar (.*)*api ([^:]+:?)+api");
    FOR_EACH (pattern, patterns) {
        assert_int_equal(match(*pattern, without), 0);
        assert_int_equal(match(*pattern, with), 1);
    }
}

TEST(very_many_alternatives_match) {
    const char *pattern = "first";
    for (int i = 0; i < 500; i++)
        pattern = TEXT("%s|job%d$", pattern, i);
    assert_int_equal(match(pattern, "run job499"), 1);
    assert_int_equal(match(pattern, "run job500"), 0);
}

TEST(a_match_past_the_limits_is_an_error) {
    assert_int_equal(match("^(0+)+\\1$", TEXT("%060dx", 0)), -E2BIG);
}

int main(void) {
    return RUN_CASES(CASE(patterns_as_people_write_them),
                     CASE(random_patterns_match_as_in_bare_pcre2), CASE(bad_patterns_are_refused),
                     CASE(long_command_lines_stay_within_the_limits),
                     CASE(very_many_alternatives_match), CASE(a_match_past_the_limits_is_an_error));
}
