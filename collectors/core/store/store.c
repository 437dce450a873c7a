#include "collectors/core/store/store.h"

#include <float.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"

// Hidden series of removed cgroups; and of the rest, unless more were once shown.
enum { MAX_HIDDEN = 16384, HIDDEN_PER_SHOWN = 4 };

void store_init(Store *store) {
    *store = (Store){0};
    TAILQ_INIT(&store->hidden[0]);
    TAILQ_INIT(&store->hidden[1]);
}

static Family *use_family(Store *store, const FamilySpec *spec) {
    CLEANUP(buffer_free) Buffer key = {0};
    buffer_add(&key, spec->name, strlen(spec->name) + 1);
    buffer_add_char(&key, (char)spec->type);
    buffer_add_text(&key, spec->split_by ?: "");
    if (key.failed)
        return NULL;
    Family *family = dict_get(&store->families, key.data, key.length);
    if (!family) {
        if (!(family = dict_put(&store->families, key.data, key.length, sizeof *family)))
            return NULL;
        family->spec = (FamilySpec){.name = dict_key(family), .type = spec->type};
        TAILQ_INIT(&family->series);
    }
    family->users++;
    return family;
}

static void unuse_family(Store *store, Family *family) {
    if (--family->users > 0)
        return;
    free((void *)family->spec.layout);
    dict_remove(&store->families, family);
}

// All the family's series move to the new layout, or none.
static int change_layout(Store *store, Family *family, const HistogramLayout *layout) {
    CLEANUP(arena_free) Arena arena = {0};
    VECTOR(struct {
        Series *series;
        Histogram *histogram;
    }) moves = {0};
    SeriesList *lists[] = {&family->series, &store->hidden[0], &store->hidden[1]};
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        Series *series = NULL;
        TAILQ_FOREACH (series, lists[i], link) {
            __auto_type move = series->key.family == family ? ARENA_PUSH(&arena, moves) : NULL;
            if (!move)
                continue;
            move->series = series;
            move->histogram = histogram_new(layout);
            arena.failed |= !move->histogram;
        }
    }
    FOR_EACH (move, moves) {
        if (!arena.failed) {
            histogram_add(move->histogram, move->series->histogram);
            SWAP(move->histogram, move->series->histogram);
        }
        free(move->histogram);
    }
    return arena.failed ? -ENOMEM : 0;
}

Family *store_declare(Store *store, const FamilySpec *spec) {
    Family *family = use_family(store, spec);
    if (!family)
        return NULL;
    const HistogramLayout *kept = family->spec.layout;
    if (spec->layout && !(kept && buckets_cover(kept, spec->layout))) {
        HistogramLayout *merged = buckets_merge(kept, spec->layout);
        if (!merged || change_layout(store, family, merged) < 0) {
            free(merged);
            unuse_family(store, family);
            return NULL;
        }
        free((void *)kept);
        family->spec.layout = merged;
    }
    family->delivered_ns = family->delivered_ns ?: monotonic_ns();
    family->declarations++;
    return family;
}

void store_undeclare(Store *store, Family *family) {
    if (--family->declarations == 0)
        family->collector = 0;
    unuse_family(store, family);
}

void store_export(Family *family, const FamilySpec *spec, CollectorMask collector) {
    family->collector = collector;
    family->is_withheld = false;
    family->spec.unit = spec->unit;
    family->spec.help = spec->help;
    family->spec.hides_buckets = spec->hides_buckets;
    if (spec->layout)
        buckets_show(family->spec.layout, spec->layout);
}

const Family *store_family(const Store *store, const char *name) {
    const Family *family = dict_oldest(&store->families);
    while (family && !(family->collector && strcmp(family->spec.name, name) == 0))
        family = dict_next(family);
    return family && !family->is_withheld ? family : NULL;
}

// The pairs by name, since their order doesn't tell series apart.
static void make_labels_key(LabelList labels, Buffer *key) {
    for (const char *after = "";;) {
        const Label *next = NULL;
        FOR_EACH (pair, labels)
            if (pair->value && strcmp(pair->name, after) > 0 &&
                (!next || strcmp(pair->name, next->name) < 0))
                next = pair;
        if (!next)
            return;
        buffer_add(key, next->name, strlen(next->name) + 1);
        buffer_add(key, next->value, strlen(next->value) + 1);
        after = next->name;
    }
}

