#include "exporter/diagnosis/figures.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

const char *words_of_amount(Arena *arena, double value) {
    if (value == 0)
        return "0";
    if (value < 0.005)
        return "<0.01";
    if (value < 10)
        return arena_printf(arena, "%.2f", value);
    return arena_printf(arena, "%.*f", value < 100 ? 1 : 0, value);
}

const char *words_of_share(Arena *arena, double share) {
    return share > 0 && share < 0.005 ? "<1%" : arena_printf(arena, "%.0f%%", 100 * fmin(share, 1));
}

const char *words_of_duration(Arena *arena, double seconds) {
    if (seconds < 90)
        return arena_printf(arena, "%.*f s", seconds < 1 ? 1 : 0, seconds);
    return arena_printf(arena, "%.0f min", seconds / 60);
}

const char *words_of_time(const Wording *wording, double time) {
    return SAY("%s", text_from_time((char[TIME_TEXT_SIZE]){""}, time + wording->unix_offset));
}

const char *words_of_clock(const Wording *wording, double time) {
    const char *text = words_of_time(wording, time);
    return SAY("%.8s UTC", (strchr(text, 'T') ?: " ") + 1);
}

const char *words_of_latency(const Wording *wording, double seconds) {
    if (seconds >= 1)
        return SAY("%.1f s", seconds);
    int decimals = seconds < 0.00995 ? 1 : 0;
    return SAY("%.*f ms", seconds < 0.000995 ? 2 : decimals, seconds * 1000);
}

const char *words_of_latencies(const Wording *wording, double now, double usual) {
    const char *text = words_of_latency(wording, now);
    if (isnan(usual))
        return text;
    if (now < SAME_SPEED * usual && usual < SAME_SPEED * now)
        return SAY("%s, as usual", text);
    return SAY("%s, %s from %s", text, now > usual ? "up" : "down",
               words_of_latency(wording, usual));
}
