// Series for the few values of a label that weigh most, and one for the rest, __other__.
//
// The slots follow recent weight, which halves every 15 s. A series that loses its slot ends, once
// a scrape has had its last value; its total is not moved to __other__, where it would be a spike.
// Each amount goes to exactly one series, so their increases add up to the whole's.
#pragma once

#include "collectors/core/store/store.h"

enum { MAX_MORE_LABELS = 16 };

// The same for all subjects of a family.
typedef struct {
    Store *store;
    Family *family;
    Label fixed;       // that all these series have
    const char *label; // whose values compete
    size_t slots;      // with 0 there is one series, without the label
    double counts_per_unit;
    uint64_t idle_ns; // after which a series that doesn't grow ends
    LabelList more;   // further labels that they all have
} TopRules;

typedef struct {
    char *value;
    double weight;
    double pending; // not in any series yet
    Series *series; // while it has a slot
    uint64_t added_ns;
} Contender;

typedef struct {
    VECTOR(Contender) contenders;
    Series *other;
    uint64_t settled_ns;
} TopSeries;

// Holds the series for the rest, and adopts. Call top_series_close either way.
int top_series_open(TopSeries *top, const TopRules *rules, Subject *subject, double born_seconds);

// Takes over the subject's series from before a reload, or from its last life, so that a scrape
// gets their last amounts.
int top_series_adopt(TopSeries *top, const TopRules *rules);

// With a NULL value, or when memory runs out, the amount goes to the rest.
void top_series_add(TopSeries *top, const TopRules *rules, const char *value, double amount);

// Before a scrape: gives out the slots, and brings the series up to date.
void top_series_settle(TopSeries *top, const TopRules *rules);

// Settles, and lets go of the series as store_leave does.
void top_series_close(TopSeries *top, const TopRules *rules);

// Closes, but hides an ended subject's final values too, as store_release does.
void top_series_drop(TopSeries *top, const TopRules *rules);
