// Series for the few values of a label that weigh most, and one for the rest, __other__.
//
// Each amount goes to exactly one series, and every scraper sees it as an increase:
// - A series that gets a slot warms up (see store.h), so it is first served at 0.
// - One that loses its slot stops growing, and ends a warm-up later, when each scraper has had its
//   last value. Only then does the winner get its series, with what it has earned meanwhile.
//
// The slots follow recent weight, which halves every minute. One changes hands only for a
// difference that chance doesn't explain, so steady and quiet workloads keep their series.
#pragma once

#include "collectors/core/store/store.h"

enum { MAX_MORE_LABELS = 16 };

// The same for all subjects of a family.
typedef struct {
    Store *store;
    Family *family;
    Family *tally_family; // or NULL; each series has a twin there, that counts what it sums
    Label fixed;          // that all these series have
    const char *label;    // whose values compete
    size_t slots;         // with 0 there is one series, without the label
    double counts_per_unit;
    double grain; // a larger amount is a sum of pieces of about this size; 0 if each is one sample
    LabelList more; // further labels that they all have
} TopRules;

typedef struct {
    char *value;
    double weight;
    double variance; // of the settled weight, if amounts come at random
    double fresh;    // the part of the weight that came since the last settling
    double fresh_variance;
    double pending; // not in any series yet
    uint64_t pending_tally;
    bool has_slot;
    Series *series; // it lags behind `has_slot`
    Series *tally;
    uint64_t added_ns; // when scrapes get the series' last increase
} Contender;

typedef struct {
    VECTOR(Contender) contenders;
    Series *other;
    Series *other_tally;
    double weight; // of all values
    double fresh;
    uint64_t settled_ns;
} TopSeries;

// Holds the series for the rest, and adopts. Call top_series_close either way.
int top_series_open(TopSeries *top, const TopRules *rules, Subject *subject, double born_seconds);

// Takes over the subject's series from before a reload, or from its last life, so that a scrape
// gets their last amounts.
int top_series_adopt(TopSeries *top, const TopRules *rules);

// With a NULL value, or when memory runs out, the amount goes to the rest.
void top_series_add(TopSeries *top, const TopRules *rules, const char *value, double amount);

// With a `tally_family`: the amount, which must be above 0, and what goes to the twin.
void top_series_add_tallied(TopSeries *top, const TopRules *rules, const char *value, double amount,
                            uint64_t tally);

// Before a scrape: gives out the slots, and brings the series up to date.
void top_series_settle(TopSeries *top, const TopRules *rules);
void top_series_settle_at(TopSeries *top, const TopRules *rules, uint64_t now_ns);

// Settles, and lets go of the series as store_leave does.
void top_series_close(TopSeries *top, const TopRules *rules);

// Closes, but hides an ended subject's final values too, as store_release does.
void top_series_drop(TopSeries *top, const TopRules *rules);
