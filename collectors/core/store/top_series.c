#include "collectors/core/store/top_series.h"

#include <math.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#define HALF_LIFE_SECONDS 60.0

// To take a slot, a value must outweigh the holder by this factor, by this many standard deviations
// beyond that, and have this share of all weight.
#define HOLDERS_ADVANTAGE 1.5
#define DEVIATIONS 3.0
#define LEAST_SHARE 0.02

// A series that doesn't grow ends after this long. A job that comes every hour keeps its own.
#define IDLE_NS (4000 * NS_PER_SECOND)

// After so long without a scrape no slot waits for one.
#define UNSCRAPED_NS (300 * NS_PER_SECOND)

// Values without a slot are weighed too, this many beyond the number of slots.
enum { CHALLENGERS = 16 };

static void add_to(Series *series, Series *twin, const TopRules *rules, double amount,
                   uint64_t tally) {
    series_add(series, amount, rules->counts_per_unit);
    if (twin)
        series_add(twin, (double)tally, 1);
}

static void give_to_other(TopSeries *top, const TopRules *rules, Contender *contender) {
    if (contender->pending > 0)
        add_to(top->other, top->other_tally, rules, contender->pending, contender->pending_tally);
    contender->pending = 0;
    contender->pending_tally = 0;
}

static void release_series(const TopRules *rules, Contender *contender) {
    store_release(rules->store, &contender->series);
    store_release(rules->store, &contender->tally);
}

static Contender *find(const TopSeries *top, const char *value) {
    FOR_EACH (contender, top->contenders)
        if (text_equal(contender->value, value))
            return contender;
    return NULL;
}

static Contender *enter(TopSeries *top, const char *value) {
    Contender *items =
        reallocarray(top->contenders.items, top->contenders.count + 1, sizeof *items);
    if (!items)
        return NULL;
    top->contenders.items = items;
    items[top->contenders.count] = (Contender){.value = strdup(value)};
    return items[top->contenders.count].value ? &items[top->contenders.count++] : NULL;
}

typedef Label LabelRoom[2 + MAX_MORE_LABELS];

static LabelList labels_for(const TopRules *rules, const char *value, LabelRoom room) {
    size_t count = 0;
    room[count++] = rules->fixed;
    FOR_EACH (label, rules->more)
        room[count++] = *label;
    room[count++] = (Label){rules->label, value};
    return (LabelList){room, count};
}

// False when memory runs out.
static bool hold_twin(const TopRules *rules, const Series *series, const char *value,
                      Series **twin) {
    if (rules->tally_family && !*twin)
        *twin = store_hold(rules->store, rules->tally_family, series->key.subject,
                           labels_for(rules, value, (LabelRoom){0}), series->created_seconds);
    return *twin || !rules->tally_family;
}

static int adopt(TopSeries *top, const TopRules *rules, const Series *series) {
    if (series->key.family != rules->family || series == top->other || !series->key.shared)
        return 0;
    FOR_EACH (label, rules->more)
        if (!text_equal(labels_value(series->key.shared->labels, label->name), label->value))
            return 0;
    const char *value = labels_value(series->key.shared->labels, rules->label);
    bool is_current =
        series->place == SERIES_SHOWN || series->hidden_ns > rules->family->delivered_ns;
    if (!value || !is_current || text_equal(value, OTHER_LABEL))
        return 0;
    Contender *contender = find(top, value) ?: enter(top, value);
    if (!contender)
        return -ENOMEM;
    contender->added_ns = MAX(monotonic_ns(), series->warm_ns);
    contender->has_slot = true;
    if (!contender->series)
        contender->series = store_hold_existing(rules->store, rules->family, series->key.subject,
                                                labels_for(rules, value, (LabelRoom){0}));
    return hold_twin(rules, series, value, &contender->tally) ? 0 : -ENOMEM;
}

int top_series_adopt(TopSeries *top, const TopRules *rules) {
    if (!top->other->key.subject)
        return 0;
    const Series *series = NULL;
    LIST_FOREACH (series, &top->other->key.subject->series, of_subject)
        TRY(adopt(top, rules, series));
    return 0;
}

