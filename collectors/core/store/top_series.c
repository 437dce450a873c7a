#include "collectors/core/store/top_series.h"

#include <math.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#define HALF_LIFE_SECONDS 15.0
#define HOLDERS_ADVANTAGE 1.2 // so that equals don't take turns

// After so long without a scrape no slot waits for one, or the pages would never name a newcomer.
#define UNSCRAPED_NS (300 * NS_PER_SECOND)

// Values without a slot are weighed too, this many beyond the number of slots.
enum { CHALLENGERS = 16 };

static void give_to_other(TopSeries *top, const TopRules *rules, Contender *contender) {
    series_add(top->other, contender->pending, rules->counts_per_unit);
    contender->pending = 0;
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
    contender->added_ns = monotonic_ns();
    if (!contender->series)
        contender->series = store_hold_existing(rules->store, rules->family, series->key.subject,
                                                labels_for(rules, value, (LabelRoom){0}));
    return 0;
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
    top->other = store_hold(rules->store, rules->family, subject,
                            labels_for(rules, rules->slots ? OTHER_LABEL : NULL, (LabelRoom){0}),
                            born_seconds);
    return top->other ? top_series_adopt(top, rules) : -ENOMEM;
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
        if (!contender->series && (!lightest || contender->weight < lightest->weight))
            lightest = contender;
    if (lightest && lightest->weight >= amount) {
        lightest->weight -= amount;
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
    Contender *contender = value && rules->slots ? find_or_enter(top, rules, value, amount) : NULL;
    if (!contender) {
        series_add(top->other, amount, rules->counts_per_unit);
        return;
    }
    contender->weight += amount;
    contender->pending += amount;
}

static double standing_of(const Contender *contender) {
    return contender->weight * (contender->series ? HOLDERS_ADVANTAGE : 1);
}

static int heavier_first(const void *a, const void *b) {
    return (standing_of(a) < standing_of(b)) - (standing_of(a) > standing_of(b));
}

static bool is_idle(const Contender *contender, const TopRules *rules, uint64_t now_ns) {
    return contender->pending == 0 && now_ns - contender->added_ns > rules->idle_ns;
}

// Returns how many slots are still taken.
static size_t end_losers(TopSeries *top, const TopRules *rules, uint64_t now_ns) {
    size_t taken = 0;
    uint64_t delivered_ns = rules->family->delivered_ns;
    for (size_t rank = 0; rank < top->contenders.count; rank++) {
        Contender *contender = &top->contenders.items[rank];
        bool has_lost = rank >= rules->slots || is_idle(contender, rules, now_ns);
        if (has_lost &&
            (delivered_ns >= contender->added_ns || now_ns - delivered_ns > UNSCRAPED_NS))
            store_release(rules->store, &contender->series);
        if (contender->series)
            taken++;
    }
    return taken;
}

void top_series_settle(TopSeries *top, const TopRules *rules) {
    if (top->contenders.count == 0)
        return;
    uint64_t now_ns = monotonic_ns();
    double decay = exp2(-ns_to_seconds(now_ns - top->settled_ns) / HALF_LIFE_SECONDS);
    top->settled_ns = now_ns;
    FOR_EACH (contender, top->contenders)
        contender->weight = (contender->weight - contender->pending) * decay + contender->pending;
    qsort(top->contenders.items, top->contenders.count, sizeof(Contender), heavier_first);

    size_t taken = end_losers(top, rules, now_ns);
    for (size_t rank = 0; rank < top->contenders.count; rank++) {
        Contender *contender = &top->contenders.items[rank];
        if (contender->pending == 0)
            continue;
        if (rank < rules->slots && !contender->series && taken < rules->slots) {
            contender->series = store_hold(rules->store, rules->family, top->other->key.subject,
                                           labels_for(rules, contender->value, (LabelRoom){0}),
                                           unix_time_seconds());
            taken++;
        }
        if (rank < rules->slots && contender->series) {
            series_add(contender->series, contender->pending, rules->counts_per_unit);
            contender->pending = 0;
            contender->added_ns = now_ns;
        }
        give_to_other(top, rules, contender);
    }
}

void top_series_close(TopSeries *top, const TopRules *rules) {
    top_series_settle(top, rules);
    FOR_EACH (contender, top->contenders) {
        store_leave(rules->store, &contender->series);
        free(contender->value);
    }
    free(top->contenders.items);
    store_leave(rules->store, &top->other);
    *top = (TopSeries){0};
}

void top_series_drop(TopSeries *top, const TopRules *rules) {
    top_series_settle(top, rules);
    FOR_EACH (contender, top->contenders)
        store_release(rules->store, &contender->series);
    store_release(rules->store, &top->other);
    top_series_close(top, rules);
}
