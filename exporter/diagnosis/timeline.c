#include "exporter/diagnosis/timeline.h"

typedef VECTOR(const Amount) Amounts;

void timeline_open(Timeline *timeline, double now) {
    *timeline = (Timeline){.intervals[0] = {.start = now, .end = now}};
    TAILQ_INIT(&timeline->ended);
}

Track *timeline_add_track(Timeline *timeline, const char *path, double since) {
    size_t length = strlen(path);
    char *copy = strdup(path);
    Track *track = NULL;
    if (!copy || table_reserve(&timeline->by_id, 1) < 0 ||
        !(track = dict_put(&timeline->tracks, path, length, sizeof *track))) {
        free(copy);
        return NULL;
    }
    *track = (Track){.id = ++timeline->last_id, .path = copy, .since = since};
    table_put(&timeline->by_id, &track->id, sizeof track->id, track);
    return track;
}

void timeline_set_ended(Timeline *timeline, Track *track, double ended) {
    if (track->ended != 0) {
        TAILQ_REMOVE(&timeline->ended, track, link);
        timeline->ended_count--;
    }
    track->ended = ended;
    if (track->ended != 0) {
        TAILQ_INSERT_TAIL(&timeline->ended, track, link);
        timeline->ended_count++;
    }
}

static void forget(Timeline *timeline, Track *track) {
    if (timeline->on_forget)
        timeline->on_forget(timeline->data, track);
    timeline_set_ended(timeline, track, 0);
    table_remove(&timeline->by_id, &track->id, sizeof track->id);
    free((char *)track->path);
    free(track->labels);
    free(track->open.items);
    stalls_free(&track->stalls);
    free(track->bookmark);
    dict_remove(&timeline->tracks, track);
}

// The place for a kind that it lacks so far; NULL if there is none.
static Amount *make_room(Track *track, uint32_t kind, double amount) {
    Amount *smallest = NULL;
    size_t culprits = 0;
    FOR_EACH (entry, track->open) {
        if (entry->kind < KIND_DELAY || entry->kind / KIND_CALLS != kind / KIND_CALLS)
            continue;
        culprits++;
        if (!smallest || entry->amount < smallest->amount)
            smallest = entry;
    }
    if (kind >= KIND_DELAY && smallest && culprits == MAX_CULPRITS)
        return smallest->amount < amount ? smallest : NULL;
    enum { STEP = 8 };
    if (track->open.count % STEP == 0) {
        Amount *grown = reallocarray(track->open.items, track->open.count + STEP, sizeof *grown);
        if (!grown)
            return NULL;
        track->open.items = grown;
    }
    return &track->open.items[track->open.count++];
}

void timeline_add(Track *track, uint32_t kind, double amount) {
    if (amount == 0 && kind != KIND_FORMER_DOUBTS)
        return;
    FOR_EACH (entry, track->open) {
        if (entry->kind == kind) {
            entry->amount += (float)amount;
            return;
        }
    }
    Amount *entry = make_room(track, kind, amount);
    if (entry)
        *entry = (Amount){.track_id = track->id, .kind = kind, .amount = (float)amount};
}

static void drop_sightings(Timeline *timeline, Interval *interval) {
    timeline->bytes -= interval->arena_bytes;
    arena_free(&interval->arena);
    interval->arena_bytes = interval->sightings.count = 0;
    interval->sightings.items = NULL;
    interval->has_running = interval->has_sleeping = false;
}

static void drop_oldest(Timeline *timeline) {
    Interval *oldest = &timeline->intervals[0];
    drop_sightings(timeline, oldest);
    timeline->bytes -= oldest->amounts.count * sizeof(Amount);
    free(oldest->amounts.items);
    memmove(oldest, oldest + 1, timeline->open-- * sizeof(Interval));
}

void timeline_close(Timeline *timeline) {
    while (timeline->open > 0)
        drop_oldest(timeline);
    arena_free(&timeline->intervals[0].arena);
    for (Track *track; (track = dict_oldest(&timeline->tracks));)
        forget(timeline, track);
    dict_clear(&timeline->tracks);
    table_free(&timeline->by_id);
    functions_forget(&timeline->functions, INFINITY);
}

// When memory runs out, nothing counts as measured in the interval.
static void gather_amounts(Timeline *timeline, Interval *interval) {
    size_t count = 0;
    FOR_EACH_TRACK(track, timeline)
    count += track->open.count;
    if (count > 0 && !(interval->amounts.items = calloc(count, sizeof(Amount))))
        interval->measured = 0;
    FOR_EACH_TRACK(track, timeline) {
        FOR_EACH (entry, track->open)
            if (interval->amounts.items)
                interval->amounts.items[interval->amounts.count++] = *entry;
        free(track->open.items);
        track->open.items = NULL;
        track->open.count = 0;
    }
    timeline->bytes += interval->amounts.count * sizeof(Amount) + interval->arena_bytes;
}