int top_series_open(TopSeries *top, const TopRules *rules, Subject *subject, double born_seconds) {
    *top = (TopSeries){.settled_ns = monotonic_ns()};
    const char *value = rules->slots ? OTHER_LABEL : NULL;
    top->other = store_hold(rules->store, rules->family, subject,
                            labels_for(rules, value, (LabelRoom){0}), born_seconds);
    if (!top->other || !hold_twin(rules, top->other, value, &top->other_tally))
        return -ENOMEM;
    return top_series_adopt(top, rules);
}

// When the list is full, a new value replaces the lightest one without a slot, if it weighs more.
// If not, its amount is taken off that one's weight, so that many small amounts get it in too.
static Contender *find_or_enter(TopSeries *top, const TopRules *rules, const char *value,
                                double amount) {
    Contender *known = find(top, value);
    if (known)
        return known;
    if (top->contenders.count < rules->slots + CHALLENGERS)
        return enter(top, value);
    Contender *lightest = NULL;
    FOR_EACH (contender, top->contenders)
        if (!contender->has_slot && !contender->series &&
            (!lightest || contender->weight < lightest->weight))
            lightest = contender;
    if (lightest && lightest->weight >= amount) {
        lightest->weight -= amount;
        lightest->fresh = MIN(lightest->fresh, lightest->weight);
        return NULL;
    }
    char *copy = lightest ? strdup(value) : NULL;
    if (!copy)
        return NULL;
    give_to_other(top, rules, lightest);
    free(lightest->value);
    *lightest = (Contender){.value = copy};
    return lightest;
}

void top_series_add(TopSeries *top, const TopRules *rules, const char *value, double amount) {
    top_series_add_tallied(top, rules, value, amount, 0);
}

void top_series_add_tallied(TopSeries *top, const TopRules *rules, const char *value, double amount,
                            uint64_t tally) {
    top->weight += amount;
    top->fresh += amount;
    Contender *contender = value && rules->slots ? find_or_enter(top, rules, value, amount) : NULL;
    if (!contender) {
        add_to(top->other, top->other_tally, rules, amount, tally);
        return;
    }
    contender->weight += amount;
    contender->fresh_variance += amount * (rules->grain > 0 ? MIN(amount, rules->grain) : amount);
    contender->fresh += amount;
    contender->pending += amount;
    contender->pending_tally += tally;
}

// What came since the last settling counts in full.
static void decay(TopSeries *top, uint64_t now_ns) {
    double factor = exp2(-ns_to_seconds(now_ns - top->settled_ns) / HALF_LIFE_SECONDS);
    top->settled_ns = now_ns;
    top->weight = (top->weight - top->fresh) * factor + top->fresh;
    top->fresh = 0;
    FOR_EACH (contender, top->contenders) {
        contender->weight = (contender->weight - contender->fresh) * factor + contender->fresh;
        contender->variance = contender->variance * factor * factor + contender->fresh_variance;
        contender->fresh = 0;
        contender->fresh_variance = 0;
    }
}

static int heavier_first(const void *first, const void *second) {
    const Contender *a = first;
    const Contender *b = second;
    return (a->weight < b->weight) - (a->weight > b->weight);
}

// The contenders must be sorted, and one of them have a slot.
static Contender *lightest_holder(const TopSeries *top) {
    Contender *holder = &top->contenders.items[top->contenders.count - 1];
    while (!holder->has_slot)
        holder--;
    return holder;
}

static bool displaces(const TopSeries *top, const Contender *challenger, const Contender *holder) {
    double lead = challenger->weight - HOLDERS_ADVANTAGE * holder->weight;
    return lead > DEVIATIONS * sqrt(challenger->variance + holder->variance) &&
           challenger->weight >= LEAST_SHARE * top->weight;
}

