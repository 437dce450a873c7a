#include "exporter/formats/formats.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/text.h"

// Writes sample values. Nearly all are whole counts or whole nanoseconds, which need no printf.

// Writes `digits` with `decimals` of them after the point, less any trailing zeros.
static void add_decimal(Buffer *out, uint64_t digits, int decimals) {
    char text[32];
    char *start = text + sizeof text;
    for (; decimals > 0 && digits % 10 == 0; decimals--)
        digits /= 10;
    do {
        *--start = (char)('0' + digits % 10);
        digits /= 10;
        if (--decimals == 0)
            *--start = '.';
    } while (digits > 0 || decimals >= 0);
    buffer_add(out, start, (size_t)(text + sizeof text - start));
}

void format_number(Buffer *out, double value) {
    static const struct {
        double factor;
        int decimals;
    } scales[] = {{1, 0}, {1e9, 9}, {1e3, 3}};
    // Below 2^53 integers are exact, so the division rounds just as a parser will.
    for (size_t i = 0; i < ARRAY_SIZE(scales); i++) {
        double scaled = value * scales[i].factor;
        if (!(scaled >= 0 && scaled < 0x1p53))
            continue;
        uint64_t digits = (uint64_t)(scaled + 0.5);
        if ((double)digits / scales[i].factor == value) {
            add_decimal(out, digits, scales[i].decimals);
            return;
        }
    }
    if (isfinite(value))
        buffer_add_text(out, text_from_double((char[DOUBLE_TEXT_SIZE]){""}, value));
    else if (isnan(value))
        buffer_add_text(out, "NaN");
    else
        buffer_add_text(out, value > 0 ? "+Inf" : "-Inf");
}

// Go switches to an exponent from 10^6 up, sooner than printf does for the same digits.
void format_bound(Buffer *out, double bound) {
    char text[DOUBLE_TEXT_SIZE];
    for (int decimals = 0; bound >= 1e6 && decimals <= 16; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, bound);
        if (strtod(text, NULL) == bound)
            break;
    }
    buffer_add_text(out, bound >= 1e6 ? text : text_from_double(text, bound));
    buffer_add_text(out, strpbrk(text, ".e") ? "" : ".0");
}

static bool serves_any(const Family *family) {
    FOR_EACH_SERVED (series, family)
        return true;
    return false;
}

void format_write(const Format *format, const Store *store, CollectorMask wanted, Buffer *out) {
    for (const Family *family = dict_oldest(&store->families); family; family = dict_next(family))
        if (family->collector & wanted && !family->is_withheld && serves_any(family))
            format->write_family(family, out);
}