static void forget_the_old(Timeline *timeline, double now) {
    // The last minute stays in any case. Its size follows max_cgroups and the budgets of sampling.
    while (timeline->open > 1 && now - timeline->intervals[0].end > MINUTE_SECONDS &&
           (timeline->bytes + timeline->functions.bytes > TIMELINE_MAX_BYTES ||
            now - timeline->intervals[0].end >= TIMELINE_SECONDS))
        drop_oldest(timeline);
    size_t first_kept = 0;
    for (; now - timeline->intervals[first_kept].end > SIGHTINGS_SECONDS; first_kept++)
        drop_sightings(timeline, &timeline->intervals[first_kept]);
    functions_forget(&timeline->functions, timeline->intervals[first_kept].end);

    for (Track *oldest; (oldest = TAILQ_FIRST(&timeline->ended));) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it can't follow TAILQ_REMOVE
        if (timeline->ended_count <= MAX_ENDED_TRACKS && now - oldest->ended < TIMELINE_SECONDS)
            break;
        forget(timeline, oldest);
    }
}

void timeline_end_interval(Timeline *timeline) {
    if (timeline->open == MAX_INTERVALS)
        drop_oldest(timeline);
    Interval *interval = &timeline->intervals[timeline->open];
    gather_amounts(timeline, interval);
    double now = interval->end;
    timeline->intervals[++timeline->open] = (Interval){.start = now, .end = now};
    forget_the_old(timeline, now);
}

static double middle_of(const Interval *interval) {
    return (interval->start + interval->end) / 2;
}

Span timeline_before(const Timeline *timeline, size_t end, double seconds) {
    if (end == 0)
        return (Span){0};
    double start = timeline->intervals[end - 1].end - seconds;
    return (Span){.first = MIN(timeline_index_at(timeline, start), end - 1), .end = end};
}

size_t timeline_index_at(const Timeline *timeline, double time) {
    size_t index = timeline->open + 1;
    while (index > 0 && middle_of(&timeline->intervals[index - 1]) >= time)
        index--;
    return index;
}

// The items of one track, in an array of items that begin with their track's id.
static Span find_run(const void *items, size_t count, size_t size, uint32_t track_id) {
    const char *bytes = items;
    Span run = {.end = count};
    while (run.first < run.end) {
        size_t middle = (run.first + run.end) / 2;
        if (*(const uint32_t *)(bytes + middle * size) < track_id)
            run.first = middle + 1;
        else
            run.end = middle;
    }
    while (run.end < count && *(const uint32_t *)(bytes + run.end * size) == track_id)
        run.end++;
    return run;
}

static Amounts amounts_of(const Timeline *timeline, size_t index, const Track *track) {
    const Interval *interval = &timeline->intervals[index];
    if (index == timeline->open)
        return (Amounts){track->open.items, track->open.count};
    Span run =
        find_run(interval->amounts.items, interval->amounts.count, sizeof(Amount), track->id);
    if (run.first == run.end)
        return (Amounts){0};
    return (Amounts){interval->amounts.items + run.first, run.end - run.first};
}

Sightings timeline_sightings(const Interval *interval, const Track *track) {
    Span run =
        find_run(interval->sightings.items, interval->sightings.count, sizeof(Sighting), track->id);
    if (run.first == run.end)
        return (Sightings){0};
    return (Sightings){interval->sightings.items + run.first, run.end - run.first};
}

// A span that reaches into the track's present life leaves out the lives before.
static Span within_one_life(const Timeline *timeline, const Track *track, Span span) {
    if (span.first < span.end && timeline->intervals[span.end - 1].end > track->since)
        while (timeline->intervals[span.first].end <= track->since)
            span.first++;
    return span;
}

static double seconds_there(const Interval *interval, const Track *track, Amounts amounts) {
    if (interval->end <= track->since) // an earlier life is known only by what it did
        return amounts.count > 0 ? interval->end - interval->start : 0;
    double end = track->ended != 0 ? fmin(track->ended, interval->end) : interval->end;
    return fmax(end - fmax(track->since, interval->start), 0);
}

Usage timeline_usage(const Timeline *timeline, const Track *track, Span span) {
    Usage usage = {0};
    double unmeasured[KINDS] = {0};
    span = within_one_life(timeline, track, span);
    for (size_t i = span.first; i < span.end; i++) {
        const Interval *interval = &timeline->intervals[i];
        Amounts amounts = amounts_of(timeline, i, track);
        double seconds = seconds_there(interval, track, amounts);
        usage.seconds += seconds;
        for (Kind kind = 0; kind < KINDS; kind++)
            unmeasured[kind] += interval->measured >> kind & 1 ? 0 : seconds;
        FOR_EACH (entry, amounts)
            if (entry->kind < KINDS && interval->measured >> entry->kind & 1)
                usage.rates[entry->kind] += entry->amount;
    }
    for (Kind kind = 0; kind < KINDS; kind++) {
        double seconds = usage.seconds - unmeasured[kind];
        usage.rates[kind] = seconds > 0 ? usage.rates[kind] / seconds : NAN;
    }
    return usage;
}

double usage_asleep(const Usage *usage) {
    double sum = 0;
    for (Kind kind = KIND_BLOCKED; kind < KINDS; kind++)
        sum += usage->rates[kind];
    return sum;
}