static int use_labels(Store *store, LabelList labels, SharedLabels **found) {
    CLEANUP(buffer_free) Buffer key = {0};
    make_labels_key(labels, &key);
    if (key.length == 0)
        return key.failed ? -ENOMEM : 0;
    SharedLabels *shared = dict_get(&store->labels, key.data, key.length);
    if (!shared) {
        Labels *made = labels_new(labels);
        if (!made || !(shared = dict_put(&store->labels, key.data, key.length, sizeof *shared))) {
            free(made);
            return -ENOMEM;
        }
        shared->labels = made;
    }
    shared->users++;
    *found = shared;
    return 0;
}

static void unuse_labels(Store *store, SharedLabels *shared) {
    if (!shared || --shared->users > 0)
        return;
    free(shared->labels);
    dict_remove(&store->labels, shared);
}

static SeriesList *list_of(Store *store, const Series *series) {
    if (series->place == SERIES_SHOWN)
        return &series->key.family->series;
    return &store->hidden[series->place == SERIES_HIDDEN_ENDED];
}

static void unlist(Store *store, Series *series) {
    TAILQ_REMOVE(list_of(store, series), series, link);
    if (series->place != SERIES_SHOWN)
        store->hidden_counts[series->place == SERIES_HIDDEN_ENDED]--;
}

static void enlist(Store *store, Series *series, SeriesPlace place) {
    series->place = (uint8_t)place;
    TAILQ_INSERT_TAIL(list_of(store, series), series, link);
    if (place != SERIES_SHOWN)
        store->hidden_counts[place == SERIES_HIDDEN_ENDED]++;
    size_t shown = store->series_by_key.count - store->hidden_counts[0] - store->hidden_counts[1];
    store->most_shown = MAX(store->most_shown, shown);
}

static Series *create(Store *store, SeriesKey key, double created_seconds) {
    const HistogramLayout *layout = key.family->spec.layout;
    Histogram *histogram = layout ? histogram_new(layout) : NULL;
    Series *series = NULL;
    if ((layout && !histogram) || table_reserve(&store->series_by_key, 1) < 0 ||
        !(series = malloc(sizeof *series))) {
        free(histogram);
        return NULL;
    }
    *series = (Series){.key = key,
                       .counts_per_unit = 1,
                       .histogram = histogram,
                       .created_seconds = created_seconds};
    table_put(&store->series_by_key, &series->key, sizeof key, series);
    enlist(store, series, SERIES_SHOWN);
    if (key.subject)
        LIST_INSERT_HEAD(&key.subject->series, series, of_subject);
    if (key.shared)
        key.shared->users++;
    key.family->users++;
    return series;
}

static void destroy(Store *store, Series *series) {
    SeriesKey key = series->key;
    table_remove(&store->series_by_key, &key, sizeof key);
    unlist(store, series);
    if (key.subject)
        LIST_REMOVE(series, of_subject);
    free(series->histogram);
    free(series);
    unuse_labels(store, key.shared);
    unuse_family(store, key.family);
    if (key.subject && LIST_EMPTY(&key.subject->series))
        key.subject->on_empty(key.subject);
}

// Makes the series only if it has a time of creation.
static Series *hold(Store *store, SeriesKey key, LabelList labels, const double *created_seconds) {
    if (use_labels(store, labels, &key.shared) < 0)
        return NULL;
    Series *series = table_get(&store->series_by_key, &key, sizeof key);
    if (!series && created_seconds)
        series = create(store, key, *created_seconds);
    unuse_labels(store, key.shared);
    if (!series)
        return NULL;
    if (series->place != SERIES_SHOWN) {
        unlist(store, series);
        enlist(store, series, SERIES_SHOWN);
    }
    series->holders++;
    return series;
}

Series *store_hold(Store *store, Family *family, Subject *subject, LabelList labels,
                   double created_seconds) {
    return hold(store, (SeriesKey){.family = family, .subject = subject}, labels, &created_seconds);
}

Series *store_hold_existing(Store *store, Family *family, Subject *subject, LabelList labels) {
    return hold(store, (SeriesKey){.family = family, .subject = subject}, labels, NULL);
}

// It has no total to keep, so it needn't linger.
static bool is_empty(const Series *series) {
    return series->count == 0 && !(series->histogram && histogram_count(series->histogram) > 0);
}

static void hide(Store *store, Series *series) {
    const Subject *subject = series->key.subject;
    unlist(store, series);
    enlist(store, series, subject && subject->has_ended ? SERIES_HIDDEN_ENDED : SERIES_HIDDEN);
    series->hidden_ns = monotonic_ns();
    if (!is_empty(series))
        return;
    SeriesList *list = list_of(store, series);
    TAILQ_REMOVE(list, series, link);
    TAILQ_INSERT_HEAD(list, series, link);
}