static void give_out_slots(TopSeries *top, const TopRules *rules, uint64_t now_ns) {
    qsort(top->contenders.items, top->contenders.count, sizeof(Contender), heavier_first);
    size_t given = 0;
    FOR_EACH (contender, top->contenders) {
        bool is_idle = contender->pending == 0 && now_ns > contender->added_ns + IDLE_NS;
        if (is_idle || given == rules->slots) // a reload may have left fewer slots
            contender->has_slot = false;
        if (contender->has_slot)
            given++;
    }
    FOR_EACH (contender, top->contenders) {
        if (contender->has_slot || contender->pending == 0)
            continue;
        if (given < rules->slots) {
            contender->has_slot = true;
            given++;
            continue;
        }
        Contender *holder = lightest_holder(top);
        if (displaces(top, contender, holder)) {
            holder->has_slot = false;
            contender->has_slot = true;
        }
    }
}

// Returns how many series are left.
static size_t end_losers(TopSeries *top, const TopRules *rules, uint64_t now_ns) {
    size_t left = 0;
    uint64_t delivered_ns = rules->family->delivered_ns;
    FOR_EACH (contender, top->contenders) {
        bool has_stayed = now_ns >= contender->added_ns + rules->store->warm_up_ns;
        bool was_seen = delivered_ns >= contender->added_ns || now_ns > delivered_ns + UNSCRAPED_NS;
        if (!contender->has_slot && has_stayed && was_seen)
            release_series(rules, contender);
        if (contender->series)
            left++;
    }
    return left;
}

static void begin_series(TopSeries *top, const TopRules *rules, Contender *contender,
                         uint64_t now_ns) {
    contender->series =
        store_hold(rules->store, rules->family, top->other->key.subject,
                   labels_for(rules, contender->value, (LabelRoom){0}), unix_time_seconds());
    if (!contender->series ||
        !hold_twin(rules, contender->series, contender->value, &contender->tally)) {
        release_series(rules, contender);
        contender->has_slot = false;
        return;
    }
    series_warm_up(rules->store, contender->series, now_ns);
    if (contender->tally)
        series_warm_up(rules->store, contender->tally, now_ns);
}

void top_series_settle_at(TopSeries *top, const TopRules *rules, uint64_t now_ns) {
    decay(top, now_ns);
    if (top->contenders.count == 0)
        return;
    give_out_slots(top, rules, now_ns);
    size_t series_count = end_losers(top, rules, now_ns);
    FOR_EACH (contender, top->contenders) {
        if (contender->pending == 0)
            continue;
        if (contender->has_slot && !contender->series && series_count < rules->slots) {
            begin_series(top, rules, contender, now_ns);
            series_count++;
        }
        if (!contender->has_slot) {
            give_to_other(top, rules, contender);
        } else if (contender->series) {
            add_to(contender->series, contender->tally, rules, contender->pending,
                   contender->pending_tally);
            contender->pending = 0;
            contender->pending_tally = 0;
            contender->added_ns = MAX(now_ns, contender->series->warm_ns);
        }
    }
}

void top_series_settle(TopSeries *top, const TopRules *rules) {
    top_series_settle_at(top, rules, MAX(monotonic_ns(), top->settled_ns));
}

void top_series_close(TopSeries *top, const TopRules *rules) {
    top_series_settle(top, rules);
    FOR_EACH (contender, top->contenders) {
        give_to_other(top, rules, contender); // what still waited for a series
        store_leave(rules->store, &contender->series);
        store_leave(rules->store, &contender->tally);
        free(contender->value);
    }
    free(top->contenders.items);
    store_leave(rules->store, &top->other);
    store_leave(rules->store, &top->other_tally);
    *top = (TopSeries){0};
}

void top_series_drop(TopSeries *top, const TopRules *rules) {
    top_series_settle(top, rules);
    FOR_EACH (contender, top->contenders) {
        give_to_other(top, rules, contender);
        release_series(rules, contender);
    }
    store_release(rules->store, &top->other);
    store_release(rules->store, &top->other_tally);
    top_series_close(top, rules);
}