double usage_blocked(const Usage *usage) {
    const double *blocked = &usage->rates[KIND_BLOCKED];
    return blocked[BLOCKED_DISK] + blocked[BLOCKED_MEMORY] + blocked[BLOCKED_LOCK];
}

Speed speed_of(const Usage *usage) {
    const double *rates = usage->rates;
    return (Speed){.requests = rates[KIND_REQUESTS],
                   .seconds = rates[KIND_REQUEST_SECONDS],
                   .typical = exp(rates[KIND_REQUEST_LOGS] / rates[KIND_REQUESTS]),
                   .bytes = rates[KIND_REQUEST_BYTES],
                   .unanswered = rates[KIND_UNANSWERED],
                   .hanging = rates[KIND_HANGING],
                   .untimed = rates[KIND_UNTIMED_REQUESTS],
                   .out_of_turn = rates[KIND_OUT_OF_TURN]};
}

// NULL when memory runs out.
static ServerCalls *calls_to(Calls *calls, const Track *server, Arena *arena) {
    FOR_EACH (known, *calls)
        if (known->server == server)
            return known;
    ServerCalls *added = ARENA_PUSH(arena, *calls);
    if (added)
        *added = (ServerCalls){.server = server};
    return added;
}

Calls timeline_calls(const Timeline *timeline, const Track *track, Span span, double seconds,
                     Arena *arena) {
    Calls calls = {0};
    span = within_one_life(timeline, track, span);
    for (size_t i = span.first; i < span.end; i++) {
        Amounts amounts = amounts_of(timeline, i, track);
        FOR_EACH (entry, amounts) {
            const Track *server = entry->kind > KIND_CALLS
                                      ? timeline_track(timeline, entry->kind % KIND_CALLS)
                                      : NULL;
            ServerCalls *sum = server && server->labels ? calls_to(&calls, server, arena) : NULL;
            if (sum && entry->kind > KIND_CALL_SECONDS)
                sum->seconds += entry->amount / seconds;
            else if (sum)
                sum->count += entry->amount / seconds;
        }
    }
    return calls;
}

static int largest_first(const void *first, const void *second) {
    const Delay *a = first;
    const Delay *b = second;
    if (a->seconds != b->seconds)
        return a->seconds < b->seconds ? 1 : -1;
    return strcmp(a->culprit->path, b->culprit->path);
}

static void add_delay(Delays *delays, Delay delay, Arena *arena) {
    FOR_EACH (known, *delays) {
        if (known->culprit == delay.culprit) {
            known->seconds += delay.seconds;
            return;
        }
    }
    ARENA_APPEND(arena, *delays, delay);
}

Delays timeline_delays(const Timeline *timeline, const Track *track, Span span, double seconds,
                       Arena *arena) {
    Delays delays = {0};
    span = within_one_life(timeline, track, span);
    for (size_t i = span.first; i < span.end; i++) {
        Amounts amounts = amounts_of(timeline, i, track);
        FOR_EACH (entry, amounts) {
            const Track *culprit = entry->kind > KIND_DELAY
                                       ? timeline_track(timeline, entry->kind - KIND_DELAY)
                                       : NULL;
            if (culprit && culprit->labels)
                add_delay(&delays, (Delay){.culprit = culprit, .seconds = entry->amount / seconds},
                          arena);
        }
    }
    if (delays.items)
        qsort(delays.items, delays.count, sizeof(Delay), largest_first);
    return delays;
}

double timeline_sum(const Timeline *timeline, const Track *track, Span span, uint32_t kind) {
    double sum = 0;
    span = within_one_life(timeline, track, span);
    for (size_t i = span.first; i < span.end; i++) {
        Amounts amounts = amounts_of(timeline, i, track);
        FOR_EACH (entry, amounts)
            sum += entry->kind == kind ? entry->amount : 0;
    }
    return sum;
}

double timeline_first(const Timeline *timeline, const Track *track, Span span, uint32_t kind) {
    for (size_t i = span.first; i < span.end; i++) {
        Amounts amounts = amounts_of(timeline, i, track);
        FOR_EACH (entry, amounts)
            if (entry->kind == kind)
                return entry->amount;
    }
    return NAN;
}

Steal timeline_steal(const Timeline *timeline, Span span) {
    CpuTimes sum = {0};
    double seconds = 0;
    for (size_t i = span.first; i < span.end; i++) {
        const Interval *interval = &timeline->intervals[i];
        sum.busy_seconds += interval->node.busy_seconds;
        sum.stolen_seconds += interval->node.stolen_seconds;
        seconds += interval->end - interval->start;
    }
    double stolen = sum.stolen_seconds;
    if (!(stolen >= 0 && sum.busy_seconds >= 0 &&
          seconds > 0)) // unread, or set back by a migration
        return (Steal){.cpus = NAN, .share = NAN};
    return (Steal){.cpus = stolen / seconds,
                   .share = stolen > 0 ? stolen / (stolen + sum.busy_seconds) : 0};
}
