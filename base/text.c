#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistr.h>

#include "base/clock.h"
#include "base/error.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

static const struct {
    const char *suffix;
    uint64_t ns;
} time_units[] = {
    {"d", 86400 * NS_PER_SECOND},
    {"h", 3600 * NS_PER_SECOND},
    {"m", 60 * NS_PER_SECOND},
    {"s", NS_PER_SECOND},
    {"ms", NS_PER_MS},
    {"us", 1000},
    {"\u00b5s", 1000}, // read, but never written
    {"ns", 1},
};

bool text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

bool text_has_word(const char *words, const char *word) {
    for (size_t length; (length = strcspn(words, " \n")) > 0; words += strspn(words, " ")) {
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return true;
        words += length;
    }
    return false;
}

int text_index(const char *text, const char *const *list) {
    for (int i = 0; list[i]; i++)
        if (strcasecmp(text, list[i]) == 0)
            return i;
    return -1;
}

int text_to_u64(const char *text, uint64_t *value) {
    if (!isdigit((unsigned char)text[0]))
        return -EINVAL;
    char *end = NULL;
    errno = 0;
    uint64_t number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (*end != '\0')
        return -EINVAL;
    if (errno != 0)
        return -ERANGE;
    *value = number;
    return 0;
}

static uint64_t time_unit_ns(const char *suffix, size_t length) {
    for (size_t i = 0; i < ARRAY_SIZE(time_units); i++)
        if (strlen(time_units[i].suffix) == length &&
            strncasecmp(suffix, time_units[i].suffix, length) == 0)
            return time_units[i].ns;
    return 0;
}

int text_to_duration(const char *text, uint64_t *ns) {
    double total_ns = 0;
    if (text_equal(text, "0"))
        text = "0s";
    do {
        char *end = NULL;
        double amount = strtod(text, &end);
        if (end == text || (size_t)(end - text) != strspn(text, "0123456789."))
            return -EINVAL;
        end += strspn(end, " ");
        size_t length = strcspn(end, "0123456789. ");
        uint64_t unit_ns = time_unit_ns(end, length);
        if (unit_ns == 0)
            return -EINVAL;
        total_ns += amount * (double)unit_ns;
        text = end + length + strspn(end + length, " ");
    } while (*text);
    if (total_ns > 1e18)
        return -ERANGE;
    *ns = (uint64_t)(total_ns + 0.5);
    return 0;
}

// Whether the text starts with the pattern, in which 0 stands for any digit.
static bool has_shape(const char *text, const char *pattern) {
    for (; *pattern; text++, pattern++)
        if (*pattern == '0' ? !isdigit((unsigned char)*text) : *text != *pattern)
            return false;
    return true;
}

static int digits_value(const char *digits) {
    return (int)strtol(digits, NULL, 10);
}

// Adds a fraction such as .25, if the text starts with one, and returns what follows.
static const char *take_fraction(const char *text, double *seconds) {
    if (!has_shape(text, ".0"))
        return text;
    double unit = 1;
    for (text++; isdigit((unsigned char)*text); text++) {
        unit /= 10;
        *seconds += (*text - '0') * unit;
    }
    return text;
}

static int take_utc_offset(const char *text, double *seconds) {
    if (strcasecmp(text, "Z") == 0)
        return 0;
    if (strlen(text) != strlen("+00:00") || !strchr("+ -", text[0]) ||
        !has_shape(text + 1, "00:00"))
        return -EINVAL;
    int hours = digits_value(text + 1);
    int minutes = digits_value(text + 4);
    if (hours > 23 || minutes > 59)
        return -EINVAL;
    *seconds += (text[0] == '-' ? 60 : -60) * (hours * 60 + minutes);
    return 0;
}

