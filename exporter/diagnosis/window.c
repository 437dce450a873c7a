#include "exporter/diagnosis/window.h"

// NULL when memory runs out.
static Tally *tally_of(Window *window, const Function *function) {
    Tally *tally = table_get(&window->by_function, &function, sizeof(Function *));
    if (tally || !(tally = arena_alloc(window->arena, sizeof *tally)))
        return tally;
    tally->function = function;
    if (table_put(&window->by_function, &tally->function, sizeof(Function *), tally) < 0)
        window->arena->failed = true;
    ARENA_APPEND(window->arena, window->tallies, tally);
    return tally;
}

static void count_sighting(Window *window, const Sighting *sighting) {
    const Place *place = sighting->place;
    size_t first_own = place_first_own(place);
    for (size_t i = 0; i < place->depth; i++) {
        Tally *tally = place_counts(place, i) ? tally_of(window, place->functions[i]) : NULL;
        if (!tally || tally->last == sighting)
            continue;
        tally->last = sighting;
        double depth = i > first_own ? (double)(i - first_own) : 0;
        if (place->wait == WAIT_NONE) {
            tally->samples += sighting->samples;
            tally->innermost += i == first_own ? sighting->samples : 0;
            tally->running_depth += depth * sighting->samples;
        } else {
            tally->slept += sighting->seconds;
            tally->wakings += sighting->wakings;
            tally->sleeping_depth += depth * sighting->seconds;
            tally->idleness += (double)wait_idleness(place->wait) * sighting->seconds;
        }
    }
}

static bool is_same_place(const Place *a, const Place *b) {
    return a->wait == b->wait && a->reason == b->reason && a->depth == b->depth &&
           memcmp(a->functions, b->functions, a->depth * sizeof(Function *)) == 0;
}

static void add_sightings(Window *window, const Interval *interval) {
    Sightings sightings = timeline_sightings(interval, window->track);
    FOR_EACH (sighting, sightings) {
        WaitKind wait = sighting->place->wait;
        if (wait == WAIT_NONE ? !window->has_running : !window->has_sleeping)
            continue;
        if (wait == WAIT_NONE) {
            window->samples += sighting->samples;
            ARENA_APPEND(window->arena, window->running, *sighting);
        } else {
            window->wakings += sighting->wakings;
            ARENA_APPEND(window->arena, window->sleeping, *sighting);
        }
        if (wait_is_comparable(wait) || place_is_runtimes(sighting->place))
            count_sighting(window, sighting);
    }
}

Window window_open(const Timeline *timeline, const Track *track, Span span, Arena *arena) {
    while (span.first + 1 < span.end && timeline->intervals[span.first].end <= track->since)
        span.first++;
    Window window = {.timeline = timeline,
                     .track = track,
                     .span = span,
                     .usage = timeline_usage(timeline, track, span),
                     .has_running = true,
                     .has_sleeping = true,
                     .arena = arena};
    for (size_t i = span.first; i < span.end; i++) {
        window.has_running &= timeline->intervals[i].has_running;
        window.has_sleeping &= timeline->intervals[i].has_sleeping;
    }
    for (size_t i = span.first; i < span.end; i++)
        add_sightings(&window, &timeline->intervals[i]);

    double from = fmax(timeline->intervals[span.first].start, track->since);
    double until = span.end > 0 ? timeline->intervals[span.end - 1].end : from;
    window.disk_use = stalls_use(&track->stalls, from, until, window.usage.seconds);
    // Cgroups are read just after judging, so of the last interval they have yet to tell.
    if (span.first > 0 && span.first + 1 == span.end)
        from = fmax(timeline->intervals[span.first - 1].start, track->since);
    window.paging = stalls_paging(&track->stalls, from, until);

    const double *rates = window.usage.rates;
    window.cpus = rates[KIND_CPU];
    if (isnan(window.cpus) && window.has_running) {
        window.cpus = 0;
        FOR_EACH (sighting, window.running)
            window.cpus += sighting->seconds / window.usage.seconds;
    }
    window.wakeups =
        isnan(rates[KIND_WAKEUPS]) ? rates[KIND_SWITCHES] : fmax(rates[KIND_WAKEUPS], 0);
    return window;
}

void window_close(Window *window) {
    table_free(&window->by_function);
}

bool window_is_empty(const Window *window) {
    for (Kind kind = 0; kind < KINDS; kind++)
        if (window->usage.rates[kind] > 0)
            return false;
    if (!window->has_sleeping)
        return window->track->is_empty;
    return window->sleeping.count == 0 && window->samples == 0;
}

double window_disk_seconds(const Window *window) {
    double blocked = window->usage.rates[KIND_BLOCKED + BLOCKED_DISK];
    return isnan(blocked) ? NAN : fmax(blocked, window->disk_use.of[USE_ASYNC]);
}

Tally window_tally(const Window *window, const Function *function) {
    const Tally *tally = table_get(&window->by_function, &function, sizeof(Function *));
    return tally ? *tally : (Tally){0};
}

const Sighting *window_heaviest(Sightings sightings, SightingTest *accepts, const void *data) {
    // Each interval has its own copy of a place. A majority vote finds the one that has most of the
    // time, if any has, and else a heavy one.
    const Sighting *leader = NULL;
    const Sighting *largest = NULL;
    double lead = 0;
    FOR_EACH (sighting, sightings) {
        if (!accepts(sighting, data))
            continue;
        if (!largest || sighting->seconds > largest->seconds)
            largest = sighting;
        lead += leader && is_same_place(leader->place, sighting->place) ? sighting->seconds
                                                                        : -sighting->seconds;
        if (lead < 0) {
            leader = sighting;
            lead = -lead;
        }
    }
    return largest && lead > largest->seconds ? leader : largest;
}
