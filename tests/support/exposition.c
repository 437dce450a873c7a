#include "support/exposition.h"

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const Series *)a)->key, ((const Series *)b)->key);
}

static Series parse_line(char *line) {
    char *space = strrchr(line, ' ');
    char *end = NULL;
    double value = space ? strtod(space, &end) : NAN;
    if (!isfinite(value) || end == space || *end != '\0')
        FAIL_TEST("malformed line: %s", line);
    *space = '\0';
    return (Series){line, value};
}

const Exposition *exposition_parse(const char *text) {
    Exposition *exposition = arena_alloc(&test_arena, sizeof *exposition);
    REQUIRE(exposition);
    exposition->text = text;
    char *rest = (char *)arena_text(&test_arena, text, strlen(text));
    for (char *line; (line = strsep(&rest, "\n"));)
        if (line[0] && line[0] != '#')
            ARENA_APPEND(&test_arena, exposition->series, parse_line(line));
    Series *series = exposition->series.items;
    REQUIRE(series);
    qsort(series, exposition->series.count, sizeof *series, compare_keys);
    for (size_t i = 1; i < exposition->series.count; i++)
        if (compare_keys(&series[i - 1], &series[i]) == 0)
            FAIL_TEST("duplicate series: %s", series[i].key);
    return exposition;
}

static bool is_counter(const Series *series) {
    static const char *const suffixes[] = {"_total", "_count", "_sum", "_bucket", NULL};
    const char *name_end = series->key + strcspn(series->key, "{");
    const char *suffix = memrchr(series->key, '_', (size_t)(name_end - series->key));
    for (size_t i = 0; suffix && suffixes[i]; i++)
        if (text_after(suffix, suffixes[i]) == name_end)
            return true;
    return false;
}

void assert_no_counter_fell(const Exposition *before, const Exposition *after) {
    FOR_EACH (old, before->series) {
        const Series *new =
            bsearch(old, after->series.items, after->series.count, sizeof *old, compare_keys);
        if (new &&is_counter(old) && new->value < old->value)
            FAIL_TEST("%s fell from %.17g to %.17g", old->key, old->value, new->value);
    }
}

static bool has_label(const char *key, const char *matcher, size_t length) {
    for (const char *c = strchr(key, '{'); c; c = strchr(c + 1, ','))
        if (strncmp(c + 1, matcher, length) == 0)
            return true;
    return false;
}

static bool matches(const char *key, const char *selector) {
    size_t name_length = strcspn(selector, "{");
    if (strcspn(key, "{") != name_length || strncmp(key, selector, name_length) != 0)
        return false;
    for (const char *matcher = selector + name_length; *matcher && *matcher != '}';) {
        const char *open_quote = strchr(++matcher, '"');
        const char *end = open_quote ? strchr(open_quote + 1, '"') : NULL;
        REQUIRE(end);
        if (!has_label(key, matcher, (size_t)(end + 1 - matcher)))
            return false;
        matcher = end + 1;
    }
    return true;
}

static size_t select_series(const Exposition *exposition, char *selector, double *sum) {
    for (char *quote = selector; (quote = strchr(quote, '\''));)
        *quote = '"';
    size_t count = 0;
    FOR_EACH (series, exposition->series) {
        if (matches(series->key, selector)) {
            *sum += series->value;
            count++;
        }
    }
    return count;
}

double metric(const Exposition *exposition, const char *selector_format, ...) {
    char selector[1024];
    va_list arguments;
    va_start(arguments, selector_format);
    vsnprintf(selector, sizeof selector, selector_format, arguments);
    va_end(arguments);
    double sum = 0;
    return select_series(exposition, selector, &sum) > 0 ? sum : NAN;
}

size_t series_count(const Exposition *exposition, const char *selector) {
    return select_series(exposition, (char *)TEXT("%s", selector), &(double){0});
}

const char *event_state(const Exposition *exposition, const char *collector, const char *event) {
    const char *selector =
        TEXT("perf_event_status{collector=\"%s\",event=\"%s\"}", collector, event);
    FOR_EACH (series, exposition->series) {
        const char *state = strstr(series->key, "state=\"");
        if (state && matches(series->key, selector)) {
            state += strlen("state=\"");
            return arena_text(&test_arena, state, strcspn(state, "\""));
        }
    }
    return "";
}