void store_release(Store *store, Series **series) {
    if (*series && --(*series)->holders == 0)
        hide(store, *series);
    *series = NULL;
}

void store_leave(Store *store, Series **series) {
    const Subject *subject = *series ? (*series)->key.subject : NULL;
    if (subject && subject->has_ended && subject->is_served) {
        (*series)->holders--;
        *series = NULL;
    }
    store_release(store, series);
}

void store_hide_leftovers(Store *store, Subject *subject) {
    Series *series = NULL;
    LIST_FOREACH (series, &subject->series, of_subject)
        if (series->holders == 0 && series->place == SERIES_SHOWN)
            hide(store, series);
}

static void restart(Store *store, Series *series, Subject *former, double now_seconds) {
    SeriesKey key = {.family = series->key.family, .subject = former, .shared = series->key.shared};
    Series *copy = former ? create(store, key, series->created_seconds) : NULL;
    if (copy) {
        copy->count = series->count;
        copy->counts_per_unit = series->counts_per_unit;
        copy->is_withheld = series->is_withheld;
        copy->warm_ns = series->warm_ns;
        copy->cold_value = series->cold_value;
    }
    if (copy && series->histogram)
        SWAP(copy->histogram, series->histogram);
    else if (series->histogram)
        histogram_clear(series->histogram);
    series->count = 0;
    series->created_seconds = now_seconds;
    if (series->warm_ns) { // under its new labels it is a new series
        series->warm_ns = 0;
        series_warm_up(store, series, monotonic_ns());
    }
}

void store_restart_subject(Store *store, Subject *subject, Subject *former, double now_seconds) {
    for (Series *series = LIST_FIRST(&subject->series), *next; series; series = next) {
        next = LIST_NEXT(series, of_subject);
        if (series->place != SERIES_SHOWN)
            destroy(store, series);
        else if (series->key.family->spec.type != METRIC_GAUGE)
            restart(store, series, former, now_seconds);
    }
}

void store_expire(Store *store, uint64_t linger_ns) {
    const size_t limits[] = {MAX(MAX_HIDDEN, HIDDEN_PER_SHOWN * store->most_shown), MAX_HIDDEN};
    uint64_t now_ns = monotonic_ns();
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        FOR_EACH_SAFELY (series, next, &store->hidden[i]) {
            if (store->hidden_counts[i] <= limits[i] && now_ns - series->hidden_ns < linger_ns &&
                !is_empty(series))
                break;
            destroy(store, series);
        }
    }
}

void store_put(Store *store, const FamilySpec *spec, LabelList labels, double value) {
    store_put_for(store, spec, NULL, labels, value);
}

void store_put_for(Store *store, const FamilySpec *spec, Subject *subject, LabelList labels,
                   double value) {
    Family *family = use_family(store, spec);
    Series *series = family ? store_hold(store, family, subject, labels, 0) : NULL;
    if (series) {
        store_export(family, spec, ALL_COLLECTORS);
        series->count = value;
    }
    if (family)
        unuse_family(store, family);
    store->failed |= !series;
}

void store_free(Store *store) {
    for (Family *family = dict_oldest(&store->families); family; family = dict_next(family))
        while (!TAILQ_EMPTY(&family->series))
            hide(store, TAILQ_FIRST(&family->series));
    store_expire(store, 0);
    dict_clear(&store->families);
    dict_clear(&store->labels);
    table_free(&store->series_by_key);
}

void series_add(Series *series, double count, double counts_per_unit) {
    // Another event now has the name. Rounding must not make the value fall.
    if (counts_per_unit != series->counts_per_unit) {
        double value = series_value(series);
        series->count = value * counts_per_unit;
        series->counts_per_unit = counts_per_unit;
        if (series_value(series) < value)
            series->count *= 1 + 4 * DBL_EPSILON;
    }
    if (count > 0)
        series->count += count;
}

void series_warm_up(const Store *store, Series *series, uint64_t now_ns) {
    if (store->warm_up_ns == 0 || now_ns < series->warm_ns)
        return;
    series->cold_value = series_value(series);
    series->warm_ns = now_ns + store->warm_up_ns;
}

void series_set(Series *series, double value) {
    if (series->key.family->spec.type == METRIC_GAUGE)
        series->count = value;
}