static int rfc3339_to_time(const char *text, double *seconds) {
    if (!text[10] || !strchr("Tt ", text[10]) || !has_shape(text + 11, "00:00:00"))
        return -EINVAL;
    struct tm given = {.tm_year = digits_value(text) - 1900,
                       .tm_mon = digits_value(text + 5) - 1,
                       .tm_mday = digits_value(text + 8),
                       .tm_hour = digits_value(text + 11),
                       .tm_min = digits_value(text + 14)};
    int second = digits_value(text + 17); // 60 is a leap second
    struct tm normal = given;             // timegm turns February 30 into March
    *seconds = (double)timegm(&normal) + second;
    if (normal.tm_mon != given.tm_mon || normal.tm_mday != given.tm_mday ||
        normal.tm_hour != given.tm_hour || second > 60)
        return -EINVAL;
    return take_utc_offset(take_fraction(text + 19, seconds), seconds);
}

int text_to_time(const char *text, double *unix_seconds) {
    const double year_10000 = 253402300800;
    double seconds = 0;
    if (has_shape(text, "0000-00-00")) {
        TRY(rfc3339_to_time(text, &seconds));
    } else {
        if (!has_shape(text, "0"))
            return -EINVAL;
        for (; isdigit((unsigned char)*text); text++)
            seconds = seconds * 10 + (*text - '0');
        if (*take_fraction(text, &seconds) != '\0')
            return -EINVAL;
    }
    if (seconds < 0 || seconds >= year_10000)
        return -ERANGE;
    *unix_seconds = seconds;
    return 0;
}

void text_add_duration(Buffer *out, uint64_t ns) {
    if (ns == 0)
        buffer_add_text(out, "0s");
    for (size_t i = 0; i < ARRAY_SIZE(time_units); i++) {
        uint64_t whole = ns / time_units[i].ns;
        if (whole > 0)
            buffer_printf(out, "%" PRIu64 "%s", whole, time_units[i].suffix);
        ns -= whole * time_units[i].ns;
    }
}

const char *text_from_time(char text[TIME_TEXT_SIZE], double unix_seconds) {
    struct tm utc = {0};
    gmtime_r(&(time_t){(time_t)unix_seconds}, &utc);
    strftime(text, TIME_TEXT_SIZE, "%FT%TZ", &utc);
    return text;
}

void text_add_utf8(Buffer *out, const char *bytes) {
    while (*bytes) {
        int length = u8_strmblen((const uint8_t *)bytes);
        if (length < 0 || (length == 3 && text_after(bytes, REPLACEMENT_CHARACTER))) {
            buffer_printf(out, REPLACEMENT_CHARACTER "%02x", (unsigned char)*bytes++);
            continue;
        }
        buffer_add(out, bytes, (size_t)length);
        bytes += length;
    }
}

unsigned text_c1_control(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    return bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] <= 0x9f ? bytes[1] : 0;
}

const char *text_as_utf8(Arena *arena, const char *bytes) {
    CLEANUP(buffer_free) Buffer text = {0};
    text_add_utf8(&text, bytes);
    arena->failed |= text.failed;
    return arena_printf(arena, "%s", buffer_string(&text));
}

void text_add_printable(Buffer *out, const char *text) {
    for (; *text; text++) {
        if (text_c1_control(text))
            buffer_printf(out, "\\u%04x", text_c1_control(text++));
        else if (iscntrl((unsigned char)*text))
            buffer_printf(out, "\\x%02x", (unsigned)*text);
        else
            buffer_add_char(out, *text);
    }
}

void text_add_escaped(Buffer *out, const char *text, const char *special) {
    for (;;) {
        size_t plain = strcspn(text, special);
        buffer_add(out, text, plain);
        if (text[plain] == '\0')
            return;
        buffer_printf(out, "\\%c", text[plain] == '\n' ? 'n' : text[plain]);
        text += plain + 1;
    }
}

const char *text_from_double(char text[DOUBLE_TEXT_SIZE], double value) {
    for (int precision = 15; precision <= 17; precision++) {
        snprintf(text, DOUBLE_TEXT_SIZE, "%.*g", precision, value);
        if (strtod(text, NULL) == value)
            break;
    }
    return text;
}
