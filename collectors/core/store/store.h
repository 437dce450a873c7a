// The store owns every total, and is all that a writer reads.
//
// A series is known by its family, its subject and its labels, in whatever order those are given.
// A collector holds it, adds to it, and lets it go; it can't remove it, and can set only a gauge.
// That is why a counter never falls: whoever asks for the same series again, after a reload or a
// cgroup's return, gets the same total. A series that nobody holds is hidden, and expires after
// `linger`, or at the next chance if it is still 0.
#pragma once

#include <sys/queue.h>

#include "base/dict.h"
#include "collectors/core/store/histogram.h"

typedef enum { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM } MetricType;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): initializers go by this order
typedef struct {
    const char *name; // a counter's without _total
    MetricType type;
    const char *unit; // what the name ends with, or NULL
    const char *help;
    const HistogramLayout *layout; // of a histogram
    // A label that only some configs give its series, or NULL. With and without it they are
    // different families, so that the two kinds are never served side by side.
    const char *split_by;
    bool hides_buckets; // a histogram is then served as a summary, with just its sum and count
} FamilySpec;

// A set of collectors, one bit each.
typedef uint32_t CollectorMask;
#define ALL_COLLECTORS UINT32_MAX

typedef TAILQ_HEAD(SeriesList, Series) SeriesList;

typedef struct Family {
    FamilySpec spec;         // the name and the layout are its own; the rest is its collector's
    CollectorMask collector; // that exports it; 0 while none does
    bool is_withheld;
    uint64_t delivered_ns; // when /metrics last had it, or else when it was first declared
    SeriesList series;     // without the hidden ones
    size_t users;          // declarations and series
    size_t declarations;
} Family;

// What some series are about, and the labels that they share: a workload.
typedef struct Subject {
    Labels *labels; // NULL until its name is known
    bool is_served;
    bool has_ended;
    LIST_HEAD(, Series) series;
    void (*on_empty)(struct Subject *subject); // its last series has expired
} Subject;

typedef struct {
    Family *family;
    Subject *subject;            // or NULL
    struct SharedLabels *shared; // or NULL
} SeriesKey;

typedef enum { SERIES_SHOWN, SERIES_HIDDEN, SERIES_HIDDEN_ENDED } SeriesPlace;

typedef struct Series {
    TAILQ_ENTRY(Series) link;
    SeriesKey key;
    double count; // for a histogram, the sum
    double counts_per_unit;
    Histogram *histogram;
    bool is_withheld; // for now it is no measurement
    uint8_t place;    // a SeriesPlace
    uint32_t holders;
    double created_seconds; // when it was zero
    uint64_t hidden_ns;
    // Until then scrapes get this value in place of the true one; see series_warm_up.
    uint64_t warm_ns;
    double cold_value;
    LIST_ENTRY(Series) of_subject;
} Series;

// One copy of each set of labels.
typedef struct SharedLabels {
    Labels *labels;
    size_t users;
} SharedLabels;

typedef struct {
    Dict families; // by name, type and `split_by`, in the order that they are served
    Dict labels;   // of SharedLabels
    Table series_by_key;
    SeriesList hidden[2]; // oldest first: those of ended subjects apart, since they give way first
    size_t hidden_counts[2];
    size_t most_shown;
    bool failed;         // a store_put has
    bool is_scraped;     // by the server's clients; a command that prints it needs no warm-up
    uint64_t warm_up_ns; // the config's if it is scraped, or else 0
} Store;

void store_init(Store *store);
void store_free(Store *store);

// Makes room for the family, without changing what is served. NULL when memory runs out.
Family *store_declare(Store *store, const FamilySpec *spec);
void store_undeclare(Store *store, Family *family);

// Serves a declared family as the spec says, which must last as long as the declaration.
void store_export(Family *family, const FamilySpec *spec, CollectorMask collector);

// NULL unless a collector exports it, and while it is withheld.
const Family *store_family(const Store *store, const char *name);

// Finds the series, or makes it at 0 as of `created_seconds`. NULL when memory runs out.
Series *store_hold(Store *store, Family *family, Subject *subject, LabelList labels,
                   double created_seconds);

// The same, but NULL if it isn't there yet.
Series *store_hold_existing(Store *store, Family *family, Subject *subject, LabelList labels);

// Lets go of it. Takes NULL.
void store_release(Store *store, Series **series);

// The same, but it leaves the final value of an ended subject served.
void store_leave(Store *store, Series **series);

// Hides the series that were left to the subject.
void store_hide_leftovers(Store *store, Subject *subject);

// For a subject whose labels are about to change: its counters and histograms start again at 0.
// `former`, unless NULL, is an ended subject that is left what they had.
void store_restart_subject(Store *store, Subject *subject, Subject *former, double now_seconds);

// Drops the hidden series whose time is up, or that are too many.
void store_expire(Store *store, uint64_t linger_ns);

// For a store of one scrape's facts: declares, exports and sets in one step.
void store_put(Store *store, const FamilySpec *spec, LabelList labels, double value);
void store_put_for(Store *store, const FamilySpec *spec, Subject *subject, LabelList labels,
                   double value);

// For a counter, or a histogram's sum. A negative count is ignored.
void series_add(Series *series, double count, double counts_per_unit);

// For a gauge. It leaves a counter alone.
void series_set(Series *series, double value);

static inline double series_value(const Series *series) {
    return series->count / series->counts_per_unit;
}

// rate() sees only what a counter gains after its first scrape. So for the store's `warm_up_ns`,
// scrapes get the value that it has now, and what it earns meanwhile comes late.
void series_warm_up(const Store *store, Series *series, uint64_t now_ns);

static inline double series_scraped_value(const Series *series, uint64_t now_ns) {
    return now_ns < series->warm_ns ? series->cold_value : series_value(series);
}

static inline bool series_is_served(const Series *series) {
    const Subject *subject = series->key.subject;
    return !series->is_withheld && (!subject || (subject->is_served && subject->labels));
}

// The subject's labels, then its own; either may be NULL.
enum { SERIES_LABEL_SETS = 2 };
static inline const Labels *series_labels(const Series *series, size_t which) {
    if (which == 0)
        return series->key.subject ? series->key.subject->labels : NULL;
    return series->key.shared ? series->key.shared->labels : NULL;
}

#define FOR_EACH_SERVED(item, family)                                                              \
    for (const Series *item = TAILQ_FIRST(&(family)->series); item; item = TAILQ_NEXT(item, link)) \
        if (series_is_served(item))
