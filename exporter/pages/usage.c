#include "exporter/pages/usage.h"

#include <math.h>

#include "base/text.h"

// Counting begins a moment before the timeline opens.
#define MAX_HEAD_START_SECONDS 10

uint64_t span_start_ns(const Moment *moment, Span span) {
    return moment->timeline->intervals[span.first].start_ns;
}

uint64_t span_end_ns(const Moment *moment, Span span) {
    const Timeline *timeline = moment->timeline;
    return span.last == timeline->open ? moment->now_ns
                                       : timeline->intervals[span.last + 1].start_ns;
}

const char *series_label(const Series *series, const char *name) {
    return series->key.shared ? labels_value(series->key.shared->labels, name) : NULL;
}

bool reason_is_stuck(const char *reason) {
    return text_equal(reason, "disk") || text_equal(reason, "memory") || text_equal(reason, "lock");
}

// For how long the series had existed when the span ended. The calendar's clock can be set, so it
// is asked only about a series that is younger than the span.
static double age_of(const Moment *moment, Span span, const Series *series) {
    if (timeline_covers(moment->timeline, span, series))
        return INFINITY;
    return moment->unix_seconds - series->created_seconds -
           ns_to_seconds(moment->now_ns - span_end_ns(moment, span));
}

// Leaves out the time before the family was measured, and before the workload had a series of it.
static void fit_span(const Moment *moment, Kind kind, Span span, double age_seconds, Usage *usage) {
    const Timeline *timeline = moment->timeline;
    while (span.first < span.last && span_start_ns(moment, span) < timeline->missing_ns[kind])
        span.first++;
    uint64_t start_ns = span_start_ns(moment, span);
    double seconds = ns_to_seconds(span_end_ns(moment, span) - start_ns);
    if (start_ns == timeline->opened_ns)
        seconds += MAX_HEAD_START_SECONDS;
    seconds = MIN(seconds, age_seconds);
    usage->spans[kind] = span;
    usage->seconds[kind] = seconds > 0 && start_ns >= timeline->missing_ns[kind] ? seconds : NAN;
}

double usage_of_series(const Moment *moment, const Usage *usage, const Series *series) {
    Kind kind = families_kind(&moment->families, series);
    return timeline_growth(moment->timeline, usage->spans[kind], series) / usage->seconds[kind];
}

Usage usage_of(const Moment *moment, const Workload *workload, Span span) {
    double ages[KINDS] = {0};
    const Series *series = NULL;
    LIST_FOREACH (series, &workload->subject.series, of_subject) {
        Kind kind = families_kind(&moment->families, series);
        if (kind != KINDS && series->place == SERIES_SHOWN)
            ages[kind] = fmax(ages[kind], age_of(moment, span, series));
    }
    // A reason has no series until it has occurred.
    if (moment->families.of[KIND_BLOCKED])
        ages[KIND_BLOCKED] = ages[KIND_WAITING];

    Usage usage = {0};
    for (Kind kind = 0; kind < KINDS; kind++) {
        fit_span(moment, kind, span, ages[kind], &usage);
        usage.rates[kind] = isnan(usage.seconds[kind]) ? NAN : 0;
    }
    usage.stuck = usage.rates[KIND_BLOCKED];
    LIST_FOREACH (series, &workload->subject.series, of_subject) {
        Kind kind = families_kind(&moment->families, series);
        if (kind == KINDS)
            continue;
        double rate = usage_of_series(moment, &usage, series);
        usage.rates[kind] += rate;
        if (kind == KIND_BLOCKED && reason_is_stuck(series_label(series, "reason")))
            usage.stuck += rate;
    }
    double instructions = usage.rates[KIND_INSTRUCTIONS];
    double cycles = usage.rates[KIND_CYCLES];
    usage.ipc = instructions > 0 && cycles > 0 ? instructions / cycles : NAN;
    return usage;
}

bool usage_stands_out(const Usage *usage, double lost) {
    double cpus = isnan(usage->rates[KIND_CPU]) ? 0 : usage->rates[KIND_CPU];
    return lost >= 0.05 && lost >= cpus / 10;
}

Steal steal_of(const Moment *moment, Span span) {
    const Timeline *timeline = moment->timeline;
    CpuTimes start = timeline->intervals[span.first].at_start;
    CpuTimes end =
        span.last == timeline->open ? moment->times : timeline->intervals[span.last + 1].at_start;
    double stolen = end.stolen_seconds - start.stolen_seconds;
    double busy = end.busy_seconds - start.busy_seconds;
    if (!(stolen >= 0 && busy >= 0)) // unread, or set back by a migration
        return (Steal){.cpus = NAN, .share = NAN};
    double seconds = ns_to_seconds(span_end_ns(moment, span) - span_start_ns(moment, span));
    return (Steal){.cpus = stolen / seconds, .share = stolen > 0 ? stolen / (stolen + busy) : 0};
}
